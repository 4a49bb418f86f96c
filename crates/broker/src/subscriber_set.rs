//! The subscribers of one channel or pattern.

use std::sync::Arc;
use std::time::Instant;

use indexmap::IndexMap;

use crate::{Format, Outbox};

pub(crate) struct Member {
    pub outbox: Arc<Outbox>,
    /// `None` for a resumable stream, which goes by positions and may have begun on another node.
    since: Option<Instant>,
}

impl Member {
    /// `None` is now.
    #[inline]
    pub(crate) fn was_there(&self, at: Option<Instant>) -> bool {
        at.is_none_or(|at| self.since <= Some(at))
    }
}

/// Joining and leaving take constant time, and the usual lone subscriber takes no allocation.
#[derive(Default)]
pub(crate) enum SubscriberSet {
    #[default]
    Empty,
    One(Member),
    Many(Box<IndexMap<u64, Member, foldhash::fast::RandomState>>),
}

impl SubscriberSet {
    /// The outbox must not be a member yet.
    pub(crate) fn add(&mut self, outbox: &Arc<Outbox>) {
        let member = Member {
            outbox: Arc::clone(outbox),
            since: (outbox.format() != Format::Resumable).then(Instant::now),
        };
        let by_id = |member: Member| (member.outbox.id(), member);
        *self = match std::mem::take(self) {
            Self::Empty => Self::One(member),
            Self::One(first) => {
                Self::Many(Box::new([first, member].map(by_id).into_iter().collect()))
            }
            Self::Many(mut members) => {
                members.extend([by_id(member)]);
                Self::Many(members)
            }
        };
    }

    /// Returns whether that left the set empty.
    pub(crate) fn remove(&mut self, id: u64) -> bool {
        match self {
            Self::One(member) if member.outbox.id() == id => *self = Self::Empty,
            Self::Many(members) => drop(members.swap_remove(&id)),
            _ => {}
        }
        self.len() == 0
    }

    pub(crate) fn contains(&self, id: u64) -> bool {
        match self {
            Self::Empty => false,
            Self::One(member) => member.outbox.id() == id,
            Self::Many(members) => members.contains_key(&id),
        }
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Empty => 0,
            Self::One(_) => 1,
            Self::Many(members) => members.len(),
        }
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = &Member> {
        let (one, many) = match self {
            Self::Empty => (None, indexmap::map::Values::default()),
            Self::One(member) => (Some(member), indexmap::map::Values::default()),
            Self::Many(members) => (None, members.values()),
        };
        one.into_iter().chain(many)
    }
}
