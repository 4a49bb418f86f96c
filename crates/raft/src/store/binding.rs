//! The application's state machine joined to its proposers, so that nothing else in this crate is
//! generic over it.

use std::io::{self, BufRead};
use std::sync::Arc;

use belfry_blocks::Block;

use super::applied::AppliedState;
use crate::machine::{CommittedEntry, Proposal, Snapshot, SnapshotInfo, StateMachine};
use crate::proposals::Proposals;
use crate::types::Command;

pub trait Application: Send {
    /// `applied` already counts `command`, which is at `index`.
    fn apply(
        &mut self,
        command: Command,
        index: u64,
        applied: &AppliedState,
        is_old: bool,
    ) -> io::Result<()>;

    fn snapshot(&mut self, level: u32) -> Box<dyn Snapshot>;

    fn take_blocks(&mut self) -> Vec<Block>;

    fn restore(
        &mut self,
        input: &mut dyn BufRead,
        applied: &AppliedState,
        gap: bool,
    ) -> io::Result<()>;
}

pub struct Binding<M: StateMachine> {
    pub machine: M,
    pub proposals: Arc<Proposals<M::Local>>,
}

impl<M: StateMachine> Application for Binding<M> {
    fn apply(
        &mut self,
        command: Command,
        index: u64,
        applied: &AppliedState,
        is_old: bool,
    ) -> io::Result<()> {
        let is_ours = command.session == self.proposals.session;
        let (locals, answers) = self.proposals.claim(&command);
        let mut locals = locals.into_iter();
        let proposals = command.proposals.into_iter().map(|data| Proposal {
            data,
            local: locals.next(),
        });
        let mut proposals: Vec<_> = proposals.collect();
        self.machine.apply(CommittedEntry {
            index,
            time_ms: applied.time_ms,
            level: applied.level,
            replay: is_old && answers.is_empty(),
            proposals: &mut proposals,
        })?;
        if is_ours {
            let outcomes = answers.into_iter().zip(proposals);
            self.proposals
                .answer(outcomes.filter_map(|(answer, proposal)| Some((answer, proposal.local?))));
        }
        Ok(())
    }

    fn snapshot(&mut self, level: u32) -> Box<dyn Snapshot> {
        self.machine.snapshot(level)
    }

    fn take_blocks(&mut self) -> Vec<Block> {
        self.machine.take_blocks()
    }

    fn restore(
        &mut self,
        input: &mut dyn BufRead,
        applied: &AppliedState,
        gap: bool,
    ) -> io::Result<()> {
        let (index, level) = (applied.last_index(), applied.level);
        self.machine
            .restore(input, SnapshotInfo { index, level, gap })?;
        self.proposals
            .skipped(applied.last_sequence(self.proposals.session));
        Ok(())
    }
}
