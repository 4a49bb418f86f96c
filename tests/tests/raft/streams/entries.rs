//! Filling the stream `s`, checking it, and looking at its files.

use std::fs;
use std::path::PathBuf;

use belfry_tests::*;

use crate::support::*;

/// About 128 entries fill a block.
pub const ENTRY_BYTES: usize = 2048;

/// An entry's id, as its two numbers.
pub type Id = (u64, u64);

pub fn text(value: &Value) -> &str {
    match value {
        Value::Bulk(bytes) => str::from_utf8(bytes).unwrap(),
        other => panic!("expected a string, got {other:?}"),
    }
}

pub fn parse_id(value: &Value) -> Id {
    let (ms, sequence) = text(value).split_once('-').unwrap();
    (ms.parse().unwrap(), sequence.parse().unwrap())
}

pub fn show_id((ms, sequence): Id) -> String {
    format!("{ms}-{sequence}")
}

pub fn add_command(number: usize) -> [String; 5] {
    let value = value_of(number, ENTRY_BYTES);
    ["XADD", "s", "*", &number.to_string(), &value].map(str::to_owned)
}

/// The id and the number of each entry, whose value must be the one for that number.
pub fn numbered(entries: Value) -> Vec<(Id, usize)> {
    let checked = |entry| {
        let [id, fields] = items(entry).try_into().unwrap();
        let [name, value] = items(fields).try_into().unwrap();
        let number = text(&name).parse().unwrap();
        assert!(text(&value) == value_of(number, ENTRY_BYTES), "{number}");
        (parse_id(&id), number)
    };
    items(entries).into_iter().map(checked).collect()
}

pub async fn append(node: &Node, numbers: std::ops::Range<usize>) {
    let mut client = node.resp().await;
    for numbers in Vec::from_iter(numbers).chunks(16) {
        let commands = Vec::from_iter(numbers.iter().copied().map(add_command));
        for reply in client.pipeline(&commands).await {
            parse_id(&reply);
        }
    }
}

pub async fn read_all(node: &Node) -> Vec<(Id, usize)> {
    let (mut all, mut start) = (Vec::new(), "-".to_owned());
    loop {
        let page = numbered(call(node, &["XRANGE", "s", &start, "+", "COUNT", "200"]).await);
        let Some(&(last, _)) = page.last() else {
            return all;
        };
        start = format!("({}", show_id(last));
        all.extend(page);
    }
}

pub async fn assert_holds(node: &Node, numbers: std::ops::Range<usize>) {
    let found = read_all(node).await.into_iter().map(|(_, number)| number);
    assert_eq!(Vec::from_iter(found), Vec::from_iter(numbers));
}

pub fn block_files(node: &Node) -> Vec<PathBuf> {
    let files = fs::read_dir(node.data_dir().join("blocks"));
    let files = files.into_iter().flatten().flatten();
    let mut paths = Vec::from_iter(files.map(|file| file.path()));
    paths.sort();
    paths
}
