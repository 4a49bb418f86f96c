//! Plays the conversations in `transcripts/` against one node and against three.
//!
//! A paragraph is a conversation, and starts with a `#` line that says what it shows. A step is
//! `who: command => reply`. Without `who:` it is the first client's; further clients connect to
//! further nodes. `|` between spaces separates pipelined commands, and the frames that come back.
//! Commands are quoted as in `redis-cli`, and either side of `=>` may be empty.
//!
//! Frames read `+OK`, `-ERR text`, `:1`, `,1.5`, `bulk`, `"odd bulk"`, `nil`, `[array]`, `{map}`, `<push>`
//! and `closed`. `…` matches anything, and `=>~` sorts arrays of bulk strings first.

use std::collections::HashMap;

use belfry_resp::{Limits, Parsed, Parser};
use belfry_tests::{Cluster, Resp, Value, ok, within};

const TRANSCRIPTS: &[&str] = &[
    include_str!("transcripts/connection.txt"),
    include_str!("transcripts/pubsub.txt"),
    include_str!("transcripts/strings.txt"),
    include_str!("transcripts/keys.txt"),
    include_str!("transcripts/hashes.txt"),
    include_str!("transcripts/lists.txt"),
    include_str!("transcripts/sets.txt"),
    include_str!("transcripts/sorted_sets.txt"),
    include_str!("transcripts/streams.txt"),
    include_str!("transcripts/transactions.txt"),
    include_str!("transcripts/notifications.txt"),
];

#[tokio::test]
async fn on_one_node() {
    play_all(Cluster::of(1).start_with_quorum().await).await;
}

#[tokio::test]
async fn on_three_nodes() {
    // With cluster acks `PUBLISH` counts as a single Redis does.
    let cluster = Cluster::of(3).args(["--publish-ack", "cluster"]);
    play_all(cluster.start_with_quorum().await).await;
}

async fn play_all(cluster: Cluster) {
    let mut janitor = cluster[0].resp().await;
    let conversations = TRANSCRIPTS.iter().flat_map(|text| text.split("\n\n"));
    for (number, conversation) in conversations.enumerate() {
        let silence = ["CONFIG", "SET", "notify-keyspace-events", ""];
        assert_eq!(janitor.call(&silence).await, ok());
        assert_eq!(janitor.call(&["FLUSHALL"]).await, ok());
        play(&cluster, number, conversation).await;
    }
}

async fn play(cluster: &Cluster, first_node: usize, conversation: &str) {
    let (title, steps) = conversation.split_once('\n').expect("a title and steps");
    let mut clients = HashMap::new();
    for step in steps.lines() {
        let (request, expected) = step.split_once("=>").expect("=> in every step");
        let (who, commands) = match request.split_once(": ") {
            Some((who, commands)) if !who.contains(' ') => (who, commands),
            _ => ("", request),
        };
        if !clients.contains_key(who) {
            let node = &cluster[(first_node + clients.len()) % cluster.len()];
            clients.insert(who, node.resp().await);
        }
        let client = clients.get_mut(who).expect("a connection");
        client.send_raw(&encode(commands)).await;

        let sorted = expected.starts_with('~');
        let frames = expected.trim_start_matches('~').trim().split(" | ");
        for wanted in frames.filter(|frame| !frame.is_empty()) {
            let got = next_frame(client, sorted, step).await;
            assert!(matches(wanted, &got), "{title}\n{step}\ngot {got}");
        }
        if expected.ends_with("closed") {
            clients.remove(who);
        }
    }
    for (who, mut client) in clients {
        client.send(&["RESET"]).await;
        let got = next_frame(&mut client, false, title).await;
        assert_eq!(got, "+RESET", "{title}\n{who}: a frame too many");
    }
}

/// `RAW "bytes"` stands for just those bytes.
fn encode(commands: &str) -> Vec<u8> {
    let encode_one = |command: &str| {
        let line = format!("{command}\n");
        let parsed = Parser::default().parse(line.as_bytes(), &Limits::NONE, &mut Vec::new());
        let Ok(Parsed::Inline { command, .. }) = parsed else {
            panic!("cannot read {command}");
        };
        let mut words = Vec::new();
        belfry_resp::split_command(&command, &mut words);
        match words[..] {
            [] => Vec::new(),
            [b"RAW", bytes] => bytes.to_vec(),
            _ => command.clone(),
        }
    };
    commands.split(" | ").flat_map(encode_one).collect()
}

async fn next_frame(client: &mut Resp, sorted: bool, step: &str) -> String {
    let frame = within(step, client.try_read()).await;
    frame.map_or("closed".to_owned(), |frame| show(frame, sorted))
}

fn show(frame: Value, sorted: bool) -> String {
    let list = |mut items: Vec<Value>| {
        if sorted && items.iter().all(|item| matches!(item, Value::Bulk(_))) {
            items.sort();
        }
        let shown: Vec<_> = items.into_iter().map(|item| show(item, sorted)).collect();
        shown.join(" ")
    };
    match frame {
        Value::Simple(text) => format!("+{text}"),
        Value::Error(text) => format!("-{text}"),
        Value::Integer(number) => format!(":{number}"),
        Value::Bulk(bytes) if !bytes.is_empty() && bytes.iter().all(u8::is_ascii_graphic) => {
            String::from_utf8_lossy(&bytes).into_owned()
        }
        Value::Bulk(bytes) => format!("\"{}\"", bytes.escape_ascii()),
        Value::Double(text) => format!(",{text}"),
        Value::Null => "nil".to_owned(),
        Value::Array(items) => format!("[{}]", list(items)),
        Value::Map(items) => format!("{{{}}}", list(items)),
        Value::Push(items) => format!("<{}>", list(items)),
    }
}

fn matches(wanted: &str, got: &str) -> bool {
    let Some((start, rest)) = wanted.split_once('…') else {
        return wanted == got;
    };
    got.strip_prefix(start).is_some_and(|got| {
        (0..=got.len()).any(|skip| got.get(skip..).is_some_and(|got| matches(rest, got)))
    })
}
