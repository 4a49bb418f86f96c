//! The names that one connection has subscribed to.

use foldhash::HashSet;

use crate::Namespace;
use crate::namespace::Name;

/// Most connections have one name or none, which takes no table.
#[derive(Default)]
pub(crate) enum Names {
    #[default]
    Empty,
    One(Namespace, Name),
    Many(Box<[HashSet<Name>; 3]>),
}

impl Names {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Empty => 0,
            Self::One(..) => 1,
            Self::Many(sets) => sets.iter().map(HashSet::len).sum(),
        }
    }

    pub(crate) fn len_in(&self, namespace: Namespace) -> usize {
        match self {
            Self::Many(sets) => sets[namespace as usize].len(),
            _ => self.iter(namespace).count(),
        }
    }

    pub(crate) fn iter(&self, namespace: Namespace) -> impl Iterator<Item = &Name> {
        let (one, many) = match self {
            Self::One(own, name) if *own == namespace => (Some(name), None),
            Self::Many(sets) => (None, Some(&sets[namespace as usize])),
            _ => (None, None),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }

    pub(crate) fn contains(&self, namespace: Namespace, name: &[u8]) -> bool {
        match self {
            Self::Many(sets) => sets[namespace as usize].contains(name),
            _ => self.iter(namespace).any(|own| **own == *name),
        }
    }

    pub(crate) fn insert(&mut self, namespace: Namespace, name: Name) {
        let mut sets = match std::mem::take(self) {
            Self::Empty => return *self = Self::One(namespace, name),
            Self::One(namespace, first) => {
                let mut sets = Box::<[HashSet<Name>; 3]>::default();
                sets[namespace as usize].insert(first);
                sets
            }
            Self::Many(sets) => sets,
        };
        sets[namespace as usize].insert(name);
        *self = Self::Many(sets);
    }

    /// Returns whether it was there.
    pub(crate) fn remove(&mut self, namespace: Namespace, name: &[u8]) -> bool {
        if let Self::Many(sets) = self {
            return sets[namespace as usize].remove(name);
        }
        let is_there = self.contains(namespace, name);
        if is_there {
            *self = Self::Empty;
        }
        is_there
    }
}
