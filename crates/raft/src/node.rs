//! What the tasks of one node share.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use belfry_proto::peer::RaftEnvelope;
use parking_lot::{Mutex, RwLock};
use prost::Message;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tonic::metadata::MetadataValue;

use crate::clock::Clock;
use crate::disk_space::DiskSpace;
use crate::error::Error;
use crate::log::Log;
use crate::machine::FIRST_LEVEL;
use crate::member_table::MemberTable;
use crate::options::{Connect, Options};
use crate::proposals::ProposalQueue;
use crate::read_queue::ReadQueue;
use crate::status::{Progress, Role, Status};
use crate::store::{Core, Directory, Replica};

/// The metadata that carries a call's `RaftEnvelope`.
pub const ENVELOPE: &str = "belfry-raft-bin";

/// While a majority is up, a request may wait this many times as long as it does without one.
const MAJORITY_WAIT_FACTOR: u32 = 5;

/// openraft's core and the log under it. Both are replaced after a disk failure.
#[derive(Clone)]
pub struct Running {
    pub core: Core,
    pub log: Log,
}

pub struct Node {
    pub id: u64,
    pub options: Options,
    pub connect: Connect,
    pub clock: Clock,
    /// The runtime of those who read and propose.
    pub callers: tokio::runtime::Handle,
    pub directory: Arc<Directory>,
    pub disk: DiskSpace,
    pub replica: Arc<Replica>,
    pub proposals: Arc<dyn ProposalQueue>,
    pub members: MemberTable,
    pub reads: ReadQueue,
    pub status: watch::Sender<Status>,
    pub running: RwLock<Option<Running>>,
    /// Held by the leader through each change of membership.
    pub changing: tokio::sync::Mutex<()>,
    /// The successor that this leader chose is gone, or is stopping too.
    pub hand_over_failed: Notify,
    /// This node is about to stop, and must not be made leader.
    pub is_stepping_down: AtomicBool,
    /// This node was elected, and no longer hears from a majority.
    pub has_lost_quorum: AtomicBool,
    /// The leader that it last heard from said the same of itself.
    pub leader_lost_quorum: AtomicBool,
    /// Since when this node has had no leader to use, if it has none.
    pub leaderless_since: Mutex<Option<Instant>>,
    /// While there is no leader: whether enough voters are up to elect one.
    pub reaches_majority: AtomicBool,
    /// A node of another cluster has called from an address that should be of this one.
    pub search_wanted: Notify,
    /// The address of the last member of any cluster to call this node while it was in none.
    pub called_from: Mutex<Option<String>>,
    /// The snapshot on disk has turned out to be damaged.
    pub snapshot_wanted: Notify,
    pub stopping: CancellationToken,
}

impl Node {
    pub fn core(&self) -> tonic::Result<Core> {
        let core = self
            .running
            .read()
            .as_ref()
            .map(|running| running.core.clone());
        core.ok_or_else(|| tonic::Status::unavailable(self.unavailable().to_string()))
    }

    pub fn log(&self) -> Option<Log> {
        let running = self.running.read();
        running.as_ref().map(|running| running.log.clone())
    }

    pub fn cluster(&self) -> Option<u64> {
        self.status.borrow().cluster_id
    }

    pub fn level(&self) -> u32 {
        self.replica.level.load(Relaxed)
    }

    /// How long to wait for a leader, so that the error reaches the client within the setting.
    pub fn leader_wait(&self) -> Duration {
        self.options.leader_timeout.mul_f64(0.9)
    }

    /// How long a change of members may take.
    pub fn longest_wait(&self) -> Duration {
        self.leader_wait().mul_f64(2.5)
    }

