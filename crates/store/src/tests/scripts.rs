//! Scripts in the log.

use std::collections::BTreeSet;

use belfry_config::User;
use belfry_keyspace::Block;
use belfry_keyspace::flags::WRITES;
use belfry_resp::split_command;
use belfry_script::Limits;

use super::*;
use crate::scripts::Terms;
use crate::{SCRIPT_LEVEL, ScriptLimits};

/// Runs the commands in `ARGV`, each after its number of words, and then ends as `KEYS[1]` says.
const RUN: &str = "
    local at = 1
    while ARGV[at] do
        redis.call('publish', 'news', cjson.encode({redis.pcall(unpack(ARGV, at + 1, at + ARGV[at]))}))
        at = at + 1 + ARGV[at]
    end
    while KEYS[1] == 'endless' do end
    return KEYS[1] == 'greedy' and string.rep('x', 1e9)";

fn random_script(random: &mut Rng, ending: &str) -> Vec<u8> {
    let mut words = Vec::from(["EVAL", RUN, "1", ending].map(|word| word.as_bytes().to_vec()));
    for _ in 0..random.usize(..8) {
        let (n, large) = (random.u8(..40), "x".repeat(100_000));
        let command = match random.u8(..24) {
            0 => encode(&format!("SADD set {n} a{n}")),
            1 => encode("SPOP set"),
            2 => encode(&format!("ZADD sorted {n} m{n}")),
            3 => encode(&format!("RPUSH list {n}")),
            4 => encode(&format!("XADD sealed MAXLEN 9 * f {large}")),
            5 => encode(&format!("SELECT {}", n % 2)),
            6 if ending != "well" => encode("FLUSHALL"),
            _ => random_command(random, SCRIPT_LEVEL).1,
        };
        let mut args = Vec::new();
        split_command(&command, &mut args);
        words.push(args.len().to_string().into());
        words.extend(args.into_iter().map(Vec::from));
    }
    let mut script = Vec::new();
    put_command(&mut script, &words);
    script
}

fn request_of<'a>(index: u64, scripts: impl Iterator<Item = &'a Vec<u8>>) -> Bytes {
    let (mut batch, user) = (Batch::new(0, SCRIPT_LEVEL), Arc::new(User::unrestricted()));
    scripts.for_each(|script| batch.add_script(WRITES, &[script], &user));
    let limits = ScriptLimits {
        run: Limits {
            instructions: 500_000,
            memory_bytes: 8 << 20,
        },
        cache_bytes: 1 << 20,
    };
    let request = Request {
        script_terms: Some(Terms::new(limits, &user)),
        set_flags: NotifyFlags::parse(b"KEAn")
            .ok()
            .filter(|_| index == 1)
            .map(|flags| flags.0),
        ..request_for(&batch, 1)
    };
    prost::Message::encode_to_vec(&request).into()
}

/// It does not end a run of scripts.
fn pop_request() -> Bytes {
    let mut batch = Batch::new(0, SCRIPT_LEVEL);
    batch.add_key(WRITES, &encode("BZPOPMIN sorted 0"));
    let request = Request {
        set_flags: None,
        ..request_for(&batch, 1)
    };
    prost::Message::encode_to_vec(&request).into()
}

#[tokio::test]
async fn scripts_that_pass_a_limit_leave_no_trace_among_those_that_commit() {
    for seed in 0..3 {
        let mut random = Rng::with_seed(seed);
        let [mut with, mut without] = [(); 2].map(|()| Replica::new());
        let mut heard = 0;
        for index in 1..=60 {
            let endings = (0..6).map(|at| match (at, random.u8(..6)) {
                (1.., 0) => "endless",
                (1.., 1) => "greedy",
                _ => "well",
            });
            let endings = Vec::from_iter(endings);
            let scripts = Vec::from_iter(endings.iter().map(|end| random_script(&mut random, end)));
            let sound = scripts
                .iter()
                .zip(&endings)
                .filter(|(_, end)| **end == "well");
            let [all, sound] = [
                request_of(index, scripts.iter()),
                request_of(index, sound.map(|it| it.0)),
            ];
            let pop = pop_request();
            let popped =
                [&mut with, &mut without].map(|it| it.apply(index, SCRIPT_LEVEL, &pop, true));
            assert_eq!(popped[0], popped[1]);
            let (_, events) = with.apply(index, SCRIPT_LEVEL, &all, true);
            let context = format!("seed {seed}, entry {index}");
            assert!(
                events == without.apply(index, SCRIPT_LEVEL, &sound, false).1,
                "{context}"
            );
            assert!(
                with.snapshot(SCRIPT_LEVEL) == without.snapshot(SCRIPT_LEVEL),
                "{context}"
            );
            let blocks = with.machine.take_blocks();
            let sealed = without.machine.take_blocks();
            let ids = |blocks: &[Block]| BTreeSet::from_iter(blocks.iter().map(Block::id));
            assert_eq!(ids(&blocks), ids(&sealed), "{context}");
            heard += events.len();
        }
        assert!(heard > 50_000);
    }
}
