//! The VM on its own, with a host that has no keys.

mod codecs;
mod limits;

use belfry_keyspace::{Answer, Args};
use belfry_script::{Cost, Failure, Host, Input, Limits, Script, Stop, Value, Vm};

const LIMITS: Limits = Limits {
    instructions: 5_000_000,
    memory_bytes: 16 << 20,
};

/// Every command gives back its last word.
struct Echo;

impl Host for Echo {
    fn call(&mut self, args: Args<'_>, answer: &mut Answer) -> Result<Cost, Stop> {
        answer.restart(0);
        answer.bulk(args[args.len() - 1]);
        Ok(Cost::default())
    }

    fn permits(&self, _: Args<'_>) -> Result<bool, &'static str> {
        Ok(true)
    }

    fn log(&mut self, _: u8, _: &[u8]) {}
}

fn run_within(
    vm: &mut Vm,
    limits: Limits,
    source: &str,
    arguments: Args,
) -> Result<Value, Failure> {
    let input = Input {
        keys: &[],
        arguments,
        limits,
        seed: 7,
    };
    vm.run(&Script::new(source.as_bytes()).unwrap(), input, &mut Echo)
}

fn run(vm: &mut Vm, source: &str, arguments: Args) -> Value {
    run_within(vm, LIMITS, source, arguments)
        .unwrap_or_else(|failure| panic!("{source}: {failure}"))
}

fn data(value: Value) -> Vec<u8> {
    match value {
        Value::Data(bytes) => bytes,
        Value::Error(text) => panic!("{}", text.escape_ascii()),
        other => panic!("{other:?} is no string"),
    }
}

/// Shows addresses, hash order, when the collector ran, and the work and memory that it took.
const REVEALING: &str = r"
    local keyed, weak, seen = {}, setmetatable({}, {__mode = 'v'}), {}
    for i = 1, 20 do keyed[i % 2 == 0 and {} or coroutine.create(function() end)] = i end
    for key, i in pairs(keyed) do seen[#seen + 1] = i .. tostring(key) end
    for i = 1, 4000 do weak[i] = {('x'):rep(i % 900) .. 1.5, cjson.encode({i / 7, math.sin(i)})} end
    local alive = 0
    for _ in pairs(weak) do alive = alive + 1 end
    return table.concat({alive, redis.sha1hex(table.concat(seen)), math.random(1e9), math.pi,
        collectgarbage('count') * 1024, os.clock() * 1e8}, ' ')";

#[test]
fn a_run_owes_nothing_to_earlier_ones_or_to_its_thread() {
    let fresh = run(&mut Vm::new().unwrap(), REVEALING, &[]);
    let mut used = Vm::new().unwrap();
    for earlier in [
        REVEALING,
        "cjson.encode_number_precision(2) math.randomseed(1) redis.setresp(3)",
        "local t = {} while true do t[#t + 1] = ('x'):rep(#t) end",
        "coroutine.wrap(function() while true do end end)()",
        "not Lua",
    ] {
        drop(run_within(&mut used, LIMITS, earlier, &[]));
        let elsewhere =
            std::thread::scope(|scope| scope.spawn(|| run(&mut used, REVEALING, &[])).join());
        assert_eq!(elsewhere.unwrap(), fresh, "after {earlier}");
    }
}

/// If this changes, nodes of two releases disagree on when a script passes a limit.
#[test]
fn costs_and_addresses_are_those_of_feature_level_2() {
    let seen = data(run(&mut Vm::new().unwrap(), REVEALING, &[]));
    assert_eq!(
        String::from_utf8(seen).unwrap(),
        "47 8b9d2771b8de53c03e1b817fb0547860d7a274d8 627070 3.1415926535898 102499 1085324"
    );
}
