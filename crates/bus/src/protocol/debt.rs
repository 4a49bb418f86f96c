//! Whether a peer that has ended may have answered publishes that this node lacks.
//!
//! Each heartbeat renews the peer's lease: a time up to which it answers nothing without this node.
//! It owes nothing if it ended within the lease, or if its next incarnation finds no later debt on
//! record. While its address refuses connections, no incarnation runs that this node has not heard.

use belfry_proto::peer::BusHello;

use super::Nanos;
use super::clock::at_least;

/// Times are this node's.
#[derive(Default)]
pub(super) struct Debt {
    /// Every publish answered up to then has been delivered here, or its loss reported.
    covered_until: Nanos,
    /// The incarnation that last linked is known to have ended by then.
    ended_by: Option<Nanos>,
    said_goodbye: bool,
    is_retired: bool,
    /// That incarnation spoke version 1, which keeps no record.
    is_unrecorded: bool,
}

impl Debt {
    pub fn renew(&mut self, covered_until: Nanos, lease: Nanos) {
        self.covered_until = self.covered_until.max(covered_until);
        self.is_retired = false;
        // It has heard from this node since, so it had not ended.
        self.ended_by
            .take_if(|ended| covered_until.saturating_sub(lease) > *ended);
    }

    /// `has_ended` if the refusal is at the address of the incarnation that last linked.
    pub fn note_refusal(&mut self, has_ended: bool, lease: Nanos, now: Nanos) {
        self.ended_by = self.ended_by.or(has_ended.then_some(now));
        if now <= self.covered_until {
            // A node that boots waits a lease for its peers before it answers without them.
            self.covered_until = self.covered_until.max(now + at_least(lease));
        }
    }

    pub fn note_goodbye(&mut self) {
        self.said_goodbye = true;
    }

    pub fn said_goodbye(&self) -> bool {
        self.said_goodbye
    }

    /// Whether the incarnation that last linked is known to have ended with no debt.
    fn is_cleared(&self) -> bool {
        self.said_goodbye
            || self
                .ended_by
                .is_some_and(|ended| ended <= self.covered_until)
    }

    pub fn may_be_owed(&self, now: Nanos) -> bool {
        now > self.covered_until && !self.is_cleared() && !self.is_retired
    }

    /// For a peer that has long been silent: up to when the incarnation that last linked may have
    /// answered publishes that this node lacks. They count as reported.
    pub fn settle(&mut self, now: Nanos) -> Option<Nanos> {
        let end = self.ended_by.map_or(now, |ended| ended.min(now));
        (!self.said_goodbye).then(|| self.uncovered(end))?
    }

    /// The same for any incarnation, heard or not, of a peer that will never return.
    pub fn retire(&mut self, now: Nanos) -> Option<Nanos> {
        (!std::mem::replace(&mut self.is_retired, true)).then(|| self.uncovered(now))?
    }

    /// The same for all earlier incarnations, when a new one says `hello`, which was read at `now`.
    pub fn settle_on_return(
        &mut self,
        previous: Option<u64>,
        hello: &BusHello,
        has_leases: bool,
        now: Nanos,
    ) -> Option<Nanos> {
        let booted = now.saturating_sub(at_least(hello.now));
        let is_cleared = self.is_cleared();
        let unrecorded = (previous.is_some() && (self.is_unrecorded || !has_leases))
            .then(|| self.settle(booted));
        let recorded = (hello.debt)
            .filter(|debt| !(is_cleared && Some(debt.incarnation) == previous))
            .and_then(|debt| self.uncovered(booted.saturating_sub(at_least(debt.age))));
        *self = Self {
            covered_until: self.covered_until,
            is_unrecorded: !has_leases,
            ..Self::default()
        };
        recorded.max(unrecorded.flatten())
    }

    fn uncovered(&mut self, until: Nanos) -> Option<Nanos> {
        let is_uncovered = until > self.covered_until;
        self.covered_until = self.covered_until.max(until);
        is_uncovered.then_some(until)
    }
}
