//! The three kinds of subscription.

use std::sync::Arc;

use belfry_glob::Glob;

pub(crate) type Name = Arc<[u8]>;

/// What a subscription costs besides its name: its places in the registry and in its connection.
const SUBSCRIPTION_OVERHEAD: usize = 160;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Namespace {
    Channel,
    Pattern,
    Shard,
}

impl Namespace {
    pub const ALL: [Self; 3] = [Self::Channel, Self::Pattern, Self::Shard];

    /// The memory that a subscription may take, as if it shared its name with no other.
    pub(crate) fn cost(self, name: &[u8]) -> usize {
        SUBSCRIPTION_OVERHEAD
            + match self {
                Self::Pattern => 2 * name.len() + Glob::size_bound(name),
                _ => name.len(),
            }
    }
}
