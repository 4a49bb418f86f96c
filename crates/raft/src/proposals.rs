//! A write's way from any node into the log.
//!
//! Proposals queue here, and whatever has piled up is sealed into one numbered command. Commands
//! stream to the leader, and stay here until this node's own replica applies them. After any
//! failure they are all sent again; the replica sees to it that each applies once, in order.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use crate::error::Error;
use crate::gather::gather;
use crate::types::{Command, LARGE_MESSAGE_BYTES};

/// The largest proposal: 64 MiB of commands, with room for their encoding.
pub const MAX_PROPOSAL_BYTES: usize = 96 << 20;

/// What may wait for the log on one node. Proposers are refused beyond it.
const WAITING_BYTES: usize = 256 << 20;

/// A command takes proposals until it holds this much.
const COMMAND_BYTES: usize = 1 << 20;

/// Commands in flight. Only a full one joins another, since each costs every node a sync.
pub const WINDOW: usize = 2;

/// This much is worth a sync of its own, without a look for more.
const GATHERED_BYTES: usize = 32 << 10;

pub type Answer<L> = oneshot::Sender<Result<L, Error>>;

/// Puts proposals in the log. `L` is the state machine's [`Local`](crate::StateMachine::Local).
pub struct Proposer<L>(pub(crate) Arc<Proposals<L>>);

impl<L> Clone for Proposer<L> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<L> Proposer<L> {
    /// Queues `data` now. One node's proposals apply in the order of these calls, each at most
    /// once, so a caller may have any number in flight.
    pub fn propose(&self, data: Bytes, local: L) -> Pending<L> {
        let (answer, outcome) = oneshot::channel();
        let number = self.0.push(data, local, answer);
        Pending {
            outcome,
            number,
            proposals: self.0.clone(),
        }
    }
}

/// Resolves once this node has applied the proposal. Dropping it withdraws a proposal that has not
/// been sent to a leader yet.
#[must_use = "dropping it withdraws the proposal"]
pub struct Pending<L> {
    outcome: oneshot::Receiver<Result<L, Error>>,
    /// `None` if it was refused at once.
    number: Option<u64>,
    proposals: Arc<Proposals<L>>,
}

impl<L> Pending<L> {
    /// Fails the proposal with [`Error::NoQuorum`], unless it has been sent to a leader.
    pub fn withdraw(&mut self) {
        let Some(number) = self.number.take() else {
            return;
        };
        let mut queue = self.proposals.queue.lock();
        let place = queue
            .waiting
            .binary_search_by_key(&number, |proposal| proposal.number);
        if let Some(proposal) = place.ok().and_then(|place| queue.waiting.remove(place)) {
            queue.waiting_bytes -= proposal.size();
            let _ = proposal.answer.send(Err(Error::NoQuorum));
        }
    }
}

impl<L> Future for Pending<L> {
    type Output = Result<L, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = Pin::new(&mut self.outcome).poll(context);
        outcome.map(|outcome| outcome.unwrap_or(Err(Error::OutcomeUnknown)))
    }
}

/// The queue as Raft's tasks see it, whatever its proposers keep in it.
pub trait ProposalQueue: Send + Sync {
    /// The first command after sequence number `sent`, sealing a new one if the window allows.
    fn next(&self, sent: u64) -> Option<Command>;

    /// There may be something new to send.
    fn sendable(&self) -> &Notify;

    /// The stream to the leader is to be replaced: it has grown large buffers, or a command was
    /// given up and its successor must be sent again, marked as the oldest.
    fn stream_outdated(&self) -> &Notify;

    /// Fails every proposal, present and to come, until [`Self::open`].
    fn close(&self, error: Error);

    fn open(&self);

    /// Fails what has been stuck since `cutoff`.
    fn expire(&self, cutoff: Instant, unsent: &Error);
}

struct Waiting<L> {
    number: u64,
    data: Bytes,
    local: L,
    answer: Answer<L>,
    since: Instant,
}

impl<L> Waiting<L> {
    fn size(&self) -> usize {
        self.data.len() + size_of::<Self>()
    }
}

