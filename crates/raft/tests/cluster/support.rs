use std::io::{self, BufRead, Write};
use std::sync::Arc;
use std::time::Duration;

use belfry_proto::peer::RaftEnvelope;
use belfry_raft::*;
use parking_lot::Mutex;
use prost::Message;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tonic::metadata::MetadataValue;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Endpoint, Server};

/// A proposal that the state machine does not know.
pub const UNKNOWN: &str = "from a newer version";

/// Each proposal that was applied, as `TEXT@LEVEL`, and the time of the last entry.
#[derive(Clone, Default)]
pub struct List(Arc<Mutex<Vec<String>>>, Arc<Mutex<u64>>);

impl StateMachine for List {
    /// The level at which the proposal was applied.
    type Local = u32;

    fn apply(&mut self, entry: CommittedEntry<'_, u32>) -> io::Result<()> {
        *self.1.lock() = entry.time_ms;
        for proposal in entry.proposals {
            let text = String::from_utf8_lossy(&proposal.data);
            if text == UNKNOWN {
                return Err(io::Error::other("unknown command"));
            }
            self.0.lock().push(format!("{text}@{}", entry.level));
            proposal.local = Some(entry.level);
        }
        Ok(())
    }

    fn snapshot(&mut self, level: u32) -> Box<dyn Snapshot> {
        Box::new(Text(format!("{level}\n{}", self.0.lock().join("\n"))))
    }

    fn restore(&mut self, input: &mut dyn BufRead, from: SnapshotInfo) -> io::Result<()> {
        let mut lines = input.lines().collect::<io::Result<Vec<_>>>()?;
        assert_eq!(lines.remove(0), from.level.to_string());
        *self.0.lock() = lines;
        Ok(())
    }
}

struct Text(String);

impl Snapshot for Text {
    fn write(self: Box<Self>, output: &mut dyn Write) -> io::Result<()> {
        output.write_all(self.0.as_bytes())
    }
}

pub struct Node {
    pub options: Options,
    /// Held across restarts, so that nobody else gets the port.
    listener: std::net::TcpListener,
    running: Option<(Raft, Proposer<u32>, JoinHandle<()>)>,
    list: List,
    _folder: TempDir,
}

impl Node {
    pub fn new(max_level: u32) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let folder = TempDir::new().unwrap();
        let options = Options {
            data_dir: folder.path().join("data"),
            address: listener.local_addr().unwrap().to_string(),
            seeds: Vec::new(),
            expects_peers: false,
            leader_timeout: Duration::from_secs(30),
            snapshot_after: 64 << 20,
            min_free_disk: 0,
            max_level,
            clock: unix_time_ms,
        };
        Self {
            options,
            listener,
            running: None,
            list: List::default(),
            _folder: folder,
        }
    }

    pub fn start(&mut self) {
        let connect = |address: &str| {
            let endpoint = Endpoint::from_shared(format!("http://{address}"));
            endpoint.unwrap().connect_lazy()
        };
        self.list = List::default();
        let (raft, proposer) =
            Raft::start(self.options.clone(), Arc::new(connect), self.list.clone()).unwrap();
        let (listener, routes) = (self.listener.try_clone().unwrap(), raft.service());
        let server = raft.runtime().spawn(async move {
            let incoming = TcpIncoming::from(TcpListener::from_std(listener).unwrap());
            let server = Server::builder().add_routes(routes);
            server
                .serve_with_incoming(incoming.with_nodelay(Some(true)))
                .await
                .unwrap();
        });
        self.running = Some((raft, proposer, server));
    }

    pub async fn stop(&mut self) {
        let (raft, _, server) = self.running.take().unwrap();
        raft.stop().await;
        server.abort();
    }

    pub fn raft(&self) -> &Raft {
        &self.running.as_ref().unwrap().0
    }

    pub fn status(&self) -> Status {
        self.raft().status().borrow().clone()
    }

    pub async fn reaches(&self, what: &str, holds: impl Fn(&Status) -> bool) {
        let mut status = self.raft().status();
        let reached = tokio::time::timeout(Duration::from_secs(60), status.wait_for(holds));
        assert!(reached.await.is_ok(), "gave up waiting for {what}");
    }

    /// Gives the level at which it was applied.
    pub async fn write(&self, text: &'static str) -> Result<u32, Error> {
        self.reaches("a leader", |now| {
            now.leader.is_some() && now.role != Role::Joining
        })
        .await;
        self.running
            .as_ref()
            .unwrap()
            .1
            .propose(text.into(), 0)
            .await
    }

    pub fn log_time_ms(&self) -> u64 {
        *self.list.1.lock()
    }

    pub fn applied(&self) -> Vec<String> {
        self.list.0.lock().clone()
    }

    pub async fn read(&self) -> Vec<String> {
        self.raft().read_barrier().await.unwrap();
        self.applied()
    }

    pub async fn backup(&self) -> Vec<u8> {
        let chunks = self.raft().backup(false).await.unwrap().0;
        let chunks: Vec<_> = futures_util::TryStreamExt::try_collect(chunks)
            .await
            .unwrap();
        chunks.concat()
    }

    /// The format versions of the data directory and of a backup.
    pub async fn formats(&self) -> (i64, u8) {
        let header = self.backup().await;
        let identity = std::fs::read_to_string(self.options.data_dir.join("identity.toml"));
        let identity: toml::Table = identity.unwrap().parse().unwrap();
        (identity["format"].as_integer().unwrap(), header[8])
    }
}

/// Starts one node for each of these highest levels.
pub fn cluster<const N: usize>(levels: [u32; N]) -> [Node; N] {
    let mut nodes = levels.map(Node::new);
    let seeds: Vec<_> = nodes
        .iter()
        .map(|node| node.options.address.clone())
        .collect();
    for node in &mut nodes {
        node.options.seeds = seeds.clone();
        node.start();
    }
    nodes
}

/// A call as another node would make it.
pub fn request<T>(envelope: &RaftEnvelope, message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    let envelope = MetadataValue::from_bytes(&envelope.encode_to_vec());
    request
        .metadata_mut()
        .insert_bin("belfry-raft-bin", envelope);
    request
}
