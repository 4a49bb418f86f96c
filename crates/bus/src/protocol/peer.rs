//! The sender's view of one peer: its cursor in the ring, its health and its link.

use std::collections::VecDeque;

use belfry_proto::peer::{BusAck, BusGoodbye, BusHeartbeat, BusHello, BusResume};
use bytes::Bytes;

use super::frame::{Control, encode_control};
use super::missed::Missed;
use super::ring::Ring;
use super::{CLOCK_TOLERANCE, LinkError, Nanos};
use crate::{Config, Traffic};

/// Frames older than this are dated by a heartbeat before them.
const FRESH: Nanos = 2_000_000;
const BATCH_FRAMES: usize = 60;
const BATCH_BYTES: usize = 256 << 10;

/// What a link needs to know to fill a write.
pub(super) struct Turn {
    pub now: Nanos,
    pub cluster: Option<u64>,
    /// Someone waits for acks up to here.
    pub wanted: u64,
    pub closing: bool,
}

struct Link {
    /// The next sequence number to write.
    next: u64,
    /// Set until the link's first frame is written: whether the peer lacks dropped frames.
    opening: Option<bool>,
    /// What had been written at the latest heartbeat, and how many bytes since.
    asked: u64,
    unasked_bytes: usize,
    heartbeat_due: bool,
    said_goodbye: bool,
    silent_ticks: u32,
}

pub(super) struct Peer {
    /// The node and incarnation that last answered.
    pub identity: Option<(u64, u64)>,
    pub acked: u64,
    acked_offset: u64,
    /// Covers everything from `acked` to the start of the ring.
    pub missed: Missed,
    link: Option<Link>,
    /// Ticks since it last made progress.
    stalled_ticks: u32,
    pub live: bool,
    /// One of the two nodes has said goodbye.
    pub parted: bool,
    /// How far it may lag while it catches up after an absence.
    allowance: u64,
    /// The end of what `traffic` has counted.
    counted: u64,
    pub traffic: Traffic,
}

impl Peer {
    /// A peer of which nothing is known. It is taken to be live until it fails to answer.
    pub fn new(ring: &Ring) -> Self {
        Self {
            identity: None,
            acked: 0,
            acked_offset: 0,
            missed: if ring.first() > 0 {
                Missed::all()
            } else {
                Missed::default()
            },
            link: None,
            stalled_ticks: 0,
            live: true,
            parted: false,
            allowance: ring.bytes(),
            counted: 0,
            traffic: Traffic::default(),
        }
    }

    pub fn has_link(&self) -> bool {
        self.link.is_some()
    }

    pub fn lag(&self, ring: &Ring) -> u64 {
        ring.bytes_after(self.acked_offset)
    }

    pub fn holds_back(&self, ring: &Ring, config: &Config) -> bool {
        self.live && self.lag(ring) > self.allowance + config.window()
    }

    /// Whether a node that is shutting down can stop trying to reach this peer.
    pub fn is_settled(&self, ring: &Ring, config: &Config) -> bool {
        self.parted
            || self.stalled_ticks > config.ticks(config.silence)
            || (!self.live && self.link.is_none() && self.acked == ring.next())
    }

    /// Starts a link. `hello` answers the one that this node sent at `asked_at`.
    pub fn link(&mut self, hello: &BusHello, asked_at: Nanos, ring: &Ring) {
        let (start, lacks_dropped) = match hello.next {
            Some(next) => (next, next < ring.first()),
            None => {
                // It is owed what was published since it booted, and that was no earlier than this.
                let uptime = hello.now.saturating_add(hello.now / CLOCK_TOLERANCE);
                let booted = asked_at.saturating_sub(uptime);
                (ring.sequence_at(booted), ring.dropped_time() >= booted)
            }
        };
        let next = start.max(self.acked).max(ring.first());
        self.traffic.reconnects += u64::from(self.identity.is_some());
        self.traffic.replays += u64::from(next < ring.next());
        self.identity = Some((hello.node, hello.incarnation));
        self.parted = false;
        self.link = Some(Link {
            next,
            opening: Some(lacks_dropped),
            asked: next,
            unasked_bytes: 0,
            heartbeat_due: false,
            said_goodbye: false,
            silent_ticks: 0,
        });
        self.progress(ring);
    }

