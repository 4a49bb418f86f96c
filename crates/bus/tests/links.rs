//! The tokio driver, over in-memory streams.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use belfry_broker::Namespace;
use belfry_bus::{
    Ack, Acks, Arrival, Bus, Config, Connector, Gap, LogPosition, Message, Producer, Sending, Sink,
    Wait,
};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, PartialEq)]
enum Event {
    Message(Vec<u8>),
    Gap(Gap),
    PeerLost(u64),
    Marker(u64),
}

struct Recorder {
    events: mpsc::UnboundedSender<Event>,
    markers: Arc<Semaphore>,
}

impl Recorder {
    fn record(&self, event: Event) {
        // The test may be over.
        let _ = self.events.send(event);
    }
}

impl Sink for Recorder {
    fn deliver(
        &self,
        _: Arrival,
        messages: &[Message<'_>],
        counts: Option<&mut Vec<u64>>,
    ) -> Option<Wait> {
        for message in messages {
            self.record(Event::Message(message.payload.to_vec()));
        }
        if let Some(counts) = counts {
            counts.extend(messages.iter().map(|message| message.payload.len() as u64));
        }
        None
    }

    fn gap(&self, _: u64, gap: Gap, _: Duration) {
        self.record(Event::Gap(gap));
    }

    fn peer_lost(&self, peer: u64) {
        self.record(Event::PeerLost(peer));
    }

    fn marker(&self, index: u64, _: &[Message<'_>]) -> Option<Wait> {
        self.record(Event::Marker(index));
        let markers = Arc::clone(&self.markers);
        Some(Box::pin(async move { drop(markers.acquire().await) }))
    }
}

#[derive(Clone, Default)]
struct Network(Arc<Mutex<HashMap<&'static str, Bus>>>);

impl Connector for Network {
    type Stream = DuplexStream;

    async fn connect(&self, address: &str) -> io::Result<DuplexStream> {
        let bus = self.0.lock().get(address).cloned();
        let bus = bus.ok_or(io::ErrorKind::ConnectionRefused)?;
        let (near, far) = duplex(10_000);
        tokio::spawn(async move { bus.accept(far).await });
        Ok(near)
    }
}

struct Node {
    bus: Bus,
    events: mpsc::UnboundedReceiver<Event>,
    markers: Arc<Semaphore>,
}

impl Network {
    fn start(&self, address: &'static str, config: Config, peers: &[&str]) -> Node {
        let (sender, events) = mpsc::unbounded_channel();
        let markers = Arc::new(Semaphore::new(0));
        let recorder = Recorder {
            events: sender,
            markers: Arc::clone(&markers),
        };
        let bus = Bus::start(config, self.clone(), recorder);
        bus.registry_observer().added(Namespace::Channel, b"news");
        bus.set_peers(peers.iter().copied());
        self.0.lock().insert(address, bus.clone());
        Node {
            bus,
            events,
            markers,
        }
    }

    async fn pair(&self, config: impl Fn(u64) -> Config) -> (Node, Node) {
        let a = self.start("a", config(1), &["a", "b"]);
        let b = self.start("b", config(2), &["a", "b"]);
        soon(a.bus.linked()).await;
        soon(b.bus.linked()).await;
        (a, b)
    }
}

impl Node {
    fn send(&self, payload: &[u8], want_counts: bool) -> Option<Acks> {
        let ack = if want_counts { Ack::Counted } else { Ack::None };
        self.bus.send(&[message(false, b"news", payload)], ack).acks
    }

    /// Subscribes, and waits until `peer` goes by a table that has it.
    async fn subscribe(&self, namespace: Namespace, name: &[u8], peer: &Node) {
        self.bus.registry_observer().added(namespace, name);
        if let Some(acks) = self.bus.announce() {
            soon(acks).await;
        }
        eventually(|| peer.bus.status().peers[0].interests.is_some()).await;
    }

    async fn next(&mut self) -> Event {
        soon(self.events.recv()).await.unwrap()
    }

    async fn expect(&mut self, payload: &[u8]) {
        assert!(self.next().await == Event::Message(payload.to_vec()));
    }
}

fn message<'a>(shard: bool, channel: &'a [u8], payload: &'a [u8]) -> Message<'a> {
    Message {
        shard,
        channel,
        payload,
    }
}

async fn eventually(condition: impl Fn() -> bool) {
    soon(async {
        while !condition() {
            sleep(Duration::from_millis(1)).await;
        }
    })
    .await;
}

/// Never gives up on a peer, however loaded the machine is.
fn patient(node: u64) -> Config {
    Config {
        stall: PATIENCE,
        silence: PATIENCE,
        ..Config::new(node)
    }
}

fn hasty(node: u64) -> Config {
    Config {
        heartbeat: Duration::from_millis(10),
        stall: Duration::from_millis(50),
        silence: Duration::from_millis(200),
        ..Config::new(node)
    }
}

async fn soon<T>(future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future).await.expect("in time")
}

#[tokio::test]
async fn counts_add_up_over_peers_and_aliases_count_once() {
    let network = Network::default();
    let (a, b) = network.pair(patient).await;
    let _c = network.start("c", patient(3), &["a"]);
    network.0.lock().insert("also-b", b.bus.clone());
    a.bus.set_peers(["a", "b", "also-b", "c"]);
    soon(a.bus.linked()).await;
    let sends = [a.send(b"one", true), a.send(b"three", true)];
    for (sent, expected) in sends.into_iter().zip([6, 10]) {
        assert_eq!(soon(sent.unwrap()).await, [expected]);
    }
    assert_eq!(a.bus.live_peers(), ["b", "c"]);
}

#[tokio::test]
async fn a_new_name_for_a_peer_loses_and_repeats_nothing() {
    let network = Network::default();
    let (a, mut b) = network.pair(patient).await;
    network.0.lock().insert("also-b", b.bus.clone());
    let names = [&["b", "also-b"][..], &["also-b"], &["b"], &["also-b"]];
    for (round, names) in (0..).zip(names) {
        a.send(&[round, 0], false);
        a.bus.set_peers(names.iter().copied());
        a.send(&[round, 1], false);
        b.expect(&[round, 0]).await;
        b.expect(&[round, 1]).await;
    }
}

#[tokio::test]
async fn a_late_node_gets_what_was_published_since_it_started() {
    let network = Network::default();
    let a = network.start("a", patient(1), &["b"]);
    a.send(b"before", false);
    sleep(Duration::from_secs(1)).await;
    let mut b = network.start("b", patient(2), &[]);
    a.send(b"after", false);
    b.expect(b"after").await;
}

#[tokio::test]
async fn a_node_that_becomes_a_peer_late_is_told_what_it_missed() {
    let network = Network::default();
    let a = network.start("a", patient(1), &[]);
    let mut b = network.start("b", patient(2), &["a"]);
    assert!(a.send(b"unheard", true).is_none());
    a.bus.set_peers(["b"]);
    a.send(b"heard", false);
    assert_eq!(b.next().await, Event::Gap(Gap::All));
    b.expect(b"heard").await;
}

#[tokio::test]
async fn a_burst_past_the_ring_slows_the_publisher_and_loses_nothing() {
    let small = |node| Config {
        ring_bytes: 1 << 20,
        ..patient(node)
    };
    let (a, mut b) = Network::default().pair(small).await;
    for fill in 0..3 {
        a.send(&vec![fill; 2 << 20], false);
        assert!(a.bus.is_congested());
    }
    soon(a.bus.relieve()).await;
    for fill in 0..3 {
        b.expect(&vec![fill; 2 << 20]).await;
    }
    eventually(|| a.bus.status().ring_bytes == 0).await;
}

#[tokio::test]
async fn a_long_wait_at_a_marker_keeps_the_link_and_frees_publishers() {
    let (a, mut b) = Network::default().pair(hasty).await;
    a.bus.apply_logged(
        a.bus.log_source(0),
        LogPosition {
            index: 7,
            ordinal: 0,
        },
        &[],
        || (),
    );
    let sent = a.send(b"behind", true);
    assert_eq!(b.next().await, Event::Marker(7));
    assert_eq!(soon(sent.unwrap()).await, [0]);
    sleep(3 * hasty(0).silence).await;
    assert!(b.events.is_empty());
    b.markers.add_permits(1);
    b.expect(b"behind").await;
    assert_eq!(a.bus.status().peers[0].sent.reconnects, 0);
}

#[tokio::test]
async fn an_overflow_of_too_many_channels_is_a_gap_on_all() {
    let network = Network::default();
    let tiny = |node| Config {
        ring_bytes: 100_000,
        ..hasty(node)
    };
    let a = network.start("a", tiny(1), &["b"]);
    let mut b = network.start("elsewhere", tiny(2), &[]);
    soon(a.send(b"", true).unwrap()).await;
    for number in 0..50_000u32 {
        let message = Message {
            shard: false,
            channel: &number.to_le_bytes(),
            payload: b"",
        };
        assert!(a.bus.send(&[message], Ack::None).acks.is_none() && !a.bus.is_congested());
        assert!(a.bus.status().ring_bytes <= 100_000);
    }
    network.0.lock().insert("b", b.bus.clone());
    assert_eq!(b.next().await, Event::Gap(Gap::All));
}

#[tokio::test]
async fn a_goodbye_follows_the_last_message_and_only_a_crash_is_a_loss() {
    let network = Network::default();
    let (a, mut b) = network.pair(hasty).await;
    a.send(b"last", false);
    a.bus.shutdown(Instant::now() + PATIENCE).await;
    assert_eq!(b.events.try_recv(), Ok(Event::Message(b"last".to_vec())));
    assert!(b.bus.live_peers().is_empty());

    let again = network.start("a", hasty(1), &["b"]);
    again.send(b"back", false);
    b.expect(b"back").await;
    again.bus.set_peers(["a"]);
    assert_eq!(b.next().await, Event::PeerLost(1));
}

#[tokio::test]
async fn links_end_when_the_nodes_learn_that_their_clusters_differ() {
    let (a, mut b) = Network::default().pair(hasty).await;
    a.bus.set_cluster(1);
    a.send(b"while b does not know", false);
    b.expect(b"while b does not know").await;
    b.bus.set_cluster(2);
    assert_eq!(b.next().await, Event::PeerLost(1));
    assert!(a.bus.live_peers().is_empty());
}

#[tokio::test]
async fn a_copy_of_this_node_is_not_taken_for_itself() {
    let network = Network::default();
    let a = network.start("a", hasty(1), &["copy"]);
    let _copy = network.start("copy", hasty(1), &["a"]);
    assert!(
        timeout(Duration::from_millis(300), a.bus.linked())
            .await
            .is_err()
    );
    assert_eq!(a.bus.status().peers[0].node, None);
}

#[tokio::test]
async fn a_stream_that_is_no_bus_link_is_closed_at_once() {
    let network = Network::default();
    let _a = network.start("a", patient(1), &[]);
    let mut stream = network.connect("a").await.unwrap();
    stream.write_all(b"GET / HTTP/1.1\r\n").await.unwrap();
    assert_eq!(
        timeout(PATIENCE / 2, stream.read(&mut [0]))
            .await
            .unwrap()
            .unwrap(),
        0
    );
}

#[tokio::test]
async fn only_a_publish_that_the_peer_wants_waits_for_it_and_the_rest_follow_by_themselves() {
    let without_heartbeats = |node| Config {
        heartbeat: PATIENCE,
        stall: 10 * PATIENCE,
        silence: 10 * PATIENCE,
        ..patient(node)
    };
    let (a, mut b) = Network::default().pair(without_heartbeats).await;
    b.subscribe(Namespace::Pattern, b"*.alerts", &a).await;
    for (channel, waits) in [
        ("news", true),
        ("other", false),
        ("disk.alerts", true),
        ("alerts", false),
    ] {
        let channel = channel.as_bytes();
        let acks = a
            .bus
            .send(&[message(false, channel, channel)], Ack::Queued)
            .acks;
        assert_eq!(acks.is_some(), waits, "{}", channel.escape_ascii());
        if let Some(acks) = acks {
            soon(acks).await;
            assert!(!b.events.is_empty());
        }
        b.expect(channel).await;
    }
    assert_eq!(a.bus.status().ack_waits.finished, 2);
}

#[tokio::test]
async fn shard_messages_go_only_where_they_are_wanted() {
    let (a, mut b) = Network::default().pair(patient).await;
    b.subscribe(Namespace::Shard, b"wanted", &a).await;
    let unwanted = message(true, b"news", b"unwanted");
    assert!(a.bus.send(&[unwanted], Ack::Queued).acks.is_none());
    assert_eq!(a.bus.status().ring_bytes, 0);
    let mixed = [
        unwanted,
        message(true, b"wanted", b"one"),
        unwanted,
        unwanted,
        message(false, b"news", b"three"),
    ];
    let counts = a.bus.send(&mixed, Ack::Counted).acks.unwrap();
    assert_eq!(soon(counts).await, [0, 3, 0, 0, 5]);
    b.expect(b"one").await;
    b.expect(b"three").await;
}

#[tokio::test]
async fn a_peer_past_the_tables_limit_wants_everything_until_it_is_back_under() {
    let small = |node| Config {
        interest_bytes: 32 * 100,
        ..hasty(node)
    };
    let (a, b) = Network::default().pair(small).await;
    let (registry, table) = (b.bus.registry_observer(), || {
        a.bus.status().peers[0].interests
    });
    let names = || (0..200u32).map(u32::to_le_bytes);
    eventually(|| table() == Some(1)).await;
    names().for_each(|name| registry.added(Namespace::Channel, &name));
    eventually(|| a.bus.status().peers[0].interest_bytes == 0).await;
    assert_eq!(table(), None);
    names().for_each(|name| registry.removed(Namespace::Channel, &name));
    eventually(|| table() == Some(1)).await;
}

#[tokio::test]
async fn nodes_of_neighbouring_versions_link_both_ways() {
    let version = |node| Config {
        newest_version: node as u32,
        ..patient(node)
    };
    let (mut old, mut new) = Network::default().pair(version).await;
    let unwanted = [message(true, b"other", b"all the same")];
    soon(new.bus.send(&unwanted, Ack::Queued).acks.unwrap()).await;
    old.expect(b"all the same").await;
    let producer = Some(Producer { id: 1, number: 2 });
    let request = [message(false, b"news", b"numbered")];
    drop(new.bus.send(
        &request,
        Sending {
            producer,
            ..Ack::None.into()
        },
    ));
    old.expect(b"numbered").await;
    old.send(b"back", false);
    new.expect(b"back").await;
}