struct InFlight<L> {
    sequence: u64,
    proposals: Vec<Waiting<L>>,
}

impl<L> InFlight<L> {
    fn fail(self, error: &Error) {
        for proposal in self.proposals {
            let _ = proposal.answer.send(Err(error.clone()));
        }
    }
}

struct Queue<L> {
    waiting: VecDeque<Waiting<L>>,
    waiting_bytes: usize,
    /// Outcomes on their way to the proposers.
    applied: Vec<(Answer<L>, L)>,
    sealed: VecDeque<InFlight<L>>,
    last_number: u64,
    last_sequence: u64,
    has_sent_large: bool,
    /// When a command last came through. A queue that moves, however long, is not timed out.
    moved: Instant,
    closed: Option<Error>,
}

impl<L> Queue<L> {
    fn may_seal(&self) -> bool {
        match self.sealed.len() {
            0 => !self.waiting.is_empty(),
            in_flight => in_flight < WINDOW && self.waiting_bytes >= COMMAND_BYTES,
        }
    }

    fn take_waiting_if(
        &mut self,
        wanted: impl FnOnce(&mut Waiting<L>) -> bool,
    ) -> Option<Waiting<L>> {
        let proposal = self.waiting.pop_front_if(wanted)?;
        self.waiting_bytes -= proposal.size();
        Some(proposal)
    }

    fn seal(&mut self) {
        let (mut bytes, mut proposals) = (0, Vec::new());
        while let Some(proposal) = self.take_waiting_if(|_| bytes < COMMAND_BYTES) {
            if !proposal.answer.is_closed() {
                bytes += proposal.size();
                proposals.push(proposal);
            }
        }
        if proposals.is_empty() {
            return;
        }
        self.has_sent_large |= bytes as u64 > LARGE_MESSAGE_BYTES;
        self.last_sequence += 1;
        self.sealed.push_back(InFlight {
            sequence: self.last_sequence,
            proposals,
        });
    }
}

pub struct Proposals<L> {
    pub session: u64,
    queue: Mutex<Queue<L>>,
    relayable: Notify,
    sendable: Notify,
    stream_outdated: Notify,
}

impl<L> Proposals<L> {
    pub fn new() -> Self {
        Self {
            session: fastrand::u64(..),
            queue: Mutex::new(Queue {
                waiting: VecDeque::new(),
                waiting_bytes: 0,
                applied: Vec::new(),
                sealed: VecDeque::new(),
                last_number: 0,
                last_sequence: 0,
                has_sent_large: false,
                moved: Instant::now(),
                closed: None,
            }),
            relayable: Notify::new(),
            sendable: Notify::new(),
            stream_outdated: Notify::new(),
        }
    }

    fn push(&self, data: Bytes, local: L, answer: Answer<L>) -> Option<u64> {
        let since = Instant::now();
        let mut queue = self.queue.lock();
        let too_large = (data.len() > MAX_PROPOSAL_BYTES).then_some(Error::TooLarge);
        let busy = (queue.waiting_bytes > WAITING_BYTES).then_some(Error::Busy);
        if let Some(error) = too_large.or_else(|| queue.closed.clone()).or(busy) {
            let _ = answer.send(Err(error));
            return None;
        }
        queue.last_number += 1;
        let proposal = Waiting {
            number: queue.last_number,
            data,
            local,
            answer,
            since,
        };
        queue.waiting_bytes += proposal.size();
        queue.waiting.push_back(proposal);
        match queue.may_seal() {
            true if queue.waiting_bytes >= GATHERED_BYTES => self.sendable.notify_one(),
            true => self.relayable.notify_one(),
            false => {}
        }
        Some(queue.last_number)
    }

    /// Runs on the proposers' runtime, so that a command costs one wake-up between threads each
    /// way, not one for each proposal. Those who were just answered get to join the next command.
    pub async fn relay(&self) {
        loop {
            self.relayable.notified().await;
            if self.deliver() {
                tokio::task::yield_now().await;
            }
            if self.queue.lock().may_seal() {
                gather(|| self.queue.lock().last_number).await;
                self.sendable.notify_one();
            }
        }
    }

