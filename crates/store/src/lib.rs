//! The replicated keyspace, for every front-end.
//!
//! A write travels through Raft as a `request`, and every node's `machine` applies it to its
//! `store` and tells its own subscribers and watchers. A read waits until this node has caught up
//! with the leader, and then looks at a view of the store without holding a lock.

mod events;
mod expiry;
mod history;
mod machine;
mod request;
mod store;

use std::sync::Arc;

use belfry_broker::run_long;
use belfry_config::{Settings, User};
use belfry_keyspace::{Answer, Call, Limits, NotifyFlags, View, Watched};
use belfry_raft::{Error, Proposer, Raft, unix_time_ms};
use belfry_resp::{Protocol, Replies};
use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;

pub use history::{Scope, TooOld, Unread, Watcher};
pub use request::{Done, Verdict};
use request::{Request, Step, Steps};
pub use store::Store;

/// Listing this many keys takes milliseconds.
const MANY_KEYS: usize = 50_000;

pub struct Keys {
    pub store: Arc<Store>,
    raft: Raft,
    proposer: Proposer<Option<Box<Done>>>,
    pub limits: Limits,
    /// Offered as the cluster's hash seed.
    seed: u64,
    /// This node's `notify-keyspace-events`, until the cluster has been told of it.
    untold_flags: Mutex<Option<NotifyFlags>>,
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

/// Key commands of one client, which take effect in order.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub user: &'a Arc<User>,
    pub protocol: Protocol,
    pub db: u8,
    /// RESP arrays, end to end. The user may run them all.
    pub commands: &'a [u8],
    /// They go through the log; otherwise none of them writes or publishes.
    pub logged: bool,
    pub reads: Reads,
    /// A transaction runs whole, and only if these keys are unchanged. Other jobs may stop early.
    pub transaction: Option<&'a [Watched]>,
}

impl Keys {
    pub fn new(
        settings: &Settings,
        store: Arc<Store>,
        raft: Raft,
        proposer: Proposer<Option<Box<Done>>>,
    ) -> Self {
        let narrow = |bytes: usize| u32::try_from(bytes).unwrap_or(u32::MAX);
        Self {
            store,
            raft,
            proposer,
            limits: Limits {
                keyspace_bytes: settings.max_keyspace as u64,
                value_bytes: narrow(settings.max_payload),
                name_bytes: narrow(settings.max_name),
            },
            seed: random_seed(),
            untold_flags: Mutex::new(settings.notify_keyspace_events),
        }
    }

    /// A command's circumstances, by this node's clock.
    pub fn call(&self, db: u8) -> Call {
        let (now, limits) = (unix_time_ms(), self.limits);
        Call { db, now, limits }
    }

    /// The keyspace, with every write that was answered before this call unless `reads` says less.
    pub async fn view(&self, reads: Reads) -> Result<View, Error> {
        match reads {
            Reads::Linearizable => self.catch_up().await?,
            Reads::Local => self.raft.loaded().await?,
            Reads::CaughtUp => {}
        }
        Ok(self.store.keyspace().view())
    }

    async fn catch_up(&self) -> Result<(), Error> {
        let is_untold = self.untold_flags.lock().is_some();
        match is_untold {
            true => self.tick().await.map_err(of_a_read),
            false => self.raft.read_barrier().await,
        }
    }

    /// Runs a job, or its first commands: at least one, if it has any.
    pub async fn run(&self, job: Job<'_>) -> Result<Box<Done>, Error> {
        let done = || {
            Done::new(
                Arc::clone(job.user),
                Answer::new(Replies::new(job.protocol)),
            )
        };
        if !job.logged {
            let mut done = done();
            if self.read(&self.view(job.reads).await?, job, &mut done) {
                return Ok(done);
            }
        }
        let mut request = self.request();
        request.db = job.db.into();
        request.is_transaction = job.transaction.is_some();
        request.watched = job
            .transaction
            .unwrap_or_default()
            .iter()
            .map(Into::into)
            .collect();
        let local = self.propose(request, job.commands, Some(done())).await;
        let local = local.map_err(|error| if job.logged { error } else { of_a_read(error) })?;
        local.ok_or(Error::OutcomeUnknown)
    }

    /// Answers from `view`. Returns false if the job has to go through the log after all.
    fn read(&self, view: &View, job: Job<'_>, done: &mut Done) -> bool {
        let mut call = self.call(job.db);
        let visible = |key: &[u8]| job.user.may_read(key);
        let mut steps = Steps::new(job.commands, job.transaction.is_some());
        done.revision = view.revision();
        while let Some((step, args)) = steps.next(&mut call, &done.answer) {
            let Step::Key(command) = step else { continue };
            let is_long = command.lists_keys() && view.entries(call.db).len() > MANY_KEYS;
            let read = || view.read(call, command, args, &visible, &mut done.answer);
            if !run_long(is_long, read) && job.reads != Reads::Local {
                return false;
            }
            done.finish_step(&steps);
        }
        true
    }

    /// Without a quorum, the last that this node heard of.
    pub async fn notify_flags(&self) -> NotifyFlags {
        let _ = self.catch_up().await;
        self.store.keyspace().notify_flags()
    }

    pub async fn set_notify_flags(&self, flags: NotifyFlags) -> Result<(), Error> {
        let mut request = self.request();
        request.set_flags = Some(flags.0);
        self.propose(request, &[], None).await.map(drop)
    }

    /// Puts nothing but the leader's time in the log.
    async fn tick(&self) -> Result<(), Error> {
        self.propose(self.request(), &[], None).await.map(drop)
    }

    fn request(&self) -> Request {
        Request {
            keyspace_bytes: self.limits.keyspace_bytes,
            value_bytes: self.limits.value_bytes,
            name_bytes: self.limits.name_bytes,
            seed: self.seed,
            configured_flags: self.untold_flags.lock().map(|flags| flags.0),
            ..Request::default()
        }
    }

    async fn propose(
        &self,
        request: Request,
        commands: &[u8],
        local: Option<Box<Done>>,
    ) -> Result<Option<Box<Done>>, Error> {
        let mut data = Vec::with_capacity(request.encoded_len() + commands.len() + 8);
        request.encode_with(commands, &mut data);
        let local = self.proposer.propose(data.into(), local).await?;
        if request.configured_flags.is_some() {
            *self.untold_flags.lock() = None;
        }
        Ok(local)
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
