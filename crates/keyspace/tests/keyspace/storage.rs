//! How values are kept, in memory and in snapshots.

use belfry_keyspace::{Answer, Command, Format, Keyspace};
use bytes::Bytes;

use crate::Node;

/// The last bytes of a snapshot whose only key is in the last database.
fn last_value(line: &str, format: Format, length: usize) -> Vec<u8> {
    let mut node = Node::new();
    node.call.db = 15;
    node.run(line);
    let bytes = node.snapshot(format);
    assert_eq!(bytes[..8], (format as u64).to_le_bytes());
    bytes[bytes.len() - length..].to_vec()
}

#[test]
fn each_format_has_its_documented_bytes() {
    let (key, never) = (&b"\x01\0\0\0k"[..], &[0xff; 8][..]);
    let (zero, one) = (&[0; 8][..], &1u64.to_le_bytes()[..]);
    let (name, value) = (&b"\x01\0\0\0f"[..], &b"\x01\0\0\0v"[..]);
    for (line, level, body) in [
        ("SET k v", 1, vec![zero, value]),
        ("SET k v", 2, vec![&[0], value]),
        ("HSET k f v", 1, vec![one, name, value, never]),
        ("HSET k f v", 2, vec![&[1], one, name, value, never]),
        ("RPUSH k v", 2, vec![&[3], one, value]),
        ("SADD k v", 2, vec![&[4], one, value]),
        (
            "ZADD k 2 v",
            2,
            vec![&[5], one, b"\0\0\0\0\0\0\0\x40", value],
        ),
    ] {
        let expected = [one, key, never, one, &body.concat()].concat();
        let written = last_value(line, Format::at_level(level), expected.len());
        assert_eq!(written, expected, "{line} at level {level}");
    }
}

#[test]
fn a_newer_format_or_type_is_refused_by_name() {
    let mut node = Node::new();
    node.call.db = 15;
    node.run("SET k v");
    let bytes = node.snapshot(Format::Tagged);
    for (at, complaint) in [(0, "format 9"), (bytes.len() - 6, "type 9")] {
        let mut bytes = bytes.clone();
        bytes[at] = 9;
        let error = Keyspace::restore(&mut &bytes[..]).unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}

#[test]
fn a_value_shares_its_log_entry_only_if_it_is_large_and_nearly_all_of_it() {
    let entry = Bytes::from(vec![7; 9 << 20]);
    for (source, length, is_shared) in [(9, 8, true), (9, 5, false), (1, 1, false)] {
        let mut node = Node::new();
        let args = [b"SET", &b"k"[..], &entry[..length << 20]];
        let (command, answer) = (Command::named(b"set").unwrap(), &mut Answer::default());
        node.effects.source = entry.slice(..source << 20);
        (node.keyspace).apply(
            node.call,
            command,
            &args,
            &|_| true,
            answer,
            &mut node.effects,
        );
        node.effects.source = Bytes::new();
        assert_eq!(entry.is_unique(), !is_shared);
        assert!(node.run("GET k") == crate::bulk(args[2]));
    }
}

#[test]
fn a_change_counts_all_of_a_value_that_it_may_outlive() {
    let (mut node, value) = (Node::new(), "v".repeat(100_000));
    let writes = [format!("SET k {value}"), format!("HSET h f {value}")];
    let others = ["RENAME k j", "COPY h g", "HEXPIRE h 100 FIELDS 1 f"].map(String::from);
    for line in writes.iter().chain(&others) {
        node.run(line);
        let size = node.effects.changes.take().size();
        assert!((100_000..125_000).contains(&size), "{line:.30}: {size}");
    }
}
