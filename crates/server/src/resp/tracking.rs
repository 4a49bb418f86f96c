//! Which of a connection's reads its client may cache.

use belfry_keyspace::{Args, Blob, flags};
use belfry_store::{Tracker, TrackerId};

use super::commands::blocking::would_wait;
use super::session::Session;
use super::table::Command;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// Every read.
    Default,
    OptIn,
    OptOut,
    /// Every key under some prefixes, read or not.
    Broadcast,
}

impl Mode {
    /// The argument of `CLIENT CACHING` that makes an exception to it.
    pub(super) fn exception(self) -> Option<&'static str> {
        match self {
            Self::OptIn => Some("yes"),
            Self::OptOut => Some("no"),
            Self::Default | Self::Broadcast => None,
        }
    }
}

pub(super) struct Tracking {
    pub tracker: Tracker,
    pub mode: Mode,
    /// The id of the connection that takes the invalidations.
    pub redirect: Option<u64>,
    pub ignores_own_writes: bool,
    /// `CLIENT CACHING` has made an exception for the next command or transaction.
    pub has_exception: bool,
    /// The keys that the open transaction will read.
    queued: Vec<Blob>,
    /// Those that the plan will.
    planned: Vec<Blob>,
    /// Those of a read that waits. Their invalidations cannot be held for so long, so its reply
    /// counts as out of date at once.
    awaited: Vec<Blob>,
    is_reading: bool,
}

impl Tracking {
    pub(super) fn new(tracker: Tracker, mode: Mode) -> Self {
        Self {
            tracker,
            mode,
            redirect: None,
            ignores_own_writes: false,
            has_exception: false,
            queued: Vec::new(),
            planned: Vec::new(),
            awaited: Vec::new(),
            is_reading: false,
        }
    }

    /// Takes note of a command that has joined the plan or the open transaction. `CLIENT CACHING`
    /// acts here, so that it does not end a batch.
    pub(super) fn note(&mut self, command: &Command, arguments: Args<'_>, is_queued: bool) {
        let is_cached = (self.mode == Mode::OptIn) == self.has_exception;
        if is_cached && command.has(flags::READS) {
            let waits = !is_queued && command.has(flags::BLOCKS) && would_wait(arguments);
            let keys = match waits {
                true => &mut self.awaited,
                false => &mut self.queued,
            };
            keys.extend(command.keys(arguments).map(Blob::from));
        }
        if command.name == "client|caching" {
            let is_given = |word: &str| arguments[2].eq_ignore_ascii_case(word.as_bytes());
            self.has_exception |= self.mode.exception().is_some_and(is_given);
        } else if !is_queued && !command.name.starts_with("client|") {
            self.has_exception = false;
        }
        if !is_queued {
            self.planned.append(&mut self.queued);
        }
    }

    /// A refused command uses up an exception too.
    pub(super) fn note_refusal(&mut self, is_queued: bool) {
        self.has_exception &= is_queued;
    }

    pub(super) fn begin_reads(&mut self) {
        if !self.planned.is_empty() {
            self.tracker.begin_reads(&std::mem::take(&mut self.planned));
            self.is_reading = true;
        }
    }

    /// The tracker that is not to be told of this connection's writes.
    pub(super) fn spared(&self) -> Option<TrackerId> {
        self.ignores_own_writes.then(|| self.tracker.id())
    }
}

impl Session {
    /// The same as [`Self::end_tracked_reads`], once the whole plan has run.
    pub(super) async fn end_tracked_plan(&mut self) {
        if let Some(tracking) = &mut self.tracking
            && !tracking.awaited.is_empty()
        {
            let keys = std::mem::take(&mut tracking.awaited);
            tracking.tracker.begin_outdated_reads(&keys);
            tracking.is_reading = true;
        }
        self.end_tracked_reads().await;
    }

    /// Sends the replies so far, and then the invalidations that were held back for them.
    pub(super) async fn end_tracked_reads(&mut self) {
        if (self.tracking.as_ref()).is_some_and(|tracking| tracking.is_reading) {
            self.flush();
            self.output.released(self.subscriber.outbox()).await;
            if let Some(tracking) = &mut self.tracking {
                tracking.is_reading = false;
                tracking.tracker.end_reads();
            }
        }
    }
}