    /// Returns whether there were any outcomes.
    pub fn deliver(&self) -> bool {
        let applied = std::mem::take(&mut self.queue.lock().applied);
        let any = !applied.is_empty();
        for (answer, local) in applied {
            let _ = answer.send(Ok(local));
        }
        any
    }

    pub fn answer(&self, applied: impl Iterator<Item = (Answer<L>, L)>) {
        self.queue.lock().applied.extend(applied);
        self.relayable.notify_one();
    }

    /// Gives the replica what belongs to `command`, if its proposers wait on this node.
    pub fn claim(&self, command: &Command) -> (Vec<L>, Vec<Answer<L>>) {
        if command.session != self.session {
            return Default::default();
        }
        let mut queue = self.queue.lock();
        queue.moved = Instant::now();
        let sealed = queue
            .sealed
            .pop_front_if(|sealed| sealed.sequence == command.sequence);
        if queue.waiting_bytes >= GATHERED_BYTES {
            self.sendable.notify_one();
        }
        if queue.sealed.is_empty() && std::mem::take(&mut queue.has_sent_large) {
            self.stream_outdated.notify_one();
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
}

impl<L: Send> ProposalQueue for Proposals<L> {
    fn sendable(&self) -> &Notify {
        &self.sendable
    }

    fn stream_outdated(&self) -> &Notify {
        &self.stream_outdated
    }

    fn next(&self, sent: u64) -> Option<Command> {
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
            level: 0,
            proposals: sealed
                .proposals
                .iter()
                .map(|proposal| proposal.data.clone())
                .collect(),
        })
    }

    fn close(&self, error: Error) {
        let in_flight = match &error {
            Error::Storage(cause) => Error::StorageOutcomeUnknown(cause.clone()),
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

    fn open(&self) {
        self.queue.lock().closed = None;
    }

    fn expire(&self, cutoff: Instant, unsent: &Error) {
        let mut queue = self.queue.lock();
        if queue.moved > cutoff {
            return;
        }
        while let Some(late) = queue
            .sealed
            .pop_front_if(|sealed| sealed.proposals[0].since <= cutoff)
        {
            late.fail(&Error::OutcomeUnknown);
            self.stream_outdated.notify_one();
        }
        while let Some(late) = queue.take_waiting_if(|proposal| proposal.since <= cutoff) {
            let _ = late.answer.send(Err(unsent.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn proposals_are_refused_while_too_many_bytes_wait() {
        let (proposals, data) = (Proposals::new(), Bytes::from(vec![0; WAITING_BYTES / 4]));
        let mut kept = Vec::new();
        let mut refusal = || {
            let (answer, mut outcome) = oneshot::channel();
            proposals.push(data.clone(), (), answer);
            let refusal = outcome.try_recv().ok().and_then(Result::err);
            kept.push(outcome);
            refusal
        };
        let refusals = [(); 5].map(|()| refusal());
        assert_eq!(refusals, [None, None, None, None, Some(Error::Busy)]);
        assert!(proposals.next(0).is_some());
        assert_eq!(refusal(), None);
    }

    #[test]
    fn proposals_keep_their_order_and_a_dropped_one_is_withdrawn() {
        let proposer = Proposer(Arc::new(Proposals::new()));
        drop(proposer.propose("alone".into(), 0));
        assert!(proposer.0.next(0).is_none());

        let [mut first, second, _third, mut fourth] = [("a", 1), ("b", 2), ("c", 3), ("d", 4)]
            .map(|(data, local)| proposer.propose(data.into(), local));
        drop(second);
        fourth.withdraw();
        assert_eq!(fourth.outcome.try_recv(), Ok(Err(Error::NoQuorum)));
        let command = proposer.0.next(0).unwrap();
        assert_eq!(command.proposals, ["a", "c"]);
        first.withdraw();
        assert_eq!(proposer.0.claim(&command).0, [1, 3]);
    }
}