    /// Requests made before this have waited long enough. They outlast a slow election or disk,
    /// since job queues exit or drop a job on an error that a standalone Redis never gives. Once a
    /// leader is overdue they fail soon, so that a client's commands do not each add a whole wait.
    pub fn expired_before(&self) -> Option<Instant> {
        let with_majority = self.leader_wait() * MAJORITY_WAIT_FACTOR;
        let wait = match *self.leaderless_since.lock() {
            None => with_majority,
            Some(since)
                if since.elapsed() < with_majority && self.reaches_majority.load(Relaxed) =>
            {
                with_majority
            }
            // By default within the 3 s after which some clients send a write again.
            Some(since) if since.elapsed() < self.leader_wait() => self.leader_wait(),
            Some(_) => self.leader_wait() / 8,
        };
        Instant::now().checked_sub(wait)
    }

    pub fn set_has_leader(&self, has_leader: bool) {
        let mut since = self.leaderless_since.lock();
        *since = (!has_leader).then(|| since.unwrap_or_else(Instant::now));
    }

    /// Waits until this node is a member in touch with a leader, and gives its id and term.
    pub async fn leader(&self) -> (u64, u64) {
        let usable = |status: &Status| Some((status.usable_leader()?.0, status.term));
        if let Some(leader) = usable(&self.status.borrow()) {
            return leader;
        }
        let mut status = self.status.subscribe();
        loop {
            if let Some(leader) = usable(&status.borrow_and_update()) {
                return leader;
            }
            let _ = status.changed().await;
        }
    }

    /// What keeps this node from serving, that no wait will cure.
    pub fn failure(&self) -> Option<Error> {
        let status = self.status.borrow();
        if status.role == Role::Removed {
            Some(Error::Removed)
        } else if self.stopping.is_cancelled() {
            Some(Error::Stopped)
        } else {
            status.storage_error.clone().map(Error::Storage)
        }
    }

    /// Why a request found no leader in time.
    pub fn unavailable(&self) -> Error {
        if let Some(failure) = self.failure() {
            return failure;
        }
        let is_loading = self.running.read().is_none();
        let status = self.status.borrow();
        if is_loading || (status.role == Role::Joining && status.leader.is_some()) {
            Error::CatchingUp
        } else if status.restore_pending {
            Error::RestorePending
        } else {
            Error::NoQuorum
        }
    }

    pub fn progress(&self) -> Progress {
        let snapshots = &self.replica.snapshots;
        let log = self.log();
        let last = log.as_ref().and_then(|log| log.state().last);
        Progress {
            last_index: last.map_or(0, |id| id.index),
            applied_index: *self.replica.applied.borrow(),
            snapshot_index: snapshots.last_index(),
            log_bytes: log.map_or(0, |log| log.bytes()),
            snapshot_bytes: snapshots.bytes(),
        }
    }

    /// Binds this node to a cluster for the life of its data directory.
    pub fn enter(&self, cluster: u64) -> io::Result<()> {
        self.directory
            .update(|identity| identity.cluster = Some(cluster))?;
        self.status
            .send_modify(|status| status.cluster_id = Some(cluster));
        Ok(())
    }

    /// Takes note that this node's removal is committed.
    pub fn leave(&self) {
        if let Err(error) = self.directory.update(|identity| identity.removed = true) {
            tracing::warn!(%error, "cannot record this node's removal in its data directory");
        }
        self.status.send_modify(|status| {
            status.role = Role::Removed;
            status.leader = None;
        });
    }

    /// Wraps `message` for another node.
    pub fn request<T>(&self, recipient: Option<u64>, message: T) -> tonic::Request<T> {
        let required_level = self.directory.identity().format;
        let envelope = RaftEnvelope {
            cluster: self.cluster(),
            sender: self.id,
            sender_address: self.options.address.clone(),
            recipient: recipient.filter(|_| required_level == FIRST_LEVEL),
            leveled_recipient: recipient.filter(|_| required_level > FIRST_LEVEL),
            max_level: self.options.max_level,
            required_level,
            time_ms: self.clock.now(),
            disk_low: self.disk.is_low_here.load(Relaxed),
            last_index: self.progress().last_index,
        };
        let mut request = tonic::Request::new(message);
        let envelope = MetadataValue::from_bytes(&envelope.encode_to_vec());
        request.metadata_mut().insert_bin(ENVELOPE, envelope);
        request
    }
}
