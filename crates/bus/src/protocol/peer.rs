//! The sender's view of one peer: its cursor in the ring, its health, its interests and its link.

use std::collections::VecDeque;

use belfry_proto::peer::{
    BusAck, BusGap, BusHeartbeat, BusHello, BusInterest, BusLogPosition, BusResume,
};
use bytes::Bytes;

use super::clock::{at_least, at_most};
use super::frame::{Control, encode_control};
use super::interest::InterestTable;
use super::link::{Link, Turn};
use super::missed::Missed;
use super::ring::{PeerSet, Ring};
use super::{InterestKey, LinkError, LogPosition, Nanos};
use crate::{Config, PeerStatus, Traffic};

pub(super) struct Peer {
    /// The node and incarnation that last answered.
    pub identity: Option<(u64, u64)>,
    pub bit: PeerSet,
    /// Earlier frames were stored when the bit meant another peer or incarnation.
    bit_since: u64,
    pub acked: u64,
    acked_offset: u64,
    /// Someone waits for its acks up to here.
    wanted: u64,
    /// The end of the messages that it had a subscriber for.
    interested_end: u64,
    /// The end of the publishes that were answered without it.
    pub owed: u64,
    /// Covers everything from `acked` to the start of the ring.
    pub missed: Missed,
    /// When a shard message last went to nobody before this was a peer, until it has been told.
    pub omitted: Option<Nanos>,
    interests: InterestTable,
    interests_until: Nanos,
    link: Option<Link>,
    /// Set until the link's first frame is written: whether the peer lacks dropped frames.
    opening: Option<bool>,
    /// Since it last made progress: the ticks, and the time of that here and by its own clock.
    stalled_ticks: u32,
    progress_at: (Nanos, Option<Nanos>),
    leased_until: Nanos,
    pub live: bool,
    /// One of the two nodes has said goodbye.
    pub parted: bool,
    refused: bool,
    pub is_outdated: bool,
    /// How far it may lag while it catches up after an absence.
    allowance: u64,
    /// The end of what `traffic` has counted.
    counted: u64,
    traffic: Traffic,
}

impl Peer {
    /// A peer of which nothing is known. It is taken to be live until it fails to answer.
    pub fn new(bit: PeerSet, ring: &Ring, omitted: Option<Nanos>, now: Nanos) -> Self {
        Self {
            identity: None,
            bit,
            bit_since: ring.next(),
            acked: 0,
            acked_offset: 0,
            wanted: 0,
            interested_end: 0,
            owed: ring.next(),
            missed: if ring.first() > 0 {
                Missed::all()
            } else {
                Missed::default()
            },
            omitted,
            interests: InterestTable::default(),
            interests_until: 0,
            link: None,
            opening: None,
            stalled_ticks: 0,
            progress_at: (now, None),
            leased_until: 0,
            live: true,
            parted: false,
            refused: false,
            is_outdated: false,
            allowance: ring.bytes(),
            counted: 0,
            traffic: Traffic::default(),
        }
    }

