//! Taking back the writes of a script that passes a limit.
//!
//! A checkpoint makes the next write to each value copy part of it. So a run of scripts in one log
//! entry shares one, and to take back the last of them the others' commands are applied again.

use belfry_keyspace::{Answer, Call, ChangesMark, Command, Effects, Fork, Keyspace};
use belfry_resp::{put_command, split_command};

use super::host::KeyCall;

/// Past this much to apply again, the next script takes a new checkpoint.
const REDO_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Undo {
    checkpoint: Option<Fork>,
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
    /// Call it before anything but a script changes the keyspace.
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
        if self.commands.len() > REDO_BYTES {
            self.forget();
        }
        self.checkpoint.get_or_insert_with(|| keyspace.fork());
        Savepoint {
            revision: keyspace.revision(),
            calls: self.calls.len(),
            changes: effects.changes.mark(),
            sealed: effects.sealed.len(),
        }
    }

    #[inline]
    pub(super) fn record(&mut self, key_call: KeyCall<'_>, salt: usize) {
        put_command(&mut self.commands, key_call.args);
        self.calls.push((key_call.call, salt));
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
