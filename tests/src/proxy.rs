//! A proxy in front of each node's peer port, which breaks links on demand.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use belfry_net::{Preamble, Purpose};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{self, Runtime};
use tokio::sync::watch;

use crate::eventually;

const CHUNK: usize = 64 * 1024;

/// Connections, chosen by the index of the node that dialled and of the node that was dialled.
/// A fault hits both directions of a connection.
#[derive(Debug, Clone, Copy)]
pub enum Links {
    All,
    From(usize),
    To(usize),
    FromTo(usize, usize),
    /// From or to this node.
    Of(usize),
    /// The same, but only the bus or only Raft and the other calls.
    Bus(usize),
    Raft(usize),
}

/// `from` is unknown for a dialer that speaks TLS or is no node of this cluster.
#[derive(Debug, Clone, Copy)]
struct Route {
    from: Option<usize>,
    to: usize,
    is_bus: bool,
}

impl Links {
    fn include(self, route: Route) -> bool {
        let from = |node| route.from == Some(node);
        match self {
            Self::All => true,
            Self::From(node) => from(node),
            Self::To(node) => route.to == node,
            Self::FromTo(source, destination) => from(source) && route.to == destination,
            Self::Of(node) => from(node) || route.to == node,
            Self::Bus(node) => route.is_bus && Self::Of(node).include(route),
            Self::Raft(node) => !route.is_bus && Self::Of(node).include(route),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// Nothing is read or passed on, not even a close. It all flows again on healing, as it does
    /// when TCP retransmits after a partition.
    Stall,
    /// The same, for each direction of a connection that has carried this many bytes.
    StallAfter(u64),
    /// All is read and thrown away. A connection that lost bytes is reset on healing.
    BlackHole,
    /// Connections are reset, and so are new ones.
    Refuse,
}

#[derive(Debug, Default)]
struct Rules {
    /// The last one that fits counts.
    faults: Vec<(Links, Fault)>,
    /// Every reset so far. A connection obeys those that came after it.
    resets: Vec<Links>,
}

impl Rules {
    fn fault(&self, route: Route) -> Option<Fault> {
        let rule = self.faults.iter().rfind(|(links, _)| links.include(route));
        rule.map(|(_, fault)| *fault)
    }
}

#[derive(Debug, Default)]
struct Shared {
    rules: watch::Sender<Rules>,
    /// The advertised address of each node.
    fronts: Mutex<Vec<String>>,
    bus_dials: AtomicU64,
    bytes_dropped: AtomicU64,
}

#[derive(Debug)]
pub struct Proxy {
    shared: Arc<Shared>,
    /// Its own, so that a busy test does not stall the links.
    runtime: Option<Runtime>,
}

impl Proxy {
    pub(crate) fn new() -> Self {
        let mut builder = runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build();
        Self {
            shared: Arc::default(),
            runtime: Some(runtime.expect("a runtime")),
        }
    }

    /// Relays from `listener` to the next node's `peer_port`, and returns the address to advertise.
    pub(crate) fn front(
        &self,
        listener: &std::net::TcpListener,
        peer_port: SocketAddr,
    ) -> SocketAddr {
        let address = listener.local_addr().expect("an address");
        let listener = listener.try_clone().expect("a copy of the listener");
        listener.set_nonblocking(true).expect("a socket");
        let mut fronts = self.shared.fronts.lock();
        let to = fronts.len();
        fronts.push(address.to_string());
        let shared = self.shared.clone();
        self.runtime.as_ref().expect("a runtime").spawn(async move {
            let listener = TcpListener::from_std(listener).expect("a listener");
            while let Ok((dialer, _)) = listener.accept().await {
                tokio::spawn(relay(shared.clone(), dialer, to, peer_port));
            }
        });
        address
    }

    /// Applies `fault` to present and future connections, until [`heal`](Self::heal).
    pub fn inject(&self, links: Links, fault: Fault) {
        let rules = &self.shared.rules;
        rules.send_modify(|rules| rules.faults.push((links, fault)));
    }

    /// Ends every fault.
    pub fn heal(&self) {
        self.shared.rules.send_modify(|rules| rules.faults.clear());
    }

    /// Resets the present connections.
    pub fn reset(&self, links: Links) {
        let rules = &self.shared.rules;
        rules.send_modify(|rules| rules.resets.push(links));
    }

    /// Throws away at least `bytes` of traffic, then resets the connections and heals every fault.
    /// Their senders have thus written data that never arrived.
    pub async fn reset_losing(&self, links: Links, bytes: u64) {
        let enough = self.bytes_dropped() + bytes;
        self.inject(links, Fault::BlackHole);
        eventually("traffic to lose", async || self.bytes_dropped() >= enough).await;
        self.shared.rules.send_modify(|rules| {
            rules.resets.push(links);
            rules.faults.clear();
        });
    }

    /// How many bus links the nodes have tried to open so far.
    pub fn bus_dials(&self) -> u64 {
        self.shared.bus_dials.load(Relaxed)
    }

    /// What black holes have swallowed so far.
    pub fn bytes_dropped(&self) -> u64 {
        self.shared.bytes_dropped.load(Relaxed)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

async fn relay(
    shared: Arc<Shared>,
    mut dialer: TcpStream,
    to: usize,
    peer_port: SocketAddr,
) -> io::Result<()> {
    let mut rules = shared.rules.subscribe();
    let earlier_resets = rules.borrow().resets.len();
    let (opening, from) = read_opening(&shared, &mut dialer).await?;
    let is_bus =
        matches!(Preamble::parse(&opening), Ok(Some(preamble)) if preamble.purpose == Purpose::Bus);
    let route = Route { from, to, is_bus };
    let passable = |rules: &Rules| {
        matches!(
            rules.fault(route),
            None | Some(Fault::Refuse | Fault::StallAfter(_))
        )
    };
    let is_reset = |rules: &Rules| {
        let resets = &rules.resets[earlier_resets..];
        rules.fault(route) == Some(Fault::Refuse) || resets.iter().any(|links| links.include(route))
    };
    // A connection made during a fault gets no further until it is over.
    drop(rules.wait_for(passable).await);
    if is_reset(&rules.borrow()) {
        return dialer.set_zero_linger();
    }
    let mut node = TcpStream::connect(peer_port).await?;
    node.set_nodelay(true)?;
    dialer.set_nodelay(true)?;
    node.write_all(&opening).await?;

    let (from_dialer, to_dialer) = dialer.split();
    let (from_node, to_node) = node.split();
    let both_ways = async {
        tokio::try_join!(
            pump(&shared, route, from_dialer, to_node),
            pump(&shared, route, from_node, to_dialer)
        )
    };
    let closed_cleanly = tokio::select! {
        biased;
        _ = rules.wait_for(is_reset) => false,
        outcome = both_ways => outcome.is_ok(),
    };
    if !closed_cleanly {
        dialer.set_zero_linger()?;
        node.set_zero_linger()?;
    }
    Ok(())
}

/// Reads until the dialer has named itself, and returns those bytes and its index.
async fn read_opening(
    shared: &Shared,
    dialer: &mut TcpStream,
) -> io::Result<(Vec<u8>, Option<usize>)> {
    let mut opening = Vec::new();
    loop {
        if dialer.read_buf(&mut opening).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let from = match Preamble::parse(&opening) {
            Ok(None) => continue,
            Ok(Some(Preamble { from, purpose })) => {
                shared
                    .bus_dials
                    .fetch_add((purpose == Purpose::Bus).into(), Relaxed);
                shared.fronts.lock().iter().position(|front| *front == from)
            }
            Err(_) => None,
        };
        return Ok((opening, from));
    }
}

/// Carries one direction of a connection. An error resets both.
async fn pump(
    shared: &Shared,
    route: Route,
    mut source: ReadHalf<'_>,
    mut sink: WriteHalf<'_>,
) -> io::Result<()> {
    let mut rules = shared.rules.subscribe();
    let mut chunk = vec![0; CHUNK];
    let swallowing = |rules: &Rules| rules.fault(route) == Some(Fault::BlackHole);
    let mut read;
    let mut carried = 0;
    loop {
        read = source.read(&mut chunk).await;
        let flowing = rules.wait_for(|rules| match rules.fault(route) {
            Some(Fault::StallAfter(bytes)) => carried < bytes,
            fault => fault != Some(Fault::Stall),
        });
        if flowing.await.is_ok_and(|rules| swallowing(&rules)) {
            break;
        }
        match read? {
            0 => return sink.shutdown().await,
            length => {
                sink.write_all(&chunk[..length]).await?;
                carried += length as u64;
            }
        }
    }
    let swallow = async {
        while let Ok(length @ 1..) = read {
            shared.bytes_dropped.fetch_add(length as u64, Relaxed);
            read = source.read(&mut chunk).await;
        }
        std::future::pending().await
    };
    tokio::select! {
        () = swallow => {}
        _ = rules.wait_for(|rules| !swallowing(rules)) => {}
    }
    Err(io::ErrorKind::ConnectionReset.into())
}
