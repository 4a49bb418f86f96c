//! Taking back the writes of a script that passes a limit.
//!
//! A checkpoint makes the next write to each value copy part of it. So a run of scripts shares
//! one, and to take back the last of them the others' commands are applied again. Where a run began
//! differs from node to node, and shows in nothing.

use belfry_keyspace::{Answer, Args, Call, ChangesMark, Command, Effects, Fork, Keyspace};
use belfry_resp::{put_command, split_command};

/// Past this much to apply again, the next script takes a new checkpoint.
const REDO_BYTES: usize = 256 << 10;
/// A checkpoint keeps about this much alive that the keyspace has let go.
const STALE_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Undo {
    checkpoint: Option<Fork>,
    /// The keyspace's size then.
    size: u64,
    /// The commands that have changed the keyspace since, in RESP's array form.
    commands: Vec<u8>,
    /// Each one's circumstances, and the salt of its random choices.
    calls: Vec<(Call, usize)>,
}

/// Where a script began.
pub(super) struct Savepoint {
    revision: u64,
    calls: usize,
    changes: ChangesMark,
    sealed: usize,
}

impl Undo {
    /// Call it when the keyspace changes in a way that is not [recorded](Self::record).
    #[inline]
    pub(super) fn forget(&mut self) {
        if self.checkpoint.take().is_some() {
            self.commands.clear();
            self.commands.shrink_to(REDO_BYTES);
            self.calls.clear();
            self.calls
                .shrink_to(REDO_BYTES / size_of::<(Call, usize)>());
        }
    }

    /// `effects` must hold no notifications.
    pub(super) fn begin(&mut self, keyspace: &Keyspace, effects: &Effects) -> Savepoint {
        if self.checkpoint.is_none() {
            (self.checkpoint, self.size) = (Some(keyspace.fork()), keyspace.size());
        }
        Savepoint {
            revision: keyspace.revision(),
            calls: self.calls.len(),
            changes: effects.changes.mark(),
            sealed: effects.sealed.len(),
        }
    }

    /// Takes note of a command that may have changed the keyspace.
    #[inline]
    pub(super) fn record(&mut self, call: Call, args: Args<'_>, salt: usize) {
        if self.checkpoint.is_some() {
            put_command(&mut self.commands, args);
            self.calls.push((call, salt));
        }
    }

    /// Call it between scripts. It ends a run that has grown long, or whose checkpoint alone keeps
    /// much alive.
    #[inline]
    pub(super) fn limit(&mut self, keyspace: &Keyspace) {
        if self.checkpoint.is_some()
            && (self.commands.len() > REDO_BYTES || self.size > keyspace.size() + STALE_BYTES)
        {
            self.forget();
        }
    }

    pub(super) fn roll_back(
        &mut self,
        to: Savepoint,
        keyspace: &mut Keyspace,
        effects: &mut Effects,
    ) {
        effects.notifications.clear();
        if self.calls.len() == to.calls {
            return;
        }
        effects.changes.truncate(to.changes);
        effects.sealed.truncate(to.sealed);
        let (calls, commands) = (&self.calls[..to.calls], &self.commands);
        let mut repeated = Effects::default();
        let redo = |keyspace: &mut Keyspace| {
            let (mut rest, mut args, mut answer) = (&commands[..], Vec::new(), Answer::default());
            for &(call, salt) in calls {
                rest = split_command(rest, &mut args).expect("it was recorded");
                let command = Command::of(&args).expect("it has run");
                answer.restart(salt);
                keyspace.apply(call, command, &args, &|_| true, &mut answer, &mut repeated);
            }
        };
        let checkpoint = self.checkpoint.take().expect("`begin` has taken it");
        let undone = keyspace.roll_back(checkpoint, to.revision, redo);
        effects.garbage.push(Box::new(undone));
        effects.sealed.append(&mut repeated.sealed);
        (self.commands, self.calls) = Default::default();
    }
}
