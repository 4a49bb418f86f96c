//! The ids of what numbers messages. The two lowest bits tell their kinds apart.

pub type Source = u32;

/// Key events, by their log entry.
pub const KEY_EVENTS: Source = 0;
/// Publishes in log entries that name no node.
pub const UNNAMED: Source = 1;
const LOGGED: u32 = 2;
const INCARNATION: u32 = 3;
/// A node's incarnations share their top bits.
const NODE_SHIFT: u32 = 24;

/// What one incarnation sends on the bus.
pub fn of_incarnation(node: u64, incarnation: u64) -> Source {
    (node as u32) << NODE_SHIFT | (incarnation as u32) << 2 & ((1 << NODE_SHIFT) - 1) | INCARNATION
}

/// What a node publishes through the log.
pub fn of_logged(node: u64) -> Source {
    (node as u32) << 2 | LOGGED
}

/// The sequence number of a publish or a key event in the log.
pub fn logged_sequence(index: u64, ordinal: u32) -> u64 {
    index << 24 | u64::from(ordinal)
}

pub(crate) fn is_incarnation(source: Source) -> bool {
    source & INCARNATION == INCARNATION
}

/// Whether both may be incarnations of one node.
pub(crate) fn are_of_one_node(a: Source, b: Source) -> bool {
    is_incarnation(a) && is_incarnation(b) && a >> NODE_SHIFT == b >> NODE_SHIFT
}
