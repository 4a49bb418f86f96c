//! Reading and writing the keyspace, from any node.

use std::sync::Arc;

use belfry_broker::run_long;
use belfry_keyspace::{Block, Call, Error as KeyError, Limits, NotifyFlags, View};
use belfry_raft::{Error, Pending, Proposer, Raft};
use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::Semaphore;

use crate::batch::{Batch, Client, Outcome};
use crate::read::read_batch;
use crate::request::Request;
use crate::scripts::{ScriptLimits, Terms, VmPool};
use crate::store::Store;
use crate::turns::QueueId;

/// How many replies are read from blocks at once. Each takes a thread and a file descriptor.
const BLOCK_READERS: usize = 8;

pub struct Keys {
    pub store: Arc<Store>,
    pub(crate) raft: Raft,
    proposer: Proposer<Box<Outcome>>,
    pub limits: Limits,
    pub(crate) script_limits: ScriptLimits,
    pub(crate) vms: VmPool,
    block_readers: Arc<Semaphore>,
    /// Offered as the cluster's hash seed. It also tells this node's requests from the others'.
    pub(crate) seed: u64,
    /// This node's `notify-keyspace-events`, until the cluster has been told of it.
    pub(crate) untold_flags: Mutex<Option<NotifyFlags>>,
}

/// How fresh a connection's reads must be.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Reads {
    #[default]
    Linearizable,
    /// Linearizable, and this node has already caught up since they were sent.
    CaughtUp,
    /// Whatever this node has.
    Local,
}

impl Keys {
    /// `flags` are those of this node's settings.
    pub fn new(
        limits: Limits,
        script_limits: ScriptLimits,
        flags: Option<NotifyFlags>,
        store: Arc<Store>,
        raft: Raft,
        proposer: Proposer<Box<Outcome>>,
    ) -> Self {
        Self {
            store,
            raft,
            proposer,
            limits,
            script_limits,
            vms: VmPool::default(),
            block_readers: Arc::new(Semaphore::new(BLOCK_READERS)),
            seed: random_seed(),
            untold_flags: Mutex::new(flags),
        }
    }

    /// A command's circumstances, by this node's clock.
    pub fn call(&self, db: u8) -> Call {
        let (now, limits) = (self.raft.now_ms(), self.limits);
        let level = self.raft.level();
        Call {
            db,
            now,
            limits,
            level,
        }
    }

    /// The keyspace, with every write that was answered before this call unless `reads` says less.
    pub async fn view(&self, reads: Reads) -> Result<View, Error> {
        self.wait_until_fresh(reads).await?;
        self.store.unlocked().await;
        let view = self.store.keyspace().view();
        Ok(view.with_long_reads(|read| run_long(true, read)))
    }

    pub(crate) async fn wait_until_fresh(&self, reads: Reads) -> Result<(), Error> {
        match reads {
            Reads::Linearizable => self.catch_up().await,
            Reads::Local => self.raft.loaded().await,
            Reads::CaughtUp => Ok(()),
        }
    }

    async fn catch_up(&self) -> Result<(), Error> {
        let is_untold = self.untold_flags.lock().is_some();
        match is_untold {
            true => self.tick().await.map_err(of_a_read),
            false => self.raft.read_barrier().await,
        }
    }

    /// Answers a batch that does not write, or its first commands. `None` means that it has to go
    /// through the log after all.
    pub async fn read(
        &self,
        batch: &Batch<'_>,
        client: Client<'_>,
        reads: Reads,
    ) -> Result<Option<Box<Outcome>>, Error> {
        let view = self.view(reads).await?;
        let mut outcome = Outcome::new(client);
        let is_settled = read_batch(self, &view, batch, self.call(batch.db), &mut outcome);
        drop(view);
        Ok(match is_settled || reads == Reads::Local {
            true => Some(self.resolve(outcome).await),
            false => None,
        })
    }

    /// Fills in the entries that are in sealed blocks, on a thread that may wait for the disk.
    pub async fn resolve(&self, mut outcome: Box<Outcome>) -> Box<Outcome> {
        if outcome.answer.is_resolved() {
            return outcome;
        }
        let permit = Arc::clone(&self.block_readers).acquire_owned().await;
        let raft = self.raft.clone();
        let resolved = tokio::task::spawn_blocking(move || {
            let unreadable = |error: std::io::Error| KeyError::Unreadable(error.to_string());
            let read = |block: &Block| raft.read_block(block).map_err(unreadable);
            outcome.answer.resolve(&mut outcome.places, read);
            drop(permit);
            outcome
        });
        match resolved.await.map_err(|error| error.try_into_panic()) {
            Ok(outcome) => outcome,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down.
            Err(Err(_)) => std::future::pending().await,
        }
    }

