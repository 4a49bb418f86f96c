//! Input past the limits is refused, and other clients do not notice.

use std::time::{Duration, Instant};

use belfry_tests::*;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::io::AsyncReadExt;
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::load::*;

/// Runs `abuse` while another client, on a thread of its own, keeps sending PING.
async fn beside_pings(node: &Node, abuse: impl Future<Output = ()>) {
    let address = node.resp_address;
    let (stop, mut stopped) = oneshot::channel::<()>();
    let ping = async move {
        let mut connection = Resp::try_connect(address).await.unwrap();
        let mut slowest = Duration::ZERO;
        loop {
            let started = Instant::now();
            assert_eq!(
                connection.call(&["PING"]).await,
                Value::Simple("PONG".into())
            );
            slowest = slowest.max(started.elapsed());
            if stopped.try_recv() != Err(oneshot::error::TryRecvError::Empty) {
                return slowest;
            }
            sleep(Duration::from_millis(2)).await;
        }
    };
    let runtime = tokio::runtime::Handle::current();
    let pinger = tokio::task::spawn_blocking(move || runtime.block_on(ping));
    abuse.await;
    drop(stop);
    assert_prompt(
        "the slowest PING",
        pinger.await.unwrap(),
        Duration::from_millis(200),
    );
}

/// One thread, so that a client which hogged it would show.
async fn lone_node(limits: &[&str]) -> Cluster {
    cluster_of(1, limits).args(["--threads", "1"]).start().await
}

