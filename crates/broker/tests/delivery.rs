use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use belfry_broker::{
    Broker, CloseReason, Format, Limits, Message, Missed, Namespace, Origin, Refused, Subscriber,
};
use belfry_glob::Glob;
use belfry_resp::Value;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const MIB: usize = 1024 * 1024;
const LIMITS: Limits = Limits {
    name: 100,
    pattern: 50,
    payload: MIB,
    subscriptions: 100,
    total_subscriptions: 8 * MIB,
    backlog: MIB,
    total_backlog: 8 * MIB,
    min_read_rate: 16 * MIB,
};

fn connect(broker: &Arc<Broker>, subscriptions: &[(Namespace, &str)]) -> Subscriber {
    let mut subscriber = broker.connect(([127, 0, 0, 1], 1).into(), Format::Resp2);
    for (namespace, name) in subscriptions {
        subscriber.subscribe(*namespace, name.as_bytes()).unwrap();
    }
    subscriber
}

fn message<'a>(channel: &'a str, payload: &'a str) -> Message<'a> {
    Message {
        shard: false,
        channel: channel.as_bytes(),
        payload: payload.as_bytes(),
    }
}

fn publish_from(broker: &Broker, origin: Origin<'_>, messages: &[Message<'_>]) -> Vec<u64> {
    let mut counts = Vec::new();
    let _ = broker.publish(messages, origin, |count| counts.push(count));
    counts
}

fn publish(broker: &Broker, channel: &str, payload: &str) -> u64 {
    publish_from(broker, Origin::default(), &[message(channel, payload)])[0]
}

/// Empties the outbox in small steps, as a socket might, and gives each frame's words on a line.
fn read(subscriber: &Subscriber) -> Vec<String> {
    let mut bytes = Vec::new();
    while let Poll::Ready(Ok(mut taken)) = subscriber
        .outbox()
        .poll_take(&mut Context::from_waker(Waker::noop()))
    {
        while !taken.is_empty() {
            let step: Vec<u8> = taken.slices().flatten().take(777).copied().collect();
            taken.advance(step.len());
            subscriber.outbox().written(step.len());
            bytes.extend(step);
        }
    }
    fn words(value: Value) -> String {
        match value {
            Value::Array(items) => items.into_iter().map(words).collect::<Vec<_>>().join(" "),
            Value::Bulk(bytes) => String::from_utf8(bytes).unwrap(),
            Value::Simple(text) => text,
            other => panic!("unexpected {other:?}"),
        }
    }
    let (mut rest, mut lines) = (&bytes[..], Vec::new());
    while !rest.is_empty() {
        let (value, length) = Value::parse(rest).unwrap().unwrap();
        lines.push(words(value));
        rest = &rest[length..];
    }
    lines
}

fn closed(subscriber: &Subscriber) -> Poll<CloseReason> {
    subscriber
        .outbox()
        .poll_closed(&mut Context::from_waker(Waker::noop()))
}

#[test]
fn overlapping_subscriptions_get_each_message_before_the_next() {
    let broker = Broker::new(LIMITS);
    let both = connect(
        &broker,
        &[(Namespace::Channel, "a"), (Namespace::Pattern, "*")],
    );
    let shard = connect(&broker, &[(Namespace::Shard, "a")]);
    let batch = [
        message("a", "1"),
        message("a", "2"),
        Message {
            shard: true,
            ..message("a", "3")
        },
        message("b", "4"),
    ];
    assert_eq!(
        publish_from(&broker, Origin::default(), &batch),
        [2, 2, 1, 1]
    );
    assert_eq!(
        read(&both),
        [
            "message a 1",
            "pmessage * a 1",
            "message a 2",
            "pmessage * a 2",
            "pmessage * b 4"
        ]
    );
    assert_eq!(read(&shard), ["smessage a 3"]);
}

#[test]
fn messages_wait_behind_a_kept_place() {
    let broker = Broker::new(LIMITS);
    let subscriber = connect(&broker, &[(Namespace::Channel, "a")]);
    publish(&broker, "a", "before");
    subscriber.outbox().keep_place();
    publish(&broker, "a", "after");
    assert_eq!(read(&subscriber), ["message a before"]);
    subscriber.outbox().reply(b"+reply\r\n".to_vec());
    assert_eq!(read(&subscriber), ["reply", "message a after"]);
}

