use belfry_resp::{
    Limits, Parsed, Parser, Protocol, ProtocolError, Repeats, Replies, Value, put_command,
    split_command,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

const LIMITS: Limits = Limits {
    arguments: 8,
    argument_bytes: 2000,
    command_bytes: 3000,
};

type Command = Vec<Vec<u8>>;

/// Parses `input` as it would arrive in reads of the given sizes, taken in turn.
fn parse_in_reads(input: &[u8], sizes: &[usize]) -> (Vec<Command>, Option<ProtocolError>) {
    let (mut parser, mut commands) = (Parser::default(), Vec::new());
    let (mut start, mut arrived) = (0, 0);
    let mut sizes = sizes.iter().cycle();
    while arrived < input.len() {
        arrived = input.len().min(arrived + sizes.next().unwrap());
        loop {
            let inline;
            let mut arguments = Vec::new();
            start += match parser.parse(&input[start..arrived], &LIMITS, &mut arguments) {
                Err(error) => return (commands, Some(error)),
                Ok(Parsed::Incomplete) => break,
                Ok(Parsed::Command { length }) => length,
                Ok(Parsed::Inline { length, command }) => {
                    inline = command;
                    assert_eq!(split_command(&inline, &mut arguments), Some(&[][..]));
                    length
                }
            };
            commands.push(arguments.iter().map(|argument| argument.to_vec()).collect());
        }
    }
    (commands, None)
}

fn parse_whole(input: &[u8]) -> (Vec<Command>, Option<ProtocolError>) {
    parse_in_reads(input, &[input.len()])
}

#[test]
fn inline_commands_are_split_and_unquoted() {
    let (commands, error) = parse_whole(b" ECHO \t\"a b\\x41\\n\" 'it\\'s\\n' \"\"\r\n");
    assert_eq!(commands, [[&b"ECHO"[..], b"a bA\n", b"it's\\n", b""]]);
    assert_eq!(error, None);
}

#[test]
fn bad_input_is_refused_before_its_bytes_arrive() {
    use ProtocolError::*;
    let two_large = format!("*2\r\n$2000\r\n{}\r\n$2000\r\n", "a".repeat(2000));
    for (input, expected) in [
        ("*x\r", InvalidArrayLength),
        ("*\r\n", InvalidArrayLength),
        ("*99999999999\r\n", InvalidArrayLength),
        ("*111111111111111111111\r", InvalidArrayLength),
        ("*9\r\n", TooManyArguments(8)),
        ("1 2 3 4 5 6 7 8 9\n", TooManyArguments(8)),
        ("*1\r\n*1\r\n", ExpectedBulk(b'*')),
        ("*1\r\n$-1\r\n", InvalidBulkLength),
        ("*1\r\n$01\r\n", InvalidBulkLength),
        ("*1\r\n$600000000\r\n", InvalidBulkLength),
        ("*1\r\n$2001\r\n", ArgumentTooLarge(2000)),
        ("*1\r\n$1\r\nabc", UnterminatedBulk),
        (&two_large, CommandTooLarge(3000)),
        ("ECHO \"open\n", UnbalancedQuotes),
        ("ECHO 'shut'tail\n", UnbalancedQuotes),
        (&"a".repeat(3001), InlineTooLarge),
        (&format!("*{}", "1".repeat(3000)), ArrayLineTooLong),
        (&format!("*1\r\n${}", "1".repeat(3000)), BulkLineTooLong),
        (&format!("*1\r\n{}", "x".repeat(3001)), BulkLineTooLong),
    ] {
        assert_eq!(
            parse_whole(input.as_bytes()),
            (vec![], Some(expected)),
            "{input:?}"
        );
    }
}

#[test]
fn a_command_with_too_large_an_argument_is_skipped_however_it_arrives() {
    let mut input = Vec::new();
    put_command(
        &mut input,
        &["SET", "k", &"*".repeat(2001), "", &"$".repeat(5000)],
    );
    let refused = input.len();
    put_command(&mut input, &["PING"]);
    for size in [1, 2, 7, 1000, input.len()] {
        let (mut parser, mut start, mut results) = (Parser::default(), 0, Vec::new());
        for arrived in (size..input.len()).step_by(size).chain([input.len()]) {
            let mut rest = &input[start..arrived];
            while parser.skip_refused(&mut rest).unwrap() {
                match parser.parse(rest, &LIMITS, &mut Vec::new()) {
                    Ok(Parsed::Incomplete) => break,
                    Ok(Parsed::Command { length }) => {
                        results.push(Ok(arrived - rest.len()));
                        rest = &rest[length..];
                    }
                    other => results.push(other.map(|_| 0)),
                }
            }
            start = arrived - rest.len();
        }
        assert_eq!(
            results,
            [Err(ProtocolError::ArgumentTooLarge(2000)), Ok(refused)]
        );
    }
}

#[test]
fn repeats_stop_at_anything_that_differs_or_is_unfinished() {
    let encode = |channel: &str, size: usize| {
        let mut command = Vec::new();
        put_command(&mut command, &["PUBLISH", channel, &"x".repeat(size)]);
        command
    };
    let sizes = [0, 9, 10, 999, 1000];
    let unfinished = &encode("a", 1)[..25];
    for first in sizes {
        let command = encode("a", first);
        let repeats = Repeats::of(&command, &vec![b'x'; first], LIMITS);
        for stop in [&encode("b", 1), &encode("a", 2001), unfinished] {
            let input = [&sizes.map(|size| encode("a", size)).concat(), stop].concat();
            let mut rest = input.as_slice();
            let taken: Vec<_> = std::iter::from_fn(|| repeats.take(&mut rest))
                .map(<[u8]>::len)
                .collect();
            assert_eq!((taken.as_slice(), rest), (&sizes[..], stop));
        }
    }
}

#[test]
fn the_awaited_length_is_known_once_it_is_declared() {
    let input = b"*2\r\n$1\r\na\r\n$3\r\nabc\r\n";
    let mut parser = Parser::default();
    let awaited: Vec<_> = (0..=input.len())
        .map(|arrived| {
            parser
                .parse(&input[..arrived], &LIMITS, &mut Vec::new())
                .unwrap();
            parser.awaited(&input[..arrived]).end
        })
        .collect();
    assert_eq!(
        awaited,
        [&[0; 8][..], &[11; 3], &[0; 4], &[20; 5], &[0]].concat()
    );
}

#[test]
fn an_error_reply_is_always_one_line() {
    let mut replies = Replies::new(Protocol::Resp2);
    replies.error("ERR a\r\n+OK");
    assert_eq!(replies.bytes, b"-ERR a  +OK\r\n");
}

fn fragments() -> impl Strategy<Value = Vec<u8>> {
    const PIECES: &[&str] = &[
        "*1\r\n",
        "*2\r\n",
        "*0\r\n",
        "*-1\r\n",
        "$1\r\na\r\n",
        "$1\r\na\r\n",
        "$0\r\n\r\n",
        "$3\r\n",
        "*",
        "$",
        "1",
        "-",
        "\r\n",
        "\r",
        "\n",
        "PING",
        " ",
        "\"",
        "'",
        "\\",
    ];
    vec(select(PIECES), 1..12).prop_map(|pieces| pieces.concat().into_bytes())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn commands_survive_any_split(
        commands in vec(vec(vec(any::<u8>(), 0..130), 0..5), 1..5),
        sizes in vec(1..40usize, 1..6),
    ) {
        let mut input = Vec::new();
        commands.iter().for_each(|command| put_command(&mut input, command));
        prop_assert_eq!(parse_in_reads(&input, &sizes), (commands, None));
    }

    #[test]
    fn any_input_parses_the_same_however_it_is_split(input in fragments(), sizes in vec(1..6usize, 1..6)) {
        prop_assert_eq!(parse_in_reads(&input, &sizes), parse_whole(&input));
    }

    #[test]
    fn replies_read_back(number in prop_oneof![-5..1100i64, any::<i64>()], data in vec(any::<u8>(), 0..20)) {
        let mut replies = Replies::new(Protocol::Resp3);
        replies.map(1);
        replies.integer(number);
        replies.bulk(&data);
        let expected = Value::Map(vec![Value::Integer(number), Value::Bulk(data)]);
        let length = replies.bytes.len();
        prop_assert_eq!(Value::parse(&replies.bytes), Ok(Some((expected, length))));
        prop_assert_eq!(Value::parse(&replies.bytes[..length - 1]), Ok(None));
    }
}
