//! The application's handle to its Raft node.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::runtime;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::transport::Channel;

use crate::error::{DirectoryError, Error, RemoveError};
use crate::machine::{FIRST_LEVEL, StateMachine};
use crate::membership::{self, Roster};
use crate::node::Node;
use crate::proposals::{Proposals, Proposer};
use crate::status::{Member, NodeId, Progress, Report, Role, Status};
use crate::store::{Binding, Replica, Store, blocking};
use crate::{level, net, reads, supervisor};

/// Makes a lazy channel to a peer's address, with a connection of its own.
pub type Connect = Arc<dyn Fn(&str) -> Channel + Send + Sync>;

#[derive(Clone, Debug)]
pub struct Options {
    pub data_dir: PathBuf,
    /// Where other nodes reach this one.
    pub address: String,
    /// Where to look for the cluster. With none, a new node founds a cluster of one.
    pub seeds: Vec<String>,
    /// A request that finds no quorum fails within this time.
    pub leader_timeout: Duration,
    /// The log bytes that call for a snapshot, or the last snapshot's size if that is more.
    pub snapshot_after: u64,
    /// The highest feature level that the state machine supports, up to [`crate::MAX_LEVEL`].
    pub max_level: u32,
}

impl Options {
    /// The log is deleted a file at a time, so its files must be small beside a compaction's worth.
    pub(crate) fn chunk_bytes(&self) -> u64 {
        (self.snapshot_after / 4).clamp(64 << 10, 8 << 20)
    }
}

/// A handle to a running node. The node stops when the last clone is dropped.
#[derive(Clone)]
pub struct Raft {
    node: Arc<Node>,
    runtime: runtime::Handle,
    stopped: CancellationToken,
    _stop_on_drop: Arc<DropGuard>,
}

impl Raft {
    /// Locks and checks the data directory, which blocks, and then starts Raft's thread. The
    /// machine is loaded there; the last known members are in [`Self::status`] at once.
    pub fn start<M: StateMachine>(
        options: Options,
        connect: Connect,
        machine: M,
    ) -> Result<(Self, Proposer<M::Local>), DirectoryError> {
        let path = options.data_dir.clone();
        let store = Store::open(&path, options.chunk_bytes())?;
        let identity = store.directory.identity();
        if identity.removed {
            return Err(DirectoryError::Removed(path));
        }
        let roster = Roster::new(identity.node, &options.address, options.max_level);
        roster.update(&store.membership);
        let status = Status {
            node_id: NodeId(identity.node),
            cluster_id: identity.cluster,
            role: match store.membership.get_node(&identity.node) {
                Some(_) => Role::Follower,
                None => Role::Joining,
            },
            term: 0,
            level: FIRST_LEVEL,
            leader: None,
            members: roster.members(),
            storage_error: None,
        };
        let proposals = Arc::new(Proposals::new());
        let binding = Binding {
            machine,
            proposals: proposals.clone(),
        };
        let node = Arc::new(Node {
            id: identity.node,
            options,
            connect,
            directory: store.directory,
            replica: Arc::new(Replica::new(Box::new(binding), store.snapshots)),
            proposals: proposals.clone(),
            roster,
            reads: Default::default(),
            status: watch::Sender::new(status),
            running: Default::default(),
            changing: Default::default(),
            hand_over_failed: Default::default(),
            is_retiring: Default::default(),
            is_stranded: Default::default(),
            follows_stranded: Default::default(),
            stopping: CancellationToken::new(),
        });
        let (runtime, stopped) =
            supervisor::spawn(node.clone(), store.log).map_err(DirectoryError::at(path))?;
        let raft = Self {
            _stop_on_drop: Arc::new(node.stopping.clone().drop_guard()),
            node,
            runtime,
            stopped,
        };
        Ok((raft, Proposer(proposals)))
    }

    /// The feature level that this node has applied. Every later proposal applies at it or above.
    pub fn level(&self) -> u32 {
        self.node.level()
    }

    /// Succeeds if the cluster is at `level`, or is about to be. The error names the nodes that
    /// hold it back.
    pub async fn require_level(&self, level: u32) -> Result<(), Error> {
        level::require(&self.node, level).await
    }

    /// Resolves once this node has applied every write that any node had applied before the call.
    pub async fn read_barrier(&self) -> Result<(), Error> {
        reads::barrier(&self.node).await
    }

    /// Resolves once the machine has what this node's disk held at the start. It needs no quorum.
    pub async fn loaded(&self) -> Result<(), Error> {
        reads::loaded(&self.node).await
    }

    pub fn status(&self) -> watch::Receiver<Status> {
        self.node.status.subscribe()
    }

    pub fn progress(&self) -> Progress {
        self.node.progress()
    }

    /// The service for the peer port. Serve it on [`Self::runtime`], where no client can starve it.
    pub fn service(&self) -> tonic::service::Routes {
        net::service(self.node.clone())
    }

    pub fn runtime(&self) -> &runtime::Handle {
        &self.runtime
    }

    /// The members, each with its report if it answered.
    pub async fn survey(&self) -> Result<Vec<(Member, Option<Report>)>, Error> {
        let survey = self.runtime.spawn(membership::survey(self.node.clone()));
        survey.await.map_err(|_| Error::Stopped)
    }

    /// Removes the member that has this id or address.
    pub async fn remove(&self, name: &str) -> Result<Member, RemoveError> {
        let removal = self
            .runtime
            .spawn(membership::remove(self.node.clone(), name.to_owned()));
        removal.await.map_err(|_| Error::Stopped)?
    }

    /// A nameless file for [`crate::restore`], with every write acknowledged before the call.
    pub async fn backup(&self) -> Result<File, Error> {
        self.read_barrier().await?;
        let replica = self.node.replica.clone();
        let file = blocking(move || replica.write_snapshot()?.into_file()).await;
        file.map_err(|error| Error::Storage(error.to_string()))
    }

    /// If this node leads, passes that on, so that the others need not wait to miss it.
    /// It stands in no election afterwards.
    pub async fn step_aside(&self) {
        if let Ok(core) = self.node.core() {
            core.runtime_config().elect(false);
            self.node.is_retiring.store(true, Relaxed);
            membership::hand_over(&self.node, &core).await;
        }
    }

    /// Closes the log, unlocks the directory and ends Raft's thread.
    pub async fn stop(&self) {
        self.node.stopping.cancel();
        self.stopped.cancelled().await;
    }
}