#[test]
fn kept_places_are_filled_in_order() {
    let broker = Broker::new(LIMITS);
    let subscriber = connect(&broker, &[(Namespace::Channel, "a")]);
    let outbox = subscriber.outbox();
    for payload in [Some("1"), None, Some("3"), Some("4")] {
        outbox.keep_place();
        if let Some(payload) = payload {
            publish(&broker, "a", payload);
        }
    }
    assert!(!outbox.release_unused_place());
    outbox.keep_place();
    assert!(outbox.release_unused_place());
    outbox.replies(b"+0\r\n+1\r\n+2\r\n+3\r\n+more\r\n".to_vec(), &[8, 12, 16]);
    assert_eq!(
        read(&subscriber),
        ["0", "1", "message a 1", "2", "3", "message a 3", "more"]
    );
    outbox.replies(b"+4\r\n".to_vec(), &[4]);
    assert_eq!(read(&subscriber), ["4", "message a 4"]);
}

#[test]
fn messages_that_the_node_holds_do_not_count_against_their_subscriber() {
    let broker = Broker::new(LIMITS);
    let subscriber = connect(&broker, &[(Namespace::Channel, "a")]);
    let payload = "x".repeat(MIB / 2);
    subscriber.outbox().keep_place();
    for _ in 0..4 {
        publish(&broker, "a", &payload);
    }
    subscriber.outbox().reply(b"+reply\r\n".to_vec());
    publish(&broker, "a", "next");
    assert_eq!(read(&subscriber).len(), 6);
}

#[test]
fn replays_skip_newer_subscriptions_and_key_events_obey_the_filter() {
    let broker = Broker::new(LIMITS);
    let published_at = Some(Instant::now() - Duration::from_millis(1));
    let subscriber = connect(&broker, &[(Namespace::Channel, "a")]);
    subscriber
        .outbox()
        .set_key_filter(Some(Arc::new(|key| key == b"open")));
    let count = |origin| publish_from(&broker, origin, &[message("a", "x")])[0];
    assert_eq!(
        count(Origin {
            published_at,
            ..Origin::default()
        }),
        0
    );
    assert_eq!(
        count(Origin {
            published_at: Some(Instant::now()),
            ..Origin::default()
        }),
        1
    );
    assert_eq!(
        count(Origin {
            keys: &[b"secret"],
            ..Origin::default()
        }),
        0
    );
    assert_eq!(
        count(Origin {
            keys: &[b"open"],
            ..Origin::default()
        }),
        1
    );
    assert_eq!(read(&subscriber).len(), 2);

    let both = connect(
        &broker,
        &[(Namespace::Channel, "b"), (Namespace::Pattern, "b*")],
    );
    (both.outbox()).set_key_filter(Some(Arc::new(|key| key == b"secret")));
    let origin = Origin {
        keys: &[b"open", b"secret", b"open", b"open", b"secret"],
        ..Origin::default()
    };
    let batch = [("a", "1"), ("a", "2"), ("a", "3"), ("b", "4"), ("b", "5")];
    publish_from(
        &broker,
        origin,
        &batch.map(|(channel, payload)| message(channel, payload)),
    );
    assert_eq!(read(&subscriber), ["message a 1", "message a 3"]);
    assert_eq!(read(&both), ["message b 5", "pmessage b* b 5"]);
}

#[test]
fn a_large_payload_is_sent_from_its_buffer_and_counted_until_it_is_read() {
    let broker = Broker::new(LIMITS);
    let subscribers = [(); 2].map(|()| connect(&broker, &[(Namespace::Channel, "a")]));
    let text = "x".repeat(MIB / 2);
    let buffer = bytes::Bytes::from(format!("before{text}after"));
    let large = Message {
        payload: &buffer[6..][..text.len()],
        ..message("a", "")
    };
    publish_from(
        &broker,
        Origin {
            buffer: Some(&buffer),
            ..Origin::default()
        },
        &[large],
    );
    publish(&broker, "a", "next");
    assert!(!buffer.is_unique());
    assert!((MIB / 2..MIB).contains(&broker.stats().backlog_bytes));
    for subscriber in &subscribers {
        assert_eq!(
            read(subscriber),
            [format!("message a {text}"), "message a next".into()]
        );
    }
    assert!(buffer.is_unique());
    assert_eq!(broker.stats().backlog_bytes, 0);
}

