//! No way of spending time or memory escapes the limits.

use super::*;

const LONG: &str = "local a, b = ('1'):rep(1e6) .. '2', ('1'):rep(1e6) .. '3'";
const WIDE: &str = "local t = {} for i = 1, 1e5 do t[i] = '' end";

#[test]
fn work_inside_one_instruction_or_call_is_counted() {
    let emptied = format!("{WIDE} for i = 1, 1e5 do t[i] = nil end");
    let chain = "local t = {} for i = 1, 90 do t = setmetatable({}, {__index = t}) end";
    let mut vm = Vm::new().unwrap();
    // The loop's own instructions are far within the limit.
    for (setup, turns, step) in [
        (LONG, 5000, "local c = a < b"),
        (LONG, 5000, "local c = a .. b"),
        (LONG, 5000, "local c = a + 1"),
        (LONG, 5000, "tonumber(a, 2)"),
        (LONG, 5000, "a:upper()"),
        (LONG, 5000, "a:sub(2)"),
        (LONG, 5000, "a:find('3', 1, true)"),
        (LONG, 5000, "a:find('%a')"),
        (LONG, 5000, "a:match('^%b13')"),
        (LONG, 5000, "(''):find(a)"),
        (LONG, 5000, "('%s'):format(a)"),
        (LONG, 5000, "pcall(string.format, a .. '%')"),
        (LONG, 5000, "pcall(cjson.decode, a)"),
        (LONG, 5000, "pcall(cjson.encode_keep_buffer, a)"),
        (LONG, 5000, "pcall(struct.unpack, 's', a)"),
        (LONG, 5000, "pcall(struct.size, a)"),
        (LONG, 5000, "pcall(collectgarbage, a)"),
        (LONG, 5000, "redis.sha1hex(a)"),
        (LONG, 5000, "redis.call('echo', a, '')"),
        (LONG, 5000, "redis.error_reply(a)"),
        (LONG, 5000, "loadstring(a)"),
        (WIDE, 5000, "table.concat(t)"),
        (WIDE, 5000, "table.insert(t, 1, '')"),
        (WIDE, 5000, "table.maxn(t)"),
        (WIDE, 5000, "table.sort(t)"),
        (WIDE, 5000, "cmsgpack.pack(t)"),
        (WIDE, 5000, "cjson.encode(t)"),
        (WIDE, 5000, "collectgarbage()"),
        (WIDE, 5000, "unpack(t, 1, 7000)"),
        (&emptied, 5000, "next(t)"),
        (chain, 500_000, "local missing = t.x"),
        ("local t = {}", 30_000, "t[2^52 + i * (2^32 - 1)] = i"),
        (
            "local t, a = {}, ('x'):rep(999)",
            9000,
            "t[i] = a:sub(1, 33) .. (1e4 + i) .. a",
        ),
        (
            "",
            1,
            "('a'):rep(40):find(('a?'):rep(40) .. ('a'):rep(40) .. 'b')",
        ),
        ("", 1, "('a'):rep(999):gsub('.-.-.-.-b', '')"),
        (
            "",
            1,
            "loadstring('return ' .. ('x or '):rep(30000) .. 'x')",
        ),
        (
            "",
            1,
            "cjson.encode_sparse_array(false, 0) cjson.encode({[2^31] = 1})",
        ),
        (
            "",
            1,
            "local function f(...) return f(...) end f(unpack({}, 1, 7000))",
        ),
        ("", 5000, "redis.log(0, '')"),
    ] {
        let source = format!("{setup} for i = 1, {turns} do {step} end");
        let ran = run_within(&mut vm, LIMITS, &source, &[]);
        assert!(
            matches!(ran, Err(Failure::Instructions(_) | Failure::Memory(_))),
            "{step}: {ran:?}"
        );
    }
}

#[test]
fn nothing_catches_a_limit() {
    let mut vm = Vm::new().unwrap();
    let greedy = Err(Failure::Memory(LIMITS.memory_bytes));
    for (body, expected) in [
        (
            "while true do end",
            Err(Failure::Instructions(LIMITS.instructions)),
        ),
        ("string.rep('x', 2^40)", greedy.clone()),
        ("local s = 'x' while true do s = s .. s end", greedy.clone()),
        ("local t while true do t = {t} end", greedy.clone()),
        ("local s = ('x'):rep(1e4) s:gsub('.', s)", greedy.clone()),
    ] {
        for catcher in [
            "pcall(f)",
            "xpcall(f, type)",
            "xpcall(error, f)",
            "coroutine.resume(coroutine.create(f))",
            "load(f)",
            "pcall(table.sort, {1, 2}, f)",
            "pcall(tostring, setmetatable({}, {__tostring = f}))",
        ] {
            let source = format!("local function f() {body} end {catcher} return 1");
            assert_eq!(
                run_within(&mut vm, LIMITS, &source, &[]),
                expected,
                "{source}"
            );
        }
    }
}

#[test]
fn a_reply_counts_as_memory() {
    let doubled = "local t = {} for i = 1, 60 do t = {t, t} end return t";
    let repeated = "local s, t = ('x'):rep(1e6), {} for i = 1, 99 do t[i] = s end return t";
    for source in [doubled, repeated] {
        assert!(run_within(&mut Vm::new().unwrap(), LIMITS, source, &[]).is_err());
    }
}

#[test]
fn garbage_is_reused() {
    let limits = Limits {
        instructions: 100_000_000,
        memory_bytes: 8 << 20,
    };
    let source =
        "local s, kept = '', {} for i = 1, 20000 do s = s .. 'x' kept[i] = {} end return #s";
    let ran = run_within(&mut Vm::new().unwrap(), limits, source, &[]);
    assert_eq!(ran, Ok(Value::Integer(20_000)));
}

#[test]
fn depth_gives_an_error_and_no_stack_overflow() {
    let mut vm = Vm::new().unwrap();
    let nested = |inner: &str| {
        format!(
            "local function f(n) if n == 0 then {inner} end return (('a'):gsub('a', function() return f(n - 1) end)) end return f(90)"
        )
    };
    for (source, complaint) in [
        (
            "local function f() return (('a'):gsub('a', f)) end f()".to_owned(),
            "stack overflow",
        ),
        (
            "local function f() coroutine.wrap(f)() end f()".to_owned(),
            "stack overflow",
        ),
        (
            nested("assert(loadstring(('('):rep(1e5)))"),
            "too many syntax levels",
        ),
        (
            nested("('a'):rep(1e5):find(('a?'):rep(1e5))"),
            "too complex",
        ),
        (
            nested("cjson.decode_max_depth(1e9) cjson.decode(('['):rep(1e5))"),
            "too many nested",
        ),
        (
            nested("local t = {} t[1] = t cjson.encode_max_depth(1e9) cjson.encode(t)"),
            "excessive nesting",
        ),
        (
            nested(r"cmsgpack.unpack(('\145'):rep(1e5))"),
            "stack overflow",
        ),
    ] {
        let Value::Error(text) = run(&mut vm, &source, &[]) else {
            panic!("{source} gave no error");
        };
        assert!(
            String::from_utf8_lossy(&text).contains(complaint),
            "{}",
            text.escape_ascii()
        );
    }
    let mut reply = run(&mut vm, "local t = {} t[1] = t return t", &[]);
    while let Value::Array(mut elements) = reply {
        reply = elements.remove(0);
    }
    assert_eq!(reply, Value::Error(b"ERR reached lua stack limit".into()));
}