    /// Queues a batch for the log. Every node passes `publish_token` on with the batch's publishes.
    /// An outcome that may hold a stream's entries must be [resolved](Self::resolve).
    pub fn propose(
        &self,
        batch: &Batch<'_>,
        client: Client<'_>,
        publish_token: Bytes,
    ) -> Pending<Box<Outcome>> {
        let watched = client.watched.iter().filter(|_| batch.has_transaction);
        let request = Request {
            watched: watched.map(Into::into).collect(),
            publish_token,
            script_terms: (batch.script_user.as_ref())
                .map(|user| Terms::new(self.script_limits, user)),
            ..self.with_settings(Request::of(batch))
        };
        self.submit(&request, batch, client)
    }

    /// The same, for a blocking command, which if it takes something waits in `queue`.
    pub(crate) fn propose_attempt(
        &self,
        batch: &Batch<'_>,
        client: Client<'_>,
        queue: Option<QueueId>,
    ) -> Pending<Box<Outcome>> {
        let request = Request {
            queue: queue.map_or(0, QueueId::get),
            ..self.with_settings(Request::of(batch))
        };
        self.submit(&request, batch, client)
    }

    /// The same, for a write that restores what was there, and so cannot be refused for its size.
    pub(crate) fn propose_unlimited(&self, batch: &Batch<'_>) -> Pending<Box<Outcome>> {
        let request = Request {
            keyspace_bytes: u64::MAX,
            value_bytes: u32::MAX,
            name_bytes: u32::MAX,
            ..self.with_settings(Request::of(batch))
        };
        self.submit(&request, batch, Client::default())
    }

    fn submit(
        &self,
        request: &Request,
        batch: &Batch<'_>,
        client: Client<'_>,
    ) -> Pending<Box<Outcome>> {
        let mut data = Vec::with_capacity(request.encoded_len() + batch.remaining().len() + 8);
        request.encode_with(batch.remaining(), &mut data);
        self.proposer.propose(data.into(), Outcome::new(client))
    }

    /// Without a quorum, the last that this node heard of.
    pub async fn notify_flags(&self) -> NotifyFlags {
        let _ = self.catch_up().await;
        self.store.unlocked().await;
        self.store.keyspace().notify_flags()
    }

    pub async fn set_notify_flags(&self, flags: NotifyFlags) -> Result<(), Error> {
        let mut request = self.with_settings(Request::default());
        request.set_flags = Some(flags.0);
        self.log(request).await
    }

    /// Puts nothing but the leader's time in the log.
    pub(crate) async fn tick(&self) -> Result<(), Error> {
        self.log(self.with_settings(Request::default())).await
    }

    fn with_settings(&self, request: Request) -> Request {
        Request {
            keyspace_bytes: self.limits.keyspace_bytes,
            value_bytes: self.limits.value_bytes,
            name_bytes: self.limits.name_bytes,
            disk_low: self.raft.is_disk_low(),
            seed: self.seed,
            configured_flags: self.untold_flags.lock().map(|flags| flags.0),
            ..request
        }
    }

    /// Logs a request that has no commands.
    async fn log(&self, request: Request) -> Result<(), Error> {
        let data = request.encode_to_vec().into();
        self.proposer.propose(data, Box::default()).await?;
        if request.configured_flags.is_some() {
            *self.untold_flags.lock() = None;
        }
        Ok(())
    }
}

/// A read that went through the log has no outcome to be unsure of.
pub fn of_a_read(error: Error) -> Error {
    match error {
        Error::OutcomeUnknown => Error::NoQuorum,
        other => other,
    }
}

fn random_seed() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()) | 1
}

/// The first proposal of a restored or recovered cluster. It moves the revision past any that the
/// old cluster reached, so that no watcher resumes on a history that is not the one it followed.
pub fn new_history() -> Bytes {
    let request = Request {
        seed: random_seed(),
        starts_history: true,
        ..Request::default()
    };
    request.encode_to_vec().into()
}
