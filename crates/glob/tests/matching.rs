use belfry_glob::{Glob, MAX_WILD_STRETCH, TooCostly};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

#[test]
fn matches_as_redis_does() {
    for (pattern, text, expected) in [
        ("h?t", "hat", true),
        ("h?t", "ht", false),
        ("a*z", "az", true),
        ("a*a", "a", false),
        ("[^a]", "b", true),
        ("[^a]", "", false),
        ("[!a]", "b", false),
        ("[c-a]", "b", true),
        ("[a-c]", "-", false),
        ("[a-]", "^", true),
        ("\\*", "*", true),
        ("\\*", "x", false),
        ("[\\]]", "]", true),
        ("a\\", "a\\", true),
        ("[ab", "a", true),
        ("[]", "[]", false),
        ("*", "", false),
        ("", "", true),
        ("", "a", false),
    ] {
        let glob = Glob::new(pattern.as_bytes()).unwrap();
        assert_eq!(
            glob.matches(text.as_bytes()),
            expected,
            "{pattern} on {text}"
        );
    }
}

#[test]
fn many_stars_do_not_backtrack() {
    let glob = Glob::new(format!("{}b*", "*a?".repeat(300)).as_bytes()).unwrap();
    assert!(!glob.matches(&[b'a'; 8192]));
}

#[test]
fn only_a_long_wild_stretch_between_stars_is_refused() {
    let longest = "?".repeat(MAX_WILD_STRETCH);
    let glob = Glob::new(format!("*{longest}*").as_bytes()).unwrap();
    assert!(glob.matches(&[0; MAX_WILD_STRETCH]));
    assert!(!glob.matches(&[0; MAX_WILD_STRETCH - 1]));
    assert!(Glob::new(format!("a{longest}*{}*a{longest}", "a".repeat(500)).as_bytes()).is_ok());
    assert_eq!(
        Glob::new(format!("*a{longest}*").as_bytes()).err(),
        Some(TooCostly)
    );
}

/// A piece of syntax and the bytes of the test alphabet that it accepts. `None` is the star.
type Token = (&'static str, Option<&'static str>);

const TOKENS: &[Token] = &[
    ("*", None),
    ("*", None),
    ("a", Some("a")),
    ("b", Some("b")),
    ("?", Some("ab*\0")),
    ("\\*", Some("*")),
    ("[a-b]", Some("ab")),
    ("[^a]", Some("b*\0")),
];

fn backtracking(tokens: &[Token], text: &[u8]) -> bool {
    match tokens.split_first() {
        None => text.is_empty(),
        Some(((_, None), rest)) => (0..=text.len()).any(|skip| backtracking(rest, &text[skip..])),
        Some(((_, Some(accepted)), rest)) => text.split_first().is_some_and(|(byte, text)| {
            accepted.as_bytes().contains(byte) && backtracking(rest, text)
        }),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 20_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn agrees_with_backtracking(tokens in vec(select(TOKENS), 0..7), text in vec(select(&b"aab*\0"[..]), 1..9)) {
        let pattern: String = tokens.iter().map(|(syntax, _)| *syntax).collect();
        let glob = Glob::new(pattern.as_bytes()).unwrap();
        let expected = backtracking(&tokens, &text);
        prop_assert_eq!(glob.matches(&text), expected);
        if expected {
            prop_assert!(text.starts_with(glob.literal_prefix()) && text.ends_with(glob.literal_suffix()));
        }
        if glob.is_prefix_only() {
            prop_assert_eq!(text.starts_with(glob.literal_prefix()), expected);
        }
    }
}
