//! Running a read-only script on a view, without the log.

use belfry_broker::Message;
use belfry_config::User;
use belfry_keyspace::{Answer, Args, Block, Call, Error, View};
use belfry_script::{Cost, Failure, Stop, Vm};

use super::ScriptResult;
use super::host::{Data, KeyCall, ScriptHost};
use super::invocation::{Invocation, ScriptCommand};
use super::pool::Allowance;
use crate::keys::Keys;

struct Viewed<'a> {
    keys: &'a Keys,
    view: &'a View,
    allowance: Allowance,
    is_settled: bool,
}

impl Data for Viewed<'_> {
    fn run(&mut self, key_call: KeyCall<'_>, answer: &mut Answer) -> Result<Cost, Stop> {
        let KeyCall {
            call,
            command,
            args,
            visible,
        } = key_call;
        let scanned_bytes = command.scanned_bytes(self.view.entries(call.db), args);
        if !self.allowance.permits_scan(scanned_bytes) {
            return Err(Stop);
        }
        self.is_settled &= self.view.read(call, command, args, visible, answer);
        if !answer.is_resolved() {
            if self.allowance.is_quick {
                return Err(Stop);
            }
            let unreadable = |error: std::io::Error| Error::Unreadable(error.to_string());
            let read = |block: &Block| self.keys.raft.read_block(block).map_err(unreadable);
            answer.resolve(&mut [], read);
        }
        Ok(Cost {
            scanned_bytes,
            held_bytes: 0,
        })
    }

    fn publish(&mut self, _: Message<'_>) -> u64 {
        unreachable!("the host refuses a read-only script's publishes")
    }
}

impl Keys {
    /// Returns the result, and whether it [is settled](belfry_keyspace::Reader::is_settled).
    pub(crate) fn read_script(
        &self,
        command: ScriptCommand,
        args: Args<'_>,
        view: &View,
        call: Call,
        user: &User,
    ) -> (ScriptResult, bool) {
        let ScriptCommand::Eval { by_sha, .. } = command else {
            return (self.store.scripts.read().exist(&args[2..]).into(), true);
        };
        let invocation = match Invocation::new(&self.store.scripts, args, by_sha, true) {
            Ok(invocation) => invocation,
            Err(refusal) => return (refusal.into(), true),
        };
        let (script, seed) = (&invocation.known.script, fastrand::u64(..));
        let attempt = |vm: &mut Vm, allowance: Allowance| {
            let viewed = Viewed {
                keys: self,
                view,
                allowance,
                is_settled: true,
            };
            let mut host = ScriptHost::new(viewed, call, user, &invocation);
            let reply = vm.run(script, invocation.input(allowance.limits, seed), &mut host)?;
            let notes = host.notes;
            Ok::<_, Failure>((ScriptResult { reply, notes }, host.data.is_settled))
        };
        match self.vms.run(script, self.script_limits.run, attempt) {
            Some(ran) => ran.unwrap_or_else(|failure| (failure.into(), true)),
            None => (ScriptResult::error("TRYAGAIN too many long scripts"), false),
        }
    }
}
