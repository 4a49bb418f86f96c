//! The application's machine, with what decides which entries reach it and how.
//!
//! It outlives openraft's core, which is started again after a disk failure and then hands over
//! entries that have been applied already. All methods that take the lock may block.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Instant;

use tokio::sync::watch;

use super::applied::AppliedState;
use super::binding::Application;
use super::snapshot::{SnapshotFile, Snapshots};
use crate::machine::{FIRST_LEVEL, MAX_LEVEL};
use crate::types::{Command, Entry, LogId, Payload, weight};

struct State {
    machine: Box<dyn Application>,
    applied: AppliedState,
    /// Why the machine stopped in the middle of an entry.
    fault: Option<String>,
}

/// When this process started, as the first leader that it met would put it.
struct StartPoint {
    time_ms: u64,
    /// The end of that leader's log. Later entries are new whatever a clock says.
    last_index: u64,
}

pub struct Replica {
    /// A panic while applying poisons it, and nothing more is applied to what it left.
    state: Mutex<State>,
    pub snapshots: Arc<Snapshots>,
    /// The feature level as of the last entry applied.
    pub level: AtomicU32,
    /// The index of the last entry applied.
    pub applied: watch::Sender<u64>,
    /// The weight of the entries applied since the last snapshot was begun.
    pub backlog: AtomicU64,
    /// A copy of the applied state's, to be read without waiting for an apply.
    removed: parking_lot::Mutex<BTreeSet<u64>>,
    started: Instant,
    last_at_start: OnceLock<Option<LogId>>,
    start: OnceLock<StartPoint>,
}

impl Replica {
    pub fn new(machine: Box<dyn Application>, snapshots: Arc<Snapshots>) -> Self {
        let applied = AppliedState::default();
        Self {
            state: Mutex::new(State {
                machine,
                applied,
                fault: None,
            }),
            snapshots,
            level: AtomicU32::new(FIRST_LEVEL),
            applied: watch::Sender::new(0),
            backlog: AtomicU64::new(0),
            removed: parking_lot::Mutex::default(),
            started: Instant::now(),
            last_at_start: OnceLock::new(),
            start: OnceLock::new(),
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
    pub fn note_log_end(&self, last: Option<LogId>) {
        self.last_at_start.get_or_init(|| last);
    }

    /// Takes note of a leader's clock and the end of its log. Only the first call counts.
    pub fn note_leader(&self, time_ms: u64, last_index: u64) {
        self.start.get_or_init(|| StartPoint {
            time_ms: time_ms.saturating_sub(self.started.elapsed().as_millis() as u64),
            last_index,
        });
    }

    /// Whether the entry is from before this process: found on disk, or missed while it was down.
    fn is_old(&self, log_id: LogId, time_ms: u64) -> bool {
        let on_disk = |last: LogId| log_id.index <= last.index && log_id <= last;
        let missed =
            |start: &StartPoint| log_id.index <= start.last_index && time_ms < start.time_ms;
        self.last_at_start
            .get()
            .is_some_and(|last| last.is_some_and(on_disk))
            || self.start.get().is_some_and(missed)
    }

    pub fn apply(&self, entries: Vec<Entry>) -> io::Result<()> {
        let mut state = self.lock()?;
        for Entry { log_id, payload } in entries {
            if state
                .applied
                .meta
                .last_log_id
                .is_some_and(|last| log_id.index <= last.index)
            {
                continue;
            }
            // A failing disk stops the core here, between entries, from where it can start again.
            (self.snapshots.blocks.wait_for_room())
                .inspect_err(|_| self.announce(&state.applied))?;
            self.backlog.fetch_add(weight(&payload), Relaxed);
            match payload {
                Payload::Blank => {}
                Payload::Normal(command) => self.apply_command(&mut state, log_id, command)?,
                Payload::Membership(membership) => {
                    state.applied.change_membership(log_id, membership);
                    self.removed.lock().clone_from(&state.applied.removed);
                }
            }
            self.adopt_blocks(&mut state);
            state.applied.meta.last_log_id = Some(log_id);
        }
        self.announce(&state.applied);
        Ok(())
    }

    fn adopt_blocks(&self, state: &mut State) {
        for block in state.machine.take_blocks() {
            self.snapshots.blocks.adopt(&block);
        }
    }

    fn apply_command(&self, state: &mut State, log_id: LogId, command: Command) -> io::Result<()> {
        let State {
            machine,
            applied,
            fault,
        } = state;
        let outcome = if command.level > MAX_LEVEL {
            let level = command.level;
            Err(io::Error::other(format!(
                "the log raises the feature level to {level}; upgrade this node"
            )))
        } else if applied.admit(log_id.index, &command) {
            // Before any proposer has its answer, and acts on the level.
            self.level.store(applied.level, Relaxed);
            let is_old = self.is_old(log_id, applied.time_ms);
            machine.apply(command, log_id.index, applied, is_old)
        } else {
            Ok(())
        };
        outcome.inspect_err(|error| *fault = Some(error.to_string()))
    }

    /// Jumps ahead to `snapshot`, unless the machine is past it.
    pub fn restore(&self, snapshot: &mut SnapshotFile, gap: bool) -> io::Result<()> {
        let mut state = self.lock()?;
        if snapshot.applied.meta.last_log_id <= state.applied.meta.last_log_id {
            return Ok(());
        }
        let applied = snapshot.applied.clone();
        state
            .machine
            .restore(&mut snapshot.body()?, &applied, gap)?;
        self.adopt_blocks(&mut state);
        self.level.store(applied.level, Relaxed);
        state.applied = applied;
        self.backlog.store(0, Relaxed);
        self.removed.lock().clone_from(&state.applied.removed);

        self.announce(&state.applied);
        Ok(())
    }

    fn announce(&self, applied: &AppliedState) {
        self.applied.send_replace(applied.last_index());
    }

    /// Writes the present state to a file, holding up applies only to freeze it.
    pub fn write_snapshot(&self, possibly_stale: bool) -> io::Result<SnapshotFile> {
        let (applied, frozen) = {
            let mut state = self.lock()?;
            let level = state.applied.level;
            (state.applied.clone(), state.machine.snapshot(level))
        };
        self.snapshots.write(&applied, frozen, possibly_stale)
    }
}
