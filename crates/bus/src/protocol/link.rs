//! One outbound link: when it writes, and what.

use std::collections::VecDeque;

use belfry_proto::peer::{BusGoodbye, BusHeartbeat};
use bytes::Bytes;

use super::Nanos;
use super::frame::{self, Control, encode_control};
use super::ring::{PeerSet, Ring};
use crate::{Config, Traffic};

/// Frames older than this are dated by a heartbeat before them.
const FRESH: Nanos = 2_000_000;
const WRITE_FRAMES: usize = 500;
const WRITE_BYTES: usize = 256 << 10;

/// What a link needs to know of its peer to fill a write.
pub(super) struct Turn {
    /// Its fields that do not depend on what is written.
    pub heartbeat: BusHeartbeat,
    /// The lease holds only for a peer that has everything up to here.
    pub owed: u64,
    /// Someone waits for acks up to here.
    pub wanted: u64,
    /// The peer's bit, and the sequence number from which exclusions mean this peer by it.
    pub bit: (PeerSet, u64),
    pub closing: bool,
}

#[derive(Default)]
pub(super) struct Link {
    /// The next sequence number to write, and where that is in the ring's memory.
    pub next: u64,
    offset: u64,
    /// What had been written at the latest request for an ack, and how many bytes since.
    asked: u64,
    unasked_bytes: usize,
    /// Everything up to here is written without delay.
    pub due: u64,
    /// When the oldest message that waits for a later write was published.
    pub lazy_since: Option<Nanos>,
    pub heartbeat_due: bool,
    /// The peer waits to hear that its new interests have arrived.
    pub confirmation_due: bool,
    /// The version of them that it has been told of.
    confirmed: u64,
    /// The confirmation follows all that was published before those interests arrived.
    pub confirmation_after: u64,
    is_outdated: bool,
    pub said_goodbye: bool,
    pub silent_ticks: u32,
    /// They have passed the limit.
    pub is_silent: bool,
}

impl Link {
    pub fn new(next: u64, is_outdated: bool) -> Self {
        Self {
            next,
            asked: next,
            heartbeat_due: true,
            is_outdated,
            ..Self::default()
        }
    }

    pub fn has_work(&self, ring: &Ring, config: &Config, wanted: u64) -> bool {
        // Shard messages for other peers cost this one a few bytes a frame, but hold the ring.
        let most = match self.lazy_since {
            Some(_) => config.lazy_bytes(),
            None => config.ack_interval(),
        };
        self.next < self.due
            || self.asked < wanted
            || self.heartbeat_due
            || self.confirmation_due
            || (self.next < ring.next() && ring.bytes_after(self.offset) >= most as u64)
    }

    /// Appends the next write. The ring must be sealed, and hold `self.next`.
    /// `counted` is the end of what `traffic` has counted.
    pub fn fill(
        &mut self,
        ring: &Ring,
        config: &Config,
        turn: &Turn,
        (traffic, counted): (&mut Traffic, &mut u64),
        out: &mut VecDeque<Bytes>,
    ) {
        self.due = ring.next();
        self.lazy_since = None;
        let mut bytes = 0;
        for frame in ring.frames_from(self.next).take(WRITE_FRAMES) {
            // A subscription that was just made should not get what had been waiting here.
            if bytes == 0
                && (self.confirmation_due || turn.heartbeat.now.saturating_sub(frame.time) > FRESH)
            {
                out.push_back(self.heartbeat(turn, true));
            }
            let (bit, meant_from) = turn.bit;
            let (written, messages) = frame.for_peer(if self.next >= meant_from { bit } else { 0 });
            self.next = frame.end;
            if frame.end > *counted {
                *counted = frame.end;
                traffic.messages += u64::from(messages);
            }
            traffic.bytes += written.len() as u64;
            out.push_back(if self.is_outdated {
                frame::without_producer(written)
            } else {
                written
            });
            bytes += frame.bytes.len();
            if bytes >= WRITE_BYTES {
                break;
            }
        }
        self.offset = ring.offset_of(self.next);
        self.unasked_bytes += bytes;

        if turn.closing && self.next == ring.next() {
            self.said_goodbye = true;
            out.push_back(encode_control(Control::Goodbye(BusGoodbye {})));
            return;
        }
        let asks = std::mem::take(&mut self.heartbeat_due)
            || self.unasked_bytes > config.ack_interval()
            || self.asked < turn.wanted.min(self.next);
        if asks {
            (self.asked, self.unasked_bytes) = (self.next, 0);
        }
        let confirms = self.confirmation_due && self.next >= self.confirmation_after;
        if confirms {
            (self.confirmation_due, self.confirmed) = (false, turn.heartbeat.interests);
        }
        if confirms || asks {
            out.push_back(self.heartbeat(turn, !asks));
        }
    }

    fn heartbeat(&self, turn: &Turn, quiet: bool) -> Bytes {
        let is_paid = self.next >= turn.owed;
        encode_control(Control::Heartbeat(BusHeartbeat {
            quiet,
            interests: self.confirmed,
            covered_until: if is_paid {
                turn.heartbeat.covered_until
            } else {
                0
            },
            ..turn.heartbeat
        }))
    }
}
