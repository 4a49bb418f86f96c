use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

/// One node's bus settings.
#[derive(Clone, Debug)]
pub struct Config {
    pub node: u64,
    /// The newest version of the bus that the node offers.
    pub newest_version: u32,
    /// The memory kept for peers that are out of reach.
    pub ring_bytes: usize,
    /// How long a message is kept for them.
    pub ring_age: Duration,
    /// The largest payload that will be sent, at most 1 GiB.
    pub max_message_bytes: usize,
    /// The memory for one peer's interest table.
    pub interest_bytes: usize,
    /// Where the node notes that it answers publishes without a peer, for its next incarnation.
    pub debt_file: Option<PathBuf>,
    /// How long a message may wait to go to a peer that has no subscriber for it.
    pub lazy_delay: Duration,
    /// How often heartbeats go out and timeouts are checked.
    pub heartbeat: Duration,
    /// A peer that makes no progress for this long is not waited for. Leases last as long.
    pub stall: Duration,
    /// A link on which nothing arrives for this long is given up.
    pub silence: Duration,
    /// The longest pause between two dials.
    pub max_backoff: Duration,
}

impl Config {
    /// The versions of the bus that this build speaks.
    pub const VERSIONS: RangeInclusive<u32> = 1..=2;

    pub fn new(node: u64) -> Self {
        Self {
            node,
            newest_version: *Self::VERSIONS.end(),
            ring_bytes: 64 << 20,
            ring_age: Duration::from_secs(30),
            max_message_bytes: 16 << 20,
            interest_bytes: 64 << 20,
            debt_file: None,
            // The timer can be a millisecond late.
            lazy_delay: Duration::from_millis(4),
            heartbeat: Duration::from_millis(100),
            stall: Duration::from_millis(800),
            silence: Duration::from_millis(2500),
            max_backoff: Duration::from_millis(500),
        }
    }

    /// Timeouts count heartbeats, not time, so that a node which was itself frozen does not blame
    /// its peers when it wakes.
    pub(crate) fn ticks(&self, timeout: Duration) -> u32 {
        timeout.div_duration_f64(self.heartbeat).round() as u32
    }

    pub(crate) fn lease(&self) -> u64 {
        self.stall.as_nanos() as u64
    }

    /// How far ahead a debt is recorded, so that it takes a few writes a second.
    pub(crate) fn debt_margin(&self) -> u64 {
        self.lease() / 2
    }

    /// An entry takes up to this much while its table doubles.
    pub(crate) fn max_interests(&self) -> u64 {
        self.interest_bytes as u64 / 32
    }

    /// How much may pile up for a peer that has no subscriber for it.
    pub(crate) fn lazy_bytes(&self) -> usize {
        self.ack_interval().min(64 << 10)
    }

    /// How far a live peer may lag before publishers wait.
    pub(crate) fn window(&self) -> u64 {
        self.ring_bytes as u64 / 8
    }

    /// How much is written between two requests for an ack.
    pub(crate) fn ack_interval(&self) -> usize {
        (self.ring_bytes / 32).min(256 << 10)
    }

    /// Publishers wait only after they have sent, so a burst of large messages can pass the ring's
    /// size. What a live peer lacks is kept up to this bound.
    pub(crate) fn ceiling(&self) -> u64 {
        (self.ring_bytes as u64 + self.max_message_bytes as u64).saturating_mul(4)
    }
}
