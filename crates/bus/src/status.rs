use std::time::Duration;

/// A snapshot of the bus.
#[derive(Clone, Debug, Default)]
pub struct Status {
    /// The memory that the replay ring holds.
    pub ring_bytes: u64,
    /// Every peer once. This node is left out.
    pub peers: Vec<PeerStatus>,
    pub ack_waits: AckWaits,
}

/// Batches of publishes that had to wait for a peer.
#[derive(Clone, Copy, Debug, Default)]
pub struct AckWaits {
    pub waiting: u64,
    pub finished: u64,
    /// Of the finished ones together.
    pub time: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct PeerStatus {
    /// `None` for a node that dials this one but is not among its peers.
    pub address: Option<String>,
    /// `None` until the address has answered.
    pub node: Option<u64>,
    /// Whether it has made progress lately, so that publishers wait for it.
    pub live: bool,
    /// What the ring holds that the peer has not acknowledged.
    pub lag_bytes: u64,
    /// The last dial found nothing listening at its address.
    pub refused: bool,
    /// How many channels and patterns it has subscribers for. `None` while it counts as wanting all.
    pub interests: Option<u64>,
    /// The memory that their table takes.
    pub interest_bytes: u64,
    pub sent: Traffic,
    pub received: Traffic,
}

impl PeerStatus {
    /// In both directions.
    pub fn is_linked(&self) -> bool {
        self.sent.linked && self.received.linked
    }
}

/// One direction between this node and a peer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub linked: bool,
    /// Each message counts once, however often it is replayed.
    pub messages: u64,
    /// Message frames as they crossed the wire.
    pub bytes: u64,
    /// Links after the first.
    pub reconnects: u64,
    /// Links that began with a backlog. Only the sender knows this.
    pub replays: u64,
    pub gaps: u64,
    /// The sender's incarnation, and the end of what has been delivered. Only the receiver knows this.
    pub position: Option<(u64, u64)>,
    /// The sender has gone silent and may owe messages, of which nobody has been told yet.
    pub is_in_doubt: bool,
}