#[test]
fn stalled_subscribers_share_memory_and_are_closed_at_their_limit() {
    let broker = Broker::new(LIMITS);
    let stalled: Vec<_> = (0..20)
        .map(|_| connect(&broker, &[(Namespace::Channel, "a")]))
        .collect();
    let healthy = connect(&broker, &[(Namespace::Channel, "a")]);
    let payload = "x".repeat(1000);
    let mut most_memory = 0;
    for _ in 0..1100 {
        publish(&broker, "a", &payload);
        assert_eq!(read(&healthy).len(), 1);
        most_memory = most_memory.max(broker.stats().backlog_bytes);
    }
    assert!(
        most_memory < 4 * MIB,
        "{most_memory} bytes for 20 backlogs of 1 MiB"
    );
    assert!(
        stalled
            .iter()
            .all(|subscriber| closed(subscriber) == Poll::Ready(CloseReason::Backlog))
    );
    assert_eq!(broker.stats().backlog_bytes, 0);
    assert!(
        broker
            .stats()
            .evictions
            .contains(&(CloseReason::Backlog, 20))
    );
}

#[test]
fn the_furthest_behind_go_first_at_the_node_limit() {
    let broker = Broker::new(Limits {
        backlog: 8 * MIB,
        ..LIMITS
    });
    let [far, near] = ["far", "near"].map(|name| connect(&broker, &[(Namespace::Channel, name)]));
    let payload = "x".repeat(MIB);
    for channel in ["far"; 5].into_iter().chain(["near"; 3]) {
        publish(&broker, channel, &payload);
    }
    assert_eq!(closed(&far), Poll::Ready(CloseReason::TotalBacklog));
    assert_eq!(read(&near).len(), 3);
}

#[tokio::test]
async fn a_stalled_subscriber_slows_publishers_only_until_its_grace_is_spent() {
    let broker = Broker::new(LIMITS);
    let subscriber = connect(&broker, &[(Namespace::Channel, "a")]);
    let large = "x".repeat(MIB / 8 * 7);
    let pressure = |payload| broker.publish(&[message("a", payload)], Origin::default(), drop);
    assert!(pressure("small").is_none());
    assert!(!pressure(&large).is_none());
    for _ in 0..100 {
        pressure("small").relieve().await;
    }
    assert!(pressure("small").is_none());
    read(&subscriber);
    assert!(!pressure(&large).is_none(), "reading earns grace back");
}

#[test]
fn a_gap_reaches_only_those_concerned() {
    let before = Instant::now() - Duration::from_millis(1);
    let subscriptions = [
        (Namespace::Channel, "__key:a"),
        (Namespace::Pattern, "__*"),
        (Namespace::Shard, "__key:a"),
        (Namespace::Pattern, "other*"),
    ];
    for (missed, expected) in [
        (Missed::Anything, [true; 4]),
        (
            Missed::Channels(&[(false, b"__key:a")]),
            [true, true, false, false],
        ),
        (
            Missed::Channels(&[(true, b"__key:a")]),
            [false, false, true, false],
        ),
        (Missed::Prefixed(&[b"__key"]), [true, true, false, false]),
    ] {
        let broker = Broker::new(LIMITS);
        let subscribers = subscriptions.map(|subscription| connect(&broker, &[subscription]));
        let (publisher, stream) = (
            connect(&broker, &[]),
            connect(&broker, &[subscriptions[0], subscriptions[2]]),
        );
        stream.outbox().switch_format(Format::Grpc);
        stream.outbox().reply(Vec::new());
        broker.report_gap(missed, Some(before), b"+too early\r\n");
        broker.report_gap(missed, None, b"+notice\r\n");
        assert_eq!(
            subscribers.map(|subscriber| closed(&subscriber).is_ready()),
            expected,
            "{missed:?}"
        );
        assert_eq!(
            (closed(&publisher), closed(&stream)),
            (Poll::Pending, Poll::Pending)
        );
        assert_eq!(read(&stream), ["notice"]);
    }
}

#[test]
fn requests_past_a_limit_are_refused() {
    let broker = Broker::new(Limits {
        subscriptions: 2,
        ..LIMITS
    });
    let subscriber = connect(&broker, &[(Namespace::Channel, "a")]);
    assert_eq!(
        subscriber.check(Namespace::Channel, &["a", "b", "b"]),
        Ok(())
    );
    assert_eq!(
        subscriber.check(Namespace::Channel, &["b", "c"]),
        Err(Refused::TooManySubscriptions(2))
    );
    assert_eq!(
        subscriber.check(Namespace::Shard, &["a".repeat(101)]),
        Err(Refused::NameTooLong(100))
    );
    assert_eq!(
        subscriber.check(Namespace::Pattern, &["a".repeat(51)]),
        Err(Refused::PatternTooLong(50))
    );
}