    pub fn unlink(&mut self) {
        self.link = None;
        self.traffic.linked = false;
    }

    pub fn part(&mut self) {
        self.parted = true;
        self.live = false;
    }

    fn progress(&mut self, ring: &Ring) {
        self.stalled_ticks = 0;
        if !self.live && !self.parted {
            self.live = true;
            self.allowance = self.lag(ring);
        }
    }

    pub fn tick(&mut self, config: &Config) {
        self.stalled_ticks = self.stalled_ticks.saturating_add(1);
        self.live &= self.stalled_ticks <= config.ticks(config.stall);
        if let Some(link) = &mut self.link {
            link.heartbeat_due = true;
            link.silent_ticks = link.silent_ticks.saturating_add(1);
        }
    }

    pub fn check_link(&self, config: &Config) -> Result<(), LinkError> {
        match &self.link {
            Some(link) if link.silent_ticks <= config.ticks(config.silence) => Ok(()),
            _ => Err(LinkError::Silent),
        }
    }

    pub fn acknowledge(&mut self, ack: &BusAck, ring: &Ring) -> Result<(), LinkError> {
        let link = self.link.as_mut().ok_or(LinkError::Closed)?;
        check_position(ack.next, ring)?;
        link.silent_ticks = 0;
        self.traffic.linked = true;
        let advanced = ack.next > self.acked;
        if advanced {
            let lag = self.lag(ring);
            self.acked = ack.next;
            self.acked_offset = ring.offset_of(ack.next);
            // Publishers get half of what the peer takes until it has caught up, not a long stop.
            let taken = lag.saturating_sub(self.lag(ring));
            self.allowance = self.allowance.saturating_sub(taken / 2).min(self.lag(ring));
            if self.acked >= ring.first() {
                self.missed = Missed::default();
            }
        }
        if advanced || !ack.held {
            self.progress(ring);
        }
        if ack.farewell {
            self.part();
        }
        Ok(())
    }

    /// Appends what the link should write next, if anything.
    pub fn fill(&mut self, ring: &Ring, config: &Config, turn: &Turn, out: &mut VecDeque<Bytes>) {
        let Some(link) = self.link.as_mut().filter(|link| !link.said_goodbye) else {
            return;
        };
        let heartbeat = || {
            encode_control(Control::Heartbeat(BusHeartbeat {
                now: turn.now,
                acked: self.acked,
                cluster: turn.cluster,
            }))
        };

        let overtaken = link.next < ring.first();
        let opening = link.opening.take();
        if overtaken || opening.is_some() {
            let age = turn.now.saturating_sub(ring.dropped_time());
            let gap = (overtaken || opening == Some(true))
                .then(|| self.missed.gap(age))
                .flatten();
            self.traffic.gaps += u64::from(gap.is_some());
            link.next = link.next.max(ring.first());
            out.push_back(encode_control(Control::Resume(BusResume {
                next: link.next,
                gap,
            })));
        }

        let mut bytes = 0;
        for frame in ring.frames_from(link.next).take(BATCH_FRAMES) {
            if bytes == 0 && turn.now.saturating_sub(frame.time) > FRESH {
                out.push_back(heartbeat());
            }
            out.push_back(frame.bytes.clone());
            link.next = frame.end;
            if frame.end > self.counted {
                self.counted = frame.end;
                self.traffic.messages += u64::from(frame.messages);
            }
            bytes += frame.bytes.len();
            if bytes >= BATCH_BYTES {
                break;
            }
        }
        self.traffic.bytes += bytes as u64;
        link.unasked_bytes += bytes;

        if turn.closing && link.next == ring.next() {
            link.said_goodbye = true;
            out.push_back(encode_control(Control::Goodbye(BusGoodbye {})));
        } else if link.heartbeat_due
            || link.unasked_bytes > config.ack_interval()
            || link.asked < turn.wanted.min(link.next)
        {
            link.heartbeat_due = false;
            link.asked = link.next;
            link.unasked_bytes = 0;
            out.push_back(heartbeat());
        }
    }
}

pub(super) fn check_position(next: u64, ring: &Ring) -> Result<(), LinkError> {
    if next > ring.next() {
        return Err(LinkError::Malformed(
            "it claims messages that were never sent",
        ));
    }
    Ok(())
}
