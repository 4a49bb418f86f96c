//! Publishes that travel in the Raft log, and as a copy on the bus.
//!
//! The log puts them in order with key events, and the bus with their connection's other publishes.
//! Each is delivered by whichever comes first, unless the log would overtake the bus.

use bytes::{Buf, BufMut, Bytes};

/// Where a run of publishes stands in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogPosition {
    pub index: u64,
    /// Among the runs of that entry.
    pub ordinal: u32,
}

/// Who put publishes in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogSource {
    pub node: u64,
    pub incarnation: u64,
    /// The end of what their connection had sent over the bus.
    pub after: u64,
}

impl LogSource {
    pub fn encode(self) -> Bytes {
        let mut bytes = Vec::with_capacity(size_of::<Self>());
        for number in [self.node, self.incarnation, self.after] {
            bytes.put_u64_le(number);
        }
        bytes.into()
    }

    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        let mut number = || bytes.try_get_u64_le().ok();
        Some(Self {
            node: number()?,
            incarnation: number()?,
            after: number()?,
        })
    }
}

/// How far one node's logged publishes have been delivered here.
#[derive(Default)]
pub(super) struct Logged {
    delivered: Option<LogPosition>,
    /// The last that the log has left to the bus, and the incarnation that must send it.
    awaited: Option<(LogPosition, u64)>,
}

impl Logged {
    pub fn is_blank(&self) -> bool {
        self.delivered.is_none() && self.awaited.is_none()
    }

    pub fn lacks(&self, position: LogPosition) -> bool {
        self.delivered < Some(position)
    }

    pub fn deliver(&mut self, position: LogPosition) {
        self.delivered = self.delivered.max(Some(position));
        self.awaited.take_if(|(awaited, _)| *awaited <= position);
    }

    /// Whether the log should deliver the run at `position`.
    pub fn offer(&mut self, position: LogPosition, incarnation: u64, is_bus_behind: bool) -> bool {
        if !self.lacks(position) {
            return false;
        }
        if is_bus_behind || self.awaited.is_some() {
            self.awaited = Some((position, incarnation));
            return false;
        }
        self.deliver(position);
        true
    }

    /// Stops waiting for copies from incarnations that `have_ended`. Returns whether any is lost.
    pub fn give_up(&mut self, have_ended: impl FnOnce(u64) -> bool) -> bool {
        let lost = self
            .awaited
            .filter(|(_, incarnation)| have_ended(*incarnation));
        lost.inspect(|(position, _)| self.deliver(*position))
            .is_some()
    }
}