    /// Until when it may have been promised that nothing is answered without it.
    pub fn leased_until(&self) -> Nanos {
        if self.live { self.leased_until } else { 0 }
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

    /// `None` while the peer counts as wanting everything.
    #[inline]
    pub fn interests(&self, now: Nanos) -> Option<&InterestTable> {
        (now < self.interests_until && self.interests.len().is_some()).then_some(&self.interests)
    }

    /// The keys of its resumable subscriptions, while it can be heard to keep them.
    pub fn resumable_keys(&self) -> impl Iterator<Item = InterestKey> {
        (self.link.iter()).flat_map(|_| self.interests.keys().filter_map(InterestKey::of_resumable))
    }

    pub fn forget_interests(&mut self) {
        self.interests = InterestTable::default();
        self.interests_until = 0;
    }

    pub fn take_interests(&mut self, frame: &BusInterest, ring: &Ring, config: &Config) {
        let before = self.interests.version;
        self.interests.apply(frame, config.max_interests());
        if let Some(link) = self
            .link
            .as_mut()
            .filter(|_| self.interests.version > before)
        {
            (link.confirmation_due, link.confirmation_after) = (true, ring.next());
        }
    }

    /// Has the messages up to `end` written at once.
    pub fn forward(&mut self, end: u64) {
        self.interested_end = end;
        if let Some(link) = &mut self.link {
            link.due = end;
        }
    }

    /// Has the messages so far go with a later write.
    pub fn forward_lazily(&mut self, now: Nanos) {
        if let Some(link) = &mut self.link {
            link.lazy_since.get_or_insert(now);
        }
    }

    pub fn lazy_since(&self) -> Option<Nanos> {
        self.link.as_ref()?.lazy_since
    }

    pub fn end_lazy_wait(&mut self, ring: &Ring) {
        if let Some(link) = &mut self.link {
            (link.due, link.lazy_since) = (ring.next(), None);
        }
    }

    /// Has the messages up to `end` written and acknowledged at once.
    pub fn want_ack(&mut self, end: u64) {
        self.wanted = end;
    }

    pub fn lacks_wanted_messages(&self) -> bool {
        self.acked < self.interested_end
    }

    /// Starts a link. `hello` answers the one that this node sent at `asked_at`.
    pub fn link(&mut self, hello: &BusHello, asked_at: Nanos, now: Nanos, ring: &Ring) {
        // It is owed what was published since it booted, and that was no earlier than this.
        let booted = asked_at.saturating_sub(at_most(hello.now));
        let (start, lacks_dropped) = match hello.next {
            Some(next) => (next, next < ring.first()),
            None => (ring.sequence_at(booted), ring.dropped_time() >= booted),
        };
        let next = start.max(self.acked).max(ring.first());
        self.omitted.take_if(|omitted| *omitted < booted);
        self.traffic.reconnects += u64::from(self.identity.is_some());
        self.traffic.replays += u64::from(next < ring.next());
        let identity = Some((hello.node, hello.incarnation));
        if std::mem::replace(&mut self.identity, identity) != identity {
            self.bit_since = ring.next();
        }
        (self.parted, self.refused) = (false, false);
        self.link = Some(Link::new(next, self.is_outdated));
        self.opening = Some(lacks_dropped);
        self.progress(ring, now, hello.now);
    }

    pub fn unlink(&mut self) {
        self.link = None;
        self.traffic.linked = false;
    }

    pub fn part(&mut self) {
        self.parted = true;
        self.end();
    }

    /// Nothing listens at its address, so its process has ended.
    pub fn refuse(&mut self) {
        self.refused = true;
        self.end();
    }

    /// Its next incarnation may be up at any moment, with other interests.
    fn end(&mut self) {
        self.live = false;
        self.interests_until = 0;
    }

    fn progress(&mut self, ring: &Ring, now: Nanos, their_time: Nanos) {
        self.stalled_ticks = 0;
        self.progress_at = (now, Some(their_time));
        if !self.live && !self.parted {
            self.live = true;
            self.allowance = self.lag(ring);
        }
    }

    pub fn tick(&mut self, config: &Config, now: Nanos) {
        self.stalled_ticks = self.stalled_ticks.saturating_add(1);
        // The ticks spare the peers of a node that was itself frozen, and the clock keeps the lease.
        self.live &= self.stalled_ticks <= config.ticks(config.stall)
            || now < self.progress_at.0 + config.lease();
        if let Some(link) = &mut self.link {
            link.heartbeat_due = true;
            link.silent_ticks = link.silent_ticks.saturating_add(1);
            link.is_silent = link.silent_ticks > config.ticks(config.silence);
        }
    }

    pub fn check_link(&self) -> Result<(), LinkError> {
        match &self.link {
            Some(link) if !link.is_silent => Ok(()),
            _ => Err(LinkError::Silent),
        }
    }

    pub fn acknowledge(&mut self, ack: &BusAck, ring: &Ring, now: Nanos) -> Result<(), LinkError> {
        let link = self.link.as_mut().ok_or(LinkError::Closed)?;
        check_position(ack.next, ring)?;
        (link.silent_ticks, link.is_silent) = (0, false);
        self.traffic.linked = true;
        self.omitted = None;
        if !self.parted {
            self.interests_until = self.interests_until.max(ack.interests_until);
        }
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
            self.progress(ring, now, ack.now);
        }
        if ack.farewell {
            self.part();
        }
        Ok(())
    }

    pub fn has_work(&self, ring: &Ring, config: &Config, closing: bool) -> bool {
        self.link.as_ref().is_some_and(|link| {
            !link.said_goodbye && (closing || link.has_work(ring, config, self.wanted))
        })
    }

    /// Appends what the link should write next. The ring must be sealed.
    pub fn fill(
        &mut self,
        ring: &Ring,
        config: &Config,
        (cluster, closing): (Option<u64>, bool),
        now: Nanos,
        out: &mut VecDeque<Bytes>,
    ) {
        let Some(link) = &mut self.link else { return };
        let overtaken = link.next < ring.first();
        let opening = self.opening.take();
        if overtaken || opening.is_some() {
            let gap = (overtaken || opening == Some(true))
                .then(|| self.missed.gap(now.saturating_sub(ring.dropped_time())))
                .flatten();
            let omitted = opening.and(self.omitted).map(|time| BusGap {
                all: true,
                age: now.saturating_sub(time),
                ..BusGap::default()
            });
            self.traffic.gaps += u64::from(gap.is_some() || omitted.is_some());
            link.next = link.next.max(ring.first());
            out.push_back(encode_control(Control::Resume(BusResume {
                next: link.next,
                gap,
                omitted,
                dropped_marker: (ring.dropped_marker)
                    .map(|LogPosition { index, ordinal }| BusLogPosition { index, ordinal }),
            })));
        }
        self.leased_until = self.progress_at.0 + config.lease();
        let covered = |their_time: Nanos| their_time.saturating_add(at_least(config.lease()));
        let turn = Turn {
            heartbeat: BusHeartbeat {
                now,
                acked: self.acked,
                cluster,
                quiet: false,
                interests: self.interests.version,
                covered_until: self.progress_at.1.filter(|_| self.live).map_or(0, covered),
            },
            owed: self.owed,
            wanted: self.wanted,
            bit: (self.bit, self.bit_since),
            closing,
        };
        link.fill(
            ring,
            config,
            &turn,
            (&mut self.traffic, &mut self.counted),
            out,
        );
    }

    /// The sending side of its status, but for its address.
    pub fn status(&self, ring: &Ring, now: Nanos) -> PeerStatus {
        PeerStatus {
            node: self.identity.map(|(node, _)| node),
            live: self.live && self.identity.is_some(),
            lag_bytes: self.lag(ring),
            refused: self.refused,
            interests: self
                .interests(now)
                .and_then(InterestTable::len)
                .map(|keys| keys as u64),
            interest_bytes: self.interests.bytes() as u64,
            sent: self.traffic,
            ..PeerStatus::default()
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
