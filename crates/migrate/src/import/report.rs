//! What an import has done.

use std::collections::BTreeMap;
use std::fmt;

const EXAMPLES: usize = 3;
const EXAMPLE_BYTES: usize = 200;
/// An error's text may name its key, so only this many are told apart.
const MOST_GROUPS: usize = 100;

#[derive(Debug, Clone, Default)]
pub struct Report {
    /// The keys of the source, once that is known.
    pub total: Option<u64>,
    pub copied: u64,
    /// Keys that belfry had already, with the same value and time to live.
    pub unchanged: u64,
    pub expired: u64,
    /// By type and reason.
    pub left_out: BTreeMap<(String, Reason), LeftOut>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    UnsupportedType,
    NoSuchDatabase,
    TooLarge,
    Differs,
    KeptChanging,
    Unreadable(String),
    Refused(String),
}

#[derive(Debug, Clone, Default)]
pub struct LeftOut {
    pub count: u64,
    /// The first few names, cut short if long, each with its database.
    pub examples: Vec<(u32, Vec<u8>)>,
}

impl Report {
    pub fn left_out_count(&self) -> u64 {
        self.left_out.values().map(|group| group.count).sum()
    }

    pub fn handled(&self) -> u64 {
        self.copied + self.unchanged + self.expired + self.left_out_count()
    }

    pub(super) fn leave_out(&mut self, db: u32, name: &[u8], type_name: &str, reason: Reason) {
        let mut group = (type_name.to_owned(), reason);
        if self.left_out.len() >= MOST_GROUPS
            && !self.left_out.contains_key(&group)
            && let Reason::Unreadable(text) | Reason::Refused(text) = &mut group.1
        {
            *text = "other errors".into();
        }
        let group = self.left_out.entry(group).or_default();
        group.count += 1;
        if group.examples.len() < EXAMPLES {
            group
                .examples
                .push((db, name[..name.len().min(EXAMPLE_BYTES)].to_vec()));
        }
    }

    pub(super) fn leave_out_functions(&mut self, libraries: u64) {
        if libraries > 0 {
            let group = ("function library".to_owned(), Reason::UnsupportedType);
            self.left_out.entry(group).or_default().count += libraries;
            self.total = self.total.map(|total| total + libraries);
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnsupportedType => write!(out, "belfry has no such type"),
            Self::NoSuchDatabase => write!(out, "belfry has only the databases 0 to 15"),
            Self::TooLarge => write!(out, "a value is larger than max-payload"),
            Self::Differs => write!(
                out,
                "belfry has a different key of that name; --replace overwrites it"
            ),
            Self::KeptChanging => write!(out, "it kept changing while it was copied"),
            Self::Unreadable(text) => write!(out, "the source answered: {text}"),
            Self::Refused(text) => write!(out, "belfry answered: {text}"),
        }
    }
}
