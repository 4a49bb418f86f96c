//! The application's handle to its Raft node.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use belfry_blocks::{Block, BlockStats};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use tokio::runtime;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::clock::Clock;
use crate::error::{DirectoryError, Error, RemoveError};
use crate::files::blocking;
use crate::log::Log;
use crate::machine::{FIRST_LEVEL, StateMachine};
use crate::member_table::MemberTable;
use crate::node::Node;
use crate::offline::Backup;
use crate::options::{Connect, Options};
use crate::proposals::{Proposals, Proposer};
use crate::status::{Member, NodeId, Progress, Report, Role, Status};
use crate::store::{Binding, Replica, Store};
use crate::{backup, blocks, membership, reads, service, supervisor};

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
    /// Call it on the runtime that will read and propose.
    pub fn start<M: StateMachine>(
        options: Options,
        connect: Connect,
        machine: M,
    ) -> Result<(Self, Proposer<M::Local>), DirectoryError> {
        let path = options.data_dir.clone();
        let store = match Store::check(&path) {
            Err(damage @ DirectoryError::Damaged { .. })
                if options.other_seeds().next().is_some() =>
            {
                Store::damaged(&path, &damage)?
            }
            store => store?,
        };
        let identity = store.directory.identity();
        if identity.removed {
            return Err(DirectoryError::Removed(path));
        }
        let log = match store.scan {
            Ok(scan) => {
                let log = match Log::open(scan, options.log_file_bytes()) {
                    // That must not keep pub/sub from starting.
                    Err(error) if is_full(&error) && !store.directory.is_new() => Err(error),
                    log => Ok(log.map_err(DirectoryError::at(store.directory.log_path()))?),
                };
                store
                    .directory
                    .accept()
                    .map_err(DirectoryError::at(&path))?;
                log
            }
            Err(damage) => Err(damage),
        };
        let members = MemberTable::new(identity.node, &options.address, options.max_level);
        members.update(&store.membership);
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
            members: members.list(),
            storage_error: log.as_ref().err().map(ToString::to_string),
            other_cluster: Vec::new(),
            restore_pending: identity.restore_pending,
            is_misplaced: false,
        };
        let proposals = Arc::new(Proposals::new());
        let binding = Binding {
            machine,
            proposals: proposals.clone(),
        };
        let node = Arc::new(Node {
            id: identity.node,
            clock: Clock::new(options.clock),
            options,
            connect,
            callers: runtime::Handle::current(),
            directory: store.directory,
            replica: Arc::new(Replica::new(Box::new(binding), store.snapshots)),
            proposals: proposals.clone(),
            members,
            disk: Default::default(),
            reads: Default::default(),
            status: watch::Sender::new(status),
            running: Default::default(),
            changing: Default::default(),
            hand_over_failed: Default::default(),
            is_stepping_down: Default::default(),
            has_lost_quorum: Default::default(),
            leader_lost_quorum: Default::default(),
            leaderless_since: Some(Instant::now()).into(),
            reaches_majority: Default::default(),
            search_wanted: Default::default(),
            snapshot_wanted: Default::default(),
            called_from: Default::default(),
            stopping: CancellationToken::new(),
        });
        let (runtime, stopped) =
            supervisor::spawn(node.clone(), log).map_err(DirectoryError::at(path))?;
        let (relayed, ended) = (proposals.clone(), stopped.clone());
        tokio::spawn(async move {
            ended.run_until_cancelled(relayed.relay()).await;
            relayed.deliver();
        });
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
        membership::require_level(&self.node, level).await
    }

    /// Resolves once this node has applied every write that any node had applied before the call.
    pub async fn read_barrier(&self) -> Result<(), Error> {
        reads::barrier(&self.node).await
    }

    /// Resolves once the machine has what this node's disk held at the start. It needs no quorum.
    pub async fn loaded(&self) -> Result<(), Error> {
        reads::loaded(&self.node).await
    }

    /// Says which other nodes are up, by their ids. While there is no leader, requests wait longer
    /// if those could elect one.
    pub fn set_live_peers(&self, live: &[u64]) {
        let status = self.node.status.borrow();
        let voters = status.members.iter().filter(|member| member.voter);
        let is_up = |voter: &&Member| voter.id == status.node_id || live.contains(&voter.id.0);
        let is_majority = voters.clone().filter(is_up).count() * 2 > voters.count();
        (self.node.reaches_majority).store(is_majority && !status.restore_pending, Relaxed);
    }

    pub fn status(&self) -> watch::Receiver<Status> {
        self.node.status.subscribe()
    }

    /// Unix time in milliseconds. On the leader it is the time that it would put in the log.
    pub fn now_ms(&self) -> u64 {
        self.node.clock.now()
    }

    pub fn progress(&self) -> Progress {
        self.node.progress()
    }

    /// The service for the peer port. Serve it on [`Self::runtime`], where no client can starve it.
    pub fn service(&self) -> tonic::service::Routes {
        service::service(self.node.clone())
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

    /// Whether a rollout may go on to the next node, as far as Raft goes: this one has caught up,
    /// and votes if it is ever going to.
    pub async fn is_caught_up(&self) -> bool {
        membership::has_its_place(&self.node) && self.read_barrier().await.is_ok()
    }

    /// Whether this node, or any peer that answers, is in touch with a leader.
    pub async fn is_leader_known(&self) -> bool {
        let node = self.node.clone();
        let is_known = async move {
            node.status.borrow().leader.is_some() || membership::peers_have_leader(&node).await
        };
        self.runtime.spawn(is_known).await.unwrap_or(false)
    }

    /// The bytes of a file for [`crate::restore`], with every write acknowledged before the call. With
    /// `allow_stale` and no quorum it has what this node has, and records that.
    pub async fn backup(
        &self,
        allow_stale: bool,
    ) -> Result<(BoxStream<'static, io::Result<Bytes>>, Backup), Error> {
        let has_data = || self.node.reads.loaded.initialized() && self.progress().applied_index > 0;
        let possibly_stale = match self.read_barrier().await {
            Ok(()) => false,
            Err(_) if allow_stale && has_data() => true,
            Err(error) => return Err(error),
        };
        let replica = self.node.replica.clone();
        let snapshot = blocking(move || replica.write_snapshot(possibly_stale)).await;
        let chunks = snapshot.and_then(|snapshot| backup::chunks(self.node.clone(), snapshot));
        let chunks = chunks.map_err(|error| Error::Storage(error.to_string()))?;
        Ok((chunks, Backup { possibly_stale }))
    }

    /// A block's bytes, from a peer if this node's copy is damaged. It blocks the thread.
    pub fn read_block(&self, block: &Block) -> io::Result<Bytes> {
        let read = self.node.replica.snapshots.blocks.read(block.id());
        read.or_else(|damage| {
            let repair = blocks::repair(self.node.clone(), block.id(), damage);
            self.runtime.block_on(self.runtime.spawn(repair))?
        })
    }

    pub fn block_stats(&self) -> BlockStats {
        self.node.replica.snapshots.blocks.stats()
    }

    /// Whether any member has less of its disk free than its `min_free_disk`.
    pub fn is_disk_low(&self) -> bool {
        self.node.disk.is_low_anywhere.load(Relaxed)
    }

    /// If this node leads, passes that on, so that the others need not wait to miss it.
    /// It stands in no election afterwards.
    pub async fn step_aside(&self) {
        if let Ok(core) = self.node.core() {
            core.runtime_config().elect(false);
            self.node.is_stepping_down.store(true, Relaxed);
            membership::hand_over(&self.node, &core).await;
        }
    }

    /// Closes the log, unlocks the directory and ends Raft's thread.
    pub async fn stop(&self) {
        self.node.stopping.cancel();
        self.stopped.cancelled().await;
    }
}

fn is_full(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}
