//! The RESP parser never panics, keeps to its limits, and gives the same result however the input
//! is split.

#![no_main]

use belfry_resp::{Limits, Parsed, Parser, ProtocolError, Value, put_command, split_command};

const LIMITS: Limits = Limits {
    arguments: 16,
    argument_bytes: 200,
    command_bytes: 500,
};

type Command = Vec<Vec<u8>>;

fn parse(input: &[u8], read: usize) -> (Vec<Command>, Option<ProtocolError>) {
    let (mut parser, mut commands, mut start) = (Parser::default(), Vec::new(), 0);
    for arrived in (0..input.len()).step_by(read).chain([input.len()]) {
        loop {
            let (rest, mut arguments) = (&input[start..arrived], Vec::new());
            let parsed = match parser.parse(rest, &LIMITS, &mut arguments) {
                Ok(parsed) => parsed,
                Err(error) => return (commands, Some(error)),
            };
            start += match &parsed {
                Parsed::Incomplete => break,
                Parsed::Command { length } => *length,
                Parsed::Inline { length, command } => {
                    assert_eq!(split_command(command, &mut arguments), Some(&[][..]));
                    *length
                }
            };
            commands.push(arguments.iter().map(|bytes| bytes.to_vec()).collect());
        }
    }
    (commands, None)
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&read, input)) = data.split_first() else {
        return;
    };
    let whole = parse(input, usize::MAX);
    assert_eq!(whole, parse(input, usize::from(read) + 1));
    for command in whole.0 {
        assert!(command.len() <= LIMITS.arguments);
        assert!(
            command
                .iter()
                .all(|bytes| bytes.len() <= LIMITS.argument_bytes)
        );
        let (mut encoded, mut decoded) = (Vec::new(), Vec::new());
        put_command(&mut encoded, &command);
        assert_eq!(split_command(&encoded, &mut decoded), Some(&[][..]));
        assert_eq!(decoded, command);
    }
    if let Ok(Some((_, length))) = Value::parse(input) {
        assert_eq!(Value::parse(&input[..length - 1]), Ok(None));
    }
});