#[test]
fn subscriptions_are_bounded_in_bytes_until_they_end() {
    let total_subscriptions = 4000;
    let broker = Broker::new(Limits {
        total_subscriptions,
        ..LIMITS
    });
    let (other, costly) = (connect(&broker, &[]), "?".repeat(30));
    let hoarder = connect(&broker, &[(Namespace::Pattern, &costly)]);
    assert_eq!(other.check(Namespace::Channel, &["a"]), Ok(()));
    let refused = Err(Refused::NoRoomForSubscriptions(total_subscriptions));
    assert_eq!(other.check(Namespace::Pattern, &[&costly]), refused);
    drop(hoarder);
    assert_eq!(other.check(Namespace::Pattern, &[&costly]), Ok(()));
}

#[test]
fn a_large_payload_is_held_once_however_many_patterns_match() {
    let broker = Broker::new(LIMITS);
    let subscribers: Vec<_> = (1..=20)
        .map(|stars| connect(&broker, &[(Namespace::Pattern, &"*".repeat(stars))]))
        .collect();
    let payloads = ["x", "y"].map(|letter| letter.repeat(MIB / 2));
    let messages = payloads.each_ref().map(|payload| message("a", payload));
    assert_eq!(
        publish_from(&broker, Origin::default(), &messages),
        [20, 20]
    );
    assert!(broker.stats().backlog_bytes < 2 * MIB);
    assert!(read(&subscribers[0]) == payloads.map(|payload| format!("pmessage * a {payload}")));
}

#[test]
fn one_batch_past_the_limit_does_not_close_a_reader_that_had_no_backlog() {
    let broker = Broker::new(LIMITS);
    let subscriber = connect(&broker, &[(Namespace::Pattern, "*")]);
    let payload = "x".repeat(MIB / 16);
    let messages = [message("a", &payload), message("b", &payload)].repeat(16);
    assert_eq!(publish_from(&broker, Origin::default(), &messages), [1; 32]);
    assert_eq!(publish(&broker, "a", "it has still not read"), 0);
    assert_eq!(closed(&subscriber), Poll::Ready(CloseReason::Backlog));
}

#[test]
fn a_closed_outbox_that_is_not_written_out_is_shed_before_a_healthy_one() {
    let broker = Broker::new(LIMITS);
    let healthy = connect(&broker, &[(Namespace::Channel, "news")]);
    let _lingering = [(); 10].map(|()| {
        let leaver = connect(&broker, &[(Namespace::Channel, "old")]);
        publish(&broker, "old", &"x".repeat(MIB));
        leaver.outbox().close(CloseReason::Ended);
        Arc::clone(leaver.outbox())
    });
    publish(&broker, "news", "hello");
    assert_eq!(read(&healthy), ["message news hello"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_pattern_index_agrees_with_plain_matching(
        changes in vec(("(a|b|ab|aaaaaaaaa|\\*|\\*|\\?|\\[ab\\]){0,5}", prop::bool::weighted(0.7)), 1..90),
        channels in vec("(a|b|aaaaaaaaa){0,6}", 1..20),
    ) {
        let broker = Broker::new(LIMITS);
        let mut subscriber = connect(&broker, &[]);
        for (pattern, _) in &changes {
            subscriber.subscribe(Namespace::Pattern, pattern.as_bytes()).unwrap();
        }
        for (pattern, _) in changes.iter().filter(|(_, stays)| !stays) {
            subscriber.unsubscribe(Namespace::Pattern, pattern.as_bytes());
        }
        for channel in &channels {
            let mut expected: Vec<_> = subscriber.names(Namespace::Pattern).iter()
                .filter(|pattern| Glob::new(pattern).unwrap().matches(channel.as_bytes()))
                .map(|pattern| format!("pmessage {} {channel} x", pattern.escape_ascii()))
                .collect();
            prop_assert_eq!(publish(&broker, channel, "x"), expected.len() as u64);
            let mut delivered = read(&subscriber);
            delivered.sort();
            expected.sort();
            prop_assert_eq!(delivered, expected);
        }
        drop(subscriber);
        prop_assert_eq!((broker.stats().patterns, broker.subscriptions()), (0, 0));
    }
}
