//! The application's machine, with what decides which entries reach it and how.
//!
//! It outlives openraft's core, which is started again after a disk failure and then hands over
//! entries that have been applied already. All methods that take the lock may block.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Instant;

use tokio::sync::watch;

use super::ledger::Ledger;
use super::snapshot::{SnapshotFile, Snapshots};
use crate::machine::{Batch, Machine, Proposal};
use crate::proposals::Proposals;
use crate::types::{Command, Entry, LogId, Payload, weight};

struct State {
    machine: Box<dyn Machine>,
    ledger: Ledger,
    /// Why the machine stopped in the middle of an entry.
    fault: Option<String>,
}

/// When this process started, as the first leader that it met would put it.
struct Birth {
    time_ms: u64,
    /// The end of that leader's log. Later entries are new whatever a clock says.
    last_index: u64,
}

pub struct Replica {
    /// A panic while applying poisons it, and nothing more is applied to what it left.
    state: Mutex<State>,
    pub snapshots: Arc<Snapshots>,
    pub proposals: Proposals,
    /// The index of the last entry applied.
    pub applied: watch::Sender<u64>,
    /// The weight of the entries applied since the last snapshot was begun.
    pub backlog: AtomicU64,
    /// A copy of the ledger's, to be read without waiting for an apply.
    removed: parking_lot::Mutex<BTreeSet<u64>>,
    started: Instant,
    last_at_start: OnceLock<Option<LogId>>,
    birth: OnceLock<Birth>,
}

impl Replica {
    pub fn new(machine: Box<dyn Machine>, snapshots: Arc<Snapshots>) -> Self {
        let ledger = Ledger::default();
        Self {
            state: Mutex::new(State {
                machine,
                ledger,
                fault: None,
            }),
            snapshots,
            proposals: Proposals::new(),
            applied: watch::Sender::new(0),
            backlog: AtomicU64::new(0),
            removed: parking_lot::Mutex::default(),
            started: Instant::now(),
            last_at_start: OnceLock::new(),
            birth: OnceLock::new(),
        }
    }

    fn lock(&self) -> io::Result<MutexGuard<'_, State>> {
        let poisoned = |_| io::Error::other("applying the log failed; restart the node");
        let state = self.state.lock().map_err(poisoned)?;
        match &state.fault {
            Some(fault) => Err(io::Error::other(fault.clone())),
            None => Ok(state),
        }
    }

    pub fn was_removed(&self, node: u64) -> bool {
        self.removed.lock().contains(&node)
    }

    /// Takes note of where the log on disk ends. Only the first call counts.
    pub fn meet_log(&self, last: Option<LogId>) {
        self.last_at_start.get_or_init(|| last);
    }

    /// Takes note of a leader's clock and the end of its log. Only the first call counts.
    pub fn meet_leader(&self, time_ms: u64, last_index: u64) {
        self.birth.get_or_init(|| Birth {
            time_ms: time_ms.saturating_sub(self.started.elapsed().as_millis() as u64),
            last_index,
        });
    }

    /// Whether the entry is from before this process: found on disk, or missed while it was down.
    fn is_old(&self, log_id: LogId, time_ms: u64) -> bool {
        let on_disk = |last: LogId| log_id.index <= last.index && log_id <= last;
        let missed = |birth: &Birth| log_id.index <= birth.last_index && time_ms < birth.time_ms;
        self.last_at_start
            .get()
            .is_some_and(|last| last.is_some_and(on_disk))
            || self.birth.get().is_some_and(missed)
    }

    pub fn apply(&self, entries: Vec<Entry>) -> io::Result<()> {
        let mut state = self.lock()?;
        for Entry { log_id, payload } in entries {
            if state
                .ledger
                .meta
                .last_log_id
                .is_some_and(|last| log_id.index <= last.index)
            {
                continue;
            }
            self.backlog.fetch_add(weight(&payload), Relaxed);
            match payload {
                Payload::Blank => {}
                Payload::Normal(command) => self.apply_command(&mut state, log_id, command)?,
                Payload::Membership(membership) => {
                    state.ledger.change_membership(log_id, membership);
                    self.removed.lock().clone_from(&state.ledger.removed);
                }
            }
            state.ledger.meta.last_log_id = Some(log_id);
        }
        self.announce(&state.ledger);
        Ok(())
    }

    fn apply_command(&self, state: &mut State, log_id: LogId, command: Command) -> io::Result<()> {
        if !state.ledger.admit(log_id.index, &command) {
            return Ok(());
        }
        let (locals, answers) = self.proposals.claim(&command);
        let mut locals = locals.into_iter();
        let proposals = command.proposals.into_iter().map(|data| Proposal {
            data,
            local: locals.next(),
        });
        let mut proposals: Vec<_> = proposals.collect();
        let time_ms = state.ledger.time_ms;
        let applied = state.machine.apply(Batch {
            index: log_id.index,
            time_ms,
            replay: answers.is_empty() && self.is_old(log_id, time_ms),
            proposals: &mut proposals,
        });
        applied.inspect_err(|error| state.fault = Some(error.to_string()))?;
        for (proposal, answer) in proposals.into_iter().zip(answers) {
            let _ = answer.send(Ok(proposal.local.unwrap_or_else(|| Box::new(()))));
        }
        Ok(())
    }

    /// Jumps ahead to `snapshot`, unless the machine is past it.
    pub fn restore(&self, snapshot: &mut SnapshotFile, gap: bool) -> io::Result<()> {
        let mut state = self.lock()?;
        if snapshot.ledger.meta.last_log_id <= state.ledger.meta.last_log_id {
            return Ok(());
        }
        let index = snapshot.ledger.last_index();
        state.machine.restore(&mut snapshot.body()?, index, gap)?;
        state.ledger = snapshot.ledger.clone();
        self.backlog.store(0, Relaxed);
        self.removed.lock().clone_from(&state.ledger.removed);
        self.proposals
            .skipped(state.ledger.last_sequence(self.proposals.session));
        self.announce(&state.ledger);
        Ok(())
    }

    fn announce(&self, ledger: &Ledger) {
        self.applied.send_replace(ledger.last_index());
    }

    /// Writes the present state to a file, holding up applies only to freeze it.
    pub fn write_snapshot(&self) -> io::Result<SnapshotFile> {
        let (ledger, frozen) = {
            let mut state = self.lock()?;
            (state.ledger.clone(), state.machine.snapshot())
        };
        self.snapshots.write(&ledger, frozen)
    }
}
