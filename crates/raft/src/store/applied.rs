//! The replicated state that is Raft's own, beside the application's.

use std::collections::{BTreeMap, BTreeSet};

use belfry_proto::peer::RaftSnapshotHeader;
use belfry_proto::peer::raft_snapshot_header::Session;

use crate::clock::TOLERANCE_MS;
use crate::machine::FIRST_LEVEL;
use crate::types::{Command, LogId, Membership, SnapshotMeta, StoredMembership};
use crate::wire::Wire;

/// Each start of a process is a session. Past this many, the one longest silent is forgotten.
const MAX_SESSIONS: usize = 1024;

#[derive(Clone)]
pub struct AppliedState {
    /// The last entry applied, and the membership as of then.
    pub meta: SnapshotMeta,
    pub time_ms: u64,
    /// The feature level, which a snapshot file records as its format version.
    pub level: u32,
    pub removed: BTreeSet<u64>,
    sessions: BTreeMap<u64, Session>,
}

impl Default for AppliedState {
    fn default() -> Self {
        Self::from_field(None)
    }
}

impl AppliedState {
    pub fn last_index(&self) -> u64 {
        self.meta.last_log_id.map_or(0, |last| last.index)
    }

    pub fn last_sequence(&self, session: u64) -> u64 {
        self.sessions.get(&session).map_or(0, |last| last.sequence)
    }

    /// Whether `command` takes effect: not if it already has, nor ahead of one that its proposer
    /// still waits for. That is what lets a proposer send everything again to a new leader.
    pub fn admit(&mut self, index: u64, command: &Command) -> bool {
        let (last, sequence) = (self.last_sequence(command.session), command.sequence);
        if sequence <= last || !(command.oldest || sequence == last + 1) {
            return false;
        }
        self.sessions
            .insert(command.session, Session { sequence, index });
        if self.sessions.len() > MAX_SESSIONS {
            let stalest = self.sessions.values().map(|session| session.index).min();
            self.sessions
                .retain(|_, session| Some(session.index) != stalest);
        }
        // Otherwise nothing would expire until the clocks reached a time that they once jumped to.
        let is_set_back = command.time_ms.saturating_add(TOLERANCE_MS) < self.time_ms;
        if command.time_ms > self.time_ms || is_set_back && self.level > FIRST_LEVEL {
            self.time_ms = command.time_ms;
        }
        self.level = self.level.max(command.level);
        true
    }

    pub fn change_membership(&mut self, log_id: LogId, membership: Membership) {
        let before = self.meta.last_membership.nodes().map(|(id, _)| *id);
        self.removed
            .extend(before.filter(|id| membership.get_node(id).is_none()));
        self.meta.last_membership = StoredMembership::new(Some(log_id), membership);
    }
}

impl Wire for AppliedState {
    type Message = RaftSnapshotHeader;

    fn to_wire(&self) -> Self::Message {
        let membership = &self.meta.last_membership;
        RaftSnapshotHeader {
            last: self.meta.last_log_id.as_ref().map(Wire::to_wire),
            membership_log_id: membership.log_id().as_ref().map(Wire::to_wire),
            membership: Some(membership.membership().to_wire()),
            time_ms: self.time_ms,
            sessions: self.sessions.clone().into_iter().collect(),
            removed: self.removed.iter().copied().collect(),
            ..Default::default()
        }
    }

    fn from_wire(header: Self::Message) -> Self {
        let meta = SnapshotMeta {
            last_log_id: header.last.map(Wire::from_wire),
            last_membership: StoredMembership::new(
                header.membership_log_id.map(Wire::from_wire),
                Wire::from_field(header.membership),
            ),
        };
        Self {
            meta,
            time_ms: header.time_ms,
            level: FIRST_LEVEL,
            removed: header.removed.into_iter().collect(),
            sessions: header.sessions.into_iter().collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(session: u64, sequence: u64, oldest: bool, time_ms: u64) -> Command {
        Command {
            session,
            sequence,
            oldest,
            time_ms,
            ..Command::default()
        }
    }

    #[test]
    fn commands_take_effect_once_and_in_order() {
        let mut applied = AppliedState::default();
        let arrivals = [
            (1, true, true),
            (1, true, false),
            (3, false, false),
            (2, false, true),
            (3, false, true),
            (5, true, true),
            (4, true, false),
        ];
        for (index, (sequence, oldest, applies)) in (0..).zip(arrivals) {
            let admitted = applied.admit(index, &command(7, sequence, oldest, 0));
            assert_eq!(admitted, applies, "arrival {index}");
        }
    }

    #[test]
    fn time_does_not_follow_a_stamp_that_is_a_little_behind() {
        let mut applied = AppliedState::default();
        applied.admit(1, &command(7, 1, true, 500));
        applied.admit(2, &command(8, 1, true, 400));
        assert_eq!(applied.time_ms, 500);
    }

    #[test]
    fn the_stalest_session_is_forgotten() {
        let mut applied = AppliedState::default();
        for index in 0..=MAX_SESSIONS as u64 {
            applied.admit(index, &command(u64::MAX - index, 1, true, 0));
        }
        assert_eq!(applied.sessions.len(), MAX_SESSIONS);
        assert_eq!(applied.last_sequence(u64::MAX), 0);
    }
}
