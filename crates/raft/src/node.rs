//! What the tasks of one node share.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use belfry_proto::peer::RaftEnvelope;
use parking_lot::RwLock;
use prost::Message;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use tonic::metadata::MetadataValue;

use crate::error::Error;
use crate::handle::{Connect, Options};
use crate::machine::FIRST_LEVEL;
use crate::membership::Roster;
use crate::net::ENVELOPE;
use crate::proposals::ProposalQueue;
use crate::reads::Reads;
use crate::status::{Progress, Role, Status};
use crate::store::{Directory, Log, Replica};
use crate::types::{Core, unix_time_ms};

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
    pub directory: Arc<Directory>,
    pub replica: Arc<Replica>,
    pub proposals: Arc<dyn ProposalQueue>,
    pub roster: Roster,
    pub reads: Reads,
    pub status: watch::Sender<Status>,
    pub running: RwLock<Option<Running>>,
    /// Held by the leader through each change of membership.
    pub changing: tokio::sync::Mutex<()>,
    /// The successor that this leader chose is gone, or is stopping too.
    pub hand_over_failed: Notify,
    /// This node is about to stop, and must not be made leader.
    pub is_retiring: AtomicBool,
    /// This node was elected, and no longer hears from a majority.
    pub is_stranded: AtomicBool,
    /// The leader that it last heard from said the same of itself.
    pub follows_stranded: AtomicBool,
    pub stopping: CancellationToken,
}

impl Node {
    pub fn core(&self) -> tonic::Result<Core> {
        let core = self
            .running
            .read()
            .as_ref()
            .map(|running| running.core.clone());
        core.ok_or_else(|| crate::net::unavailable(self.unavailable()))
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

    /// How long to wait for a quorum, so that the error reaches the client within the setting.
    pub fn patience(&self) -> Duration {
        self.options.leader_timeout.mul_f64(0.95)
    }

    /// Waits until this node is a member in touch with a leader, and gives its id and term.
    pub async fn leader(&self) -> (u64, u64) {
        let mut status = self.status.subscribe();
        loop {
            if let Status {
                leader: Some(leader),
                term,
                role,
                ..
            } = *status.borrow_and_update()
                && role != Role::Joining
            {
                return (leader.0, term);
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
        let is_copying = matches!(
            *self.status.borrow(),
            Status {
                role: Role::Joining,
                leader: Some(_),
                ..
            }
        );
        let loading = is_copying || self.running.read().is_none();
        self.failure().unwrap_or(if loading {
            Error::CatchingUp
        } else {
            Error::NoQuorum
        })
    }

    pub fn progress(&self) -> Progress {
        let snapshots = &self.replica.snapshots;
        let log = self.log();
        let last = log.as_ref().and_then(|log| log.bounds().ok()?.last_log_id);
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
            time_ms: unix_time_ms(),
            last_index: self.progress().last_index,
        };
        let mut request = tonic::Request::new(message);
        let envelope = MetadataValue::from_bytes(&envelope.encode_to_vec());
        request.metadata_mut().insert_bin(ENVELOPE, envelope);
        request
    }
}