#[track_caller]
fn assert_refused(reply: &Value, cause: &str) {
    assert!(
        matches!(reply, Value::Error(text) if text.contains(cause)),
        "{reply:?} lacks {cause:?}"
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn huge_lengths_endless_lines_and_nesting_are_refused() {
    let cluster = lone_node(&[]).await;
    let node = &cluster[0];
    let before = node.rss();
    let cases = [
        ("*99999999999\r\n".to_owned(), "invalid multibulk length"),
        ("*2000000000\r\n".to_owned(), "invalid multibulk length"),
        ("*1\r\n$9999999999\r\n".to_owned(), "invalid bulk length"),
        ("a".repeat(200_000), "too big inline request"),
        (
            format!("*{}", "1".repeat(200_000)),
            "too big mbulk count string",
        ),
        (
            format!("*1\r\n${}", "1".repeat(200_000)),
            "too big bulk count string",
        ),
        ("*1\r\n".repeat(50_000), "expected '$', got '*'"),
    ];
    beside_pings(node, async {
        for (input, cause) in cases.iter().cycle().take(sized(1, 100) * cases.len()) {
            let mut connection = node.resp().await;
            connection.send_raw(input.as_bytes()).await;
            let replies = connection.read_until_closed().await;
            assert_eq!(replies.len(), 1, "{replies:?}");
            assert_refused(&replies[0], cause);
        }
        let mut too_large = node.resp().await;
        too_large.send_raw(b"*1\r\n$500000000\r\n").await;
        assert_refused(&too_large.read().await, "max-payload");
        too_large.send_raw(&vec![b'x'; 64 << 20]).await;
        // Lengths within the limits reserve nothing until their bytes come.
        let mut waiting = Vec::new();
        for _ in 0..200 {
            let mut connection = node.resp().await;
            connection
                .send_raw(b"PING\r\n*100000\r\n$16000000\r\nabc")
                .await;
            connection.read().await;
            waiting.push(connection);
        }
    })
    .await;
    assert_growth(node, before, 30 * MB);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn costly_globs_and_long_names_hold_up_nobody_else() {
    let cluster = lone_node(&[]).await;
    let node = &cluster[0];
    let longest_name = "a".repeat(8192);
    beside_pings(node, async {
        let (mut subscriber, mut publisher) = (node.resp().await, node.resp().await);
        assert_refused(
            &subscriber.call(&["PSUBSCRIBE", &"*".repeat(1025)]).await,
            "max-pattern",
        );
        assert_refused(
            &publisher.call(&["PUBLISH", &"a".repeat(8193), "x"]).await,
            "max-name",
        );
        let wild_stretch = format!("*{}b*", "a?".repeat(500));
        assert_refused(
            &subscriber.call(&["PSUBSCRIBE", &wild_stretch]).await,
            "too costly",
        );
        let _named = idle_subscriber(node, &longest_name).await;
        for number in 0..sized(20, 300) {
            for body in [
                "a*".repeat(500),
                format!("{}*", "a?".repeat(31)).repeat(15),
                format!("{}c*", "[ab]".repeat(60)).repeat(4),
                "a".repeat(1000),
            ] {
                let pattern = format!("*{body}b{number}*");
                assert!(matches!(
                    subscriber.call(&["PSUBSCRIBE", &pattern]).await,
                    Value::Array(_)
                ));
                assert_eq!(
                    publisher.call(&["PUBSUB", "CHANNELS", &pattern]).await,
                    Value::Array(vec![])
                );
            }
        }
        let publishes: Vec<_> = (0..sized(4, 50))
            .map(|cut| ["PUBLISH", &longest_name[cut + 1..], "x"])
            .collect();
        let replies = publisher.pipeline(&publishes).await;
        assert!(
            replies.iter().all(|reply| *reply == Value::Integer(0)),
            "{replies:?}"
        );
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn many_half_sent_commands_stay_within_the_input_limit() {
    let limits = [
        "--max-payload",
        "1MiB",
        "--max-command",
        "2MiB",
        "--max-total-input",
        "8MiB",
    ];
    let cluster = lone_node(&limits).await;
    let node = &cluster[0];
    let (declared, limit) = (sized(MB, 16 * MB) as usize, sized(8, 256) * MIB);
    let mut half = format!("*3\r\n$7\r\nPUBLISH\r\n$4\r\nnews\r\n${declared}\r\n").into_bytes();
    half.resize(declared * 3 / 4, b'x');
    let before = node.rss();
    beside_pings(node, async {
        let mut hoarders = Vec::new();
        for _ in 0..100 {
            let mut connection = node.resp().await;
            // It may be closed while it is still sending.
            let _ = connection.try_send_raw(&half).await;
            hoarders.push(connection);
        }
        let mut closings: FuturesUnordered<_> =
            hoarders.iter_mut().map(Resp::read_until_closed).collect();
        assert_refused(&closings.next().await.unwrap()[0], "max-total-input");
        // While the node is still reading the hoarders, an ordinary command may be the largest.
        while closings.len() > limit as usize / half.len() {
            closings.next().await;
        }
        let publish = [&b"PUBLISH"[..], b"news", &vec![0; declared / 4]];
        assert_eq!(node.resp().await.call(&publish).await, Value::Integer(0));
    })
    .await;
    assert_growth(node, before, limit * 3 / 2 + 45 * MB);
}

#[tokio::test]
async fn the_reply_of_a_transaction_is_bounded() {
    let cluster = Cluster::of(1).start().await;
    let mut client = cluster[0].resp().await;
    let name = "n".repeat(1000);
    assert_eq!(client.call(&["CLIENT", "SETNAME", &name]).await, ok());
    client.call(&["MULTI"]).await;
    client.pipeline(&vec![["CLIENT", "GETNAME"]; 140_000]).await;
    client.send(&["EXEC"]).await;
    client.send(&["QUIT"]).await;
    let mut replies = Vec::new();
    let mut stream = client.into_stream();
    within("the reply", stream.read_to_end(&mut replies))
        .await
        .unwrap();
    let (Value::Array(replies), _) = Value::parse(&replies).unwrap().unwrap() else {
        panic!("EXEC was refused");
    };
    assert_eq!((replies.len(), &replies[0]), (140_000, &bulk(name)));
    assert!(matches!(replies.last(), Some(Value::Error(_))));
}
