//! Comparing two nodes' clocks, which run at nearly the same rate from different starts.

/// Nanoseconds since a node's bus started.
pub type Nanos = u64;

/// Two nodes' clocks are taken to run within one part in this many of each other.
const TOLERANCE: u64 = 1000;

/// The least that a stretch of time can measure on another node.
pub(super) fn at_least(time: Nanos) -> Nanos {
    time - time / TOLERANCE
}

/// The most that it can.
pub(super) fn at_most(time: Nanos) -> Nanos {
    time.saturating_add(time / TOLERANCE)
}
