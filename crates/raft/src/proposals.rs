//! A write's way from any node into the log.
//!
//! Proposals queue here, and whatever has piled up is sealed into one numbered command. Commands
//! stream to the leader, and stay here until this node's own replica applies them. After any
//! failure they are all sent again; the ledger sees to it that each applies once, in order.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use crate::error::Error;
use crate::machine::Local;
use crate::types::Command;

/// The largest proposal: 64 MiB of commands, with room for their encoding.
pub const MAX_PROPOSAL_BYTES: usize = 96 << 20;

/// What may wait for the log on one node. Proposers are refused beyond it.
const WAITING_BYTES: usize = 256 << 20;

/// A command takes proposals until it holds this much.
const COMMAND_BYTES: usize = 1 << 20;

/// Commands in flight. Only a full one joins another, since each costs every node a sync.
pub const WINDOW: usize = 2;

pub type Answer = oneshot::Sender<Result<Local, Error>>;

struct Waiting {
    data: Bytes,
    local: Local,
    answer: Answer,
    since: Instant,
}

impl Waiting {
    fn size(&self) -> usize {
        self.data.len() + size_of::<Self>()
    }
}

struct Sealed {
    sequence: u64,
    proposals: Vec<Waiting>,
}

impl Sealed {
    fn fail(self, error: &Error) {
        for proposal in self.proposals {
            let _ = proposal.answer.send(Err(error.clone()));
        }
    }
}

struct Queue {
    waiting: VecDeque<Waiting>,
    waiting_bytes: usize,
    sealed: VecDeque<Sealed>,
    last_sequence: u64,
    /// When a command last came through. A queue that moves, however long, is not timed out.
    moved: Instant,
    closed: Option<Error>,
}

impl Queue {
    fn may_seal(&self) -> bool {
        match self.sealed.len() {
            0 => !self.waiting.is_empty(),
            in_flight => in_flight < WINDOW && self.waiting_bytes >= COMMAND_BYTES,
        }
    }

    fn take_waiting_if(&mut self, wanted: impl FnOnce(&mut Waiting) -> bool) -> Option<Waiting> {
        let proposal = self.waiting.pop_front_if(wanted)?;
        self.waiting_bytes -= proposal.size();
        Some(proposal)
    }

    fn seal(&mut self) {
        let (mut bytes, mut proposals) = (0, Vec::new());
        while let Some(proposal) = self.take_waiting_if(|_| bytes < COMMAND_BYTES) {
            bytes += proposal.size();
            proposals.push(proposal);
        }
        self.last_sequence += 1;
        self.sealed.push_back(Sealed {
            sequence: self.last_sequence,
            proposals,
        });
    }
}

pub struct Proposals {
    pub session: u64,
    queue: Mutex<Queue>,
    /// There may be something new to send.
    pub sendable: Notify,
    /// A command was given up, so its successor must be sent again, marked as the oldest.
    pub abandoned: Notify,
}

impl Proposals {
    pub fn new() -> Self {
        Self {
            session: fastrand::u64(..),
            queue: Mutex::new(Queue {
                waiting: VecDeque::new(),
                waiting_bytes: 0,
                sealed: VecDeque::new(),
                last_sequence: 0,
                moved: Instant::now(),
                closed: None,
            }),
            sendable: Notify::new(),
            abandoned: Notify::new(),
        }
    }

    pub fn push(&self, data: Bytes, local: Local, answer: Answer) {
        let since = Instant::now();
        let mut queue = self.queue.lock();
        let too_large = (data.len() > MAX_PROPOSAL_BYTES).then_some(Error::TooLarge);
        let busy = (queue.waiting_bytes > WAITING_BYTES).then_some(Error::Busy);
        if let Some(error) = too_large.or_else(|| queue.closed.clone()).or(busy) {
            let _ = answer.send(Err(error));
            return;
        }
        let proposal = Waiting {
            data,
            local,
            answer,
            since,
        };
        queue.waiting_bytes += proposal.size();
        queue.waiting.push_back(proposal);
        if queue.may_seal() {
            self.sendable.notify_one();
        }
    }

