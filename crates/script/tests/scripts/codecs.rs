//! Seeded properties of `cjson`, `cmsgpack` and `struct`.

use fastrand::Rng;
use serde_json::{Value as Json, json};

use super::*;

const CASES: u64 = 500;

fn text(random: &mut Rng) -> String {
    let characters = ['a', '"', '\\', '/', '\0', '\n', '\x7f', 'é', '😀'];
    let length = random.choice([0, 3, 40, 300]).unwrap();
    (0..random.usize(..=length))
        .filter_map(|_| random.choice(characters))
        .collect()
}

/// One that Lua can hold as it is: no table is empty, and no number has over 14 digits.
fn document(random: &mut Rng, depth: u8) -> Json {
    let length = random.usize(1..20 >> depth.min(3)).max(1);
    match random.u8(..if depth < 3 { 6 } else { 4 }) {
        0 => json!(random.bool()),
        1 => json!(random.i64(..) >> random.u8(18..64)),
        2 => json!(f64::from(random.i32(..)) + 0.25),
        3 => json!(text(random)),
        4 => (0..length).map(|_| document(random, depth + 1)).collect(),
        _ => Json::Object(
            (0..length)
                .map(|_| (text(random), document(random, depth + 1)))
                .collect(),
        ),
    }
}

#[test]
fn documents_survive_json_and_messagepack() {
    const ROUND_TRIP: &str =
        "return cjson.encode(cmsgpack.unpack(cmsgpack.pack(cjson.decode(ARGV[1]))))";
    let mut vm = Vm::new().unwrap();
    for seed in 0..CASES {
        let original = document(&mut Rng::with_seed(seed), 0);
        let returned = data(run(
            &mut vm,
            ROUND_TRIP,
            &[format!("{original:#}").as_bytes()],
        ));
        assert_eq!(
            serde_json::from_slice::<Json>(&returned).unwrap(),
            original,
            "seed {seed}"
        );
    }
}

#[test]
fn damaged_input_is_decoded_or_refused_and_a_cut_one_is_refused() {
    let mut vm = Vm::new().unwrap();
    for seed in 0..CASES {
        let mut random = Rng::with_seed(seed);
        let json = json!([document(&mut random, 1)]).to_string().into_bytes();
        let packed = data(run(
            &mut vm,
            "return cmsgpack.pack(cjson.decode(ARGV[1]))",
            &[&json],
        ));
        for (decode, mut input) in [("cjson.decode", json), ("cmsgpack.unpack", packed)] {
            let source = format!("return pcall({decode}, ARGV[1]) and 1 or 0");
            let cut = &input[..random.usize(1..input.len())];
            assert_eq!(
                run(&mut vm, &source, &[cut]),
                Value::Integer(0),
                "seed {seed}"
            );
            for _ in 0..4 {
                *random.choice(&mut input).unwrap() = random.u8(..);
                let decoded = run(&mut vm, &source, &[&input]);
                assert!(matches!(decoded, Value::Integer(0 | 1)), "seed {seed}");
            }
        }
    }
}

#[test]
fn packed_integers_have_their_bytes_and_read_back() {
    const ROUND_TRIP: &str =
        "local s = struct.pack(ARGV[1], ARGV[2]) return {s, struct.unpack(ARGV[1], s)}";
    let mut vm = Vm::new().unwrap();
    for seed in 0..CASES {
        let mut random = Rng::with_seed(seed);
        let (size, is_big_endian) = (random.usize(1..=6), random.bool());
        let (letter, number) = match random.bool() {
            true => ('i', random.i64(..) >> (64 - 8 * size)),
            false => ('I', random.i64(0..1 << (8 * size))),
        };
        let (order, bytes) = match is_big_endian {
            true => ('>', number.to_be_bytes()[8 - size..].to_vec()),
            false => ('<', number.to_le_bytes()[..size].to_vec()),
        };
        let arguments = [format!("{order}{letter}{size}"), number.to_string()];
        let expected = vec![
            Value::Data(bytes),
            Value::Integer(number),
            Value::Integer(size as i64 + 1),
        ];
        let returned = run(
            &mut vm,
            ROUND_TRIP,
            &arguments.each_ref().map(String::as_bytes),
        );
        assert_eq!(returned, Value::Array(expected), "seed {seed}");
    }
}