    /// The first command after sequence number `sent`, sealing a new one if the window allows.
    pub fn next(&self, sent: u64) -> Option<Command> {
        let mut queue = self.queue.lock();
        let place = queue
            .sealed
            .partition_point(|command| command.sequence <= sent);
        if place == queue.sealed.len() && queue.may_seal() {
            queue.seal();
        }
        let sealed = queue.sealed.get(place)?;
        Some(Command {
            session: self.session,
            sequence: sealed.sequence,
            oldest: place == 0,
            time_ms: 0,
            proposals: sealed
                .proposals
                .iter()
                .map(|proposal| proposal.data.clone())
                .collect(),
        })
    }

    /// Gives the replica what belongs to `command`, if its proposers wait on this node.
    pub fn claim(&self, command: &Command) -> (Vec<Local>, Vec<Answer>) {
        if command.session != self.session {
            return Default::default();
        }
        let mut queue = self.queue.lock();
        queue.moved = Instant::now();
        let sealed = queue
            .sealed
            .pop_front_if(|sealed| sealed.sequence == command.sequence);
        if !queue.waiting.is_empty() {
            self.sendable.notify_one();
        }
        let proposals = sealed.into_iter().flat_map(|sealed| sealed.proposals);
        proposals
            .map(|proposal| (proposal.local, proposal.answer))
            .unzip()
    }

    /// A snapshot has covered the commands up to `sequence`, so their replies will never be known.
    pub fn skipped(&self, sequence: u64) {
        let mut queue = self.queue.lock();
        while let Some(sealed) = queue
            .sealed
            .pop_front_if(|sealed| sealed.sequence <= sequence)
        {
            sealed.fail(&Error::OutcomeUnknown);
        }
        self.sendable.notify_one();
    }

    /// Fails every proposal, present and to come, until [`Self::open`].
    pub fn close(&self, error: Error) {
        let in_flight = match &error {
            Error::Storage(cause) => {
                Error::Storage(format!("{cause}; the write's outcome is unknown"))
            }
            _ => Error::OutcomeUnknown,
        };
        let mut queue = self.queue.lock();
        queue
            .sealed
            .drain(..)
            .for_each(|sealed| sealed.fail(&in_flight));
        while let Some(proposal) = queue.take_waiting_if(|_| true) {
            let _ = proposal.answer.send(Err(error.clone()));
        }
        queue.closed = Some(error);
    }

    pub fn open(&self) {
        self.queue.lock().closed = None;
    }

    /// Fails what has waited for `patience`, and returns when to look again.
    pub fn expire(&self, patience: Duration, unsent: &Error) -> Instant {
        let now = Instant::now();
        let mut queue = self.queue.lock();
        let moved = queue.moved;
        let deadline = |proposal: &Waiting| proposal.since.max(moved) + patience;
        while let Some(late) = queue
            .sealed
            .pop_front_if(|sealed| deadline(&sealed.proposals[0]) <= now)
        {
            late.fail(&Error::OutcomeUnknown);
            self.abandoned.notify_one();
        }
        while let Some(late) = queue.take_waiting_if(|proposal| deadline(proposal) <= now) {
            let _ = late.answer.send(Err(unsent.clone()));
        }
        let oldest = queue.sealed.front().map(|sealed| &sealed.proposals[0]);
        oldest
            .or(queue.waiting.front())
            .map_or(now + patience, deadline)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn proposals_are_refused_while_too_many_bytes_wait() {
        let (proposals, data) = (Proposals::new(), Bytes::from(vec![0; WAITING_BYTES / 4]));
        let refusal = || {
            let (answer, mut outcome) = oneshot::channel();
            proposals.push(data.clone(), Box::new(()), answer);
            outcome.try_recv().ok().and_then(Result::err)
        };
        let refusals = [(); 5].map(|()| refusal());
        assert_eq!(refusals, [None, None, None, None, Some(Error::Busy)]);
        assert!(proposals.next(0).is_some());
        assert_eq!(refusal(), None);
    }
}
