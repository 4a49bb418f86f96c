//! The receiving half: what this node knows of one other node's stream, across its links.

use std::collections::VecDeque;
use std::time::Duration;

use belfry_proto::peer::{BusAck, BusGap, BusHeartbeat, BusHello, BusLogPosition, BusResume};
use bytes::Bytes;
use tracing::warn;

use super::clock::at_least;
use super::counts::Counts;
use super::debt::Debt;
use super::frame::{self, Control, Frame, MAX_BODY, Records};
use super::handshake::check_cluster;
use super::logged::Logged;
use super::undelivered::Undelivered;
use super::{Announcer, Identity, LinkError, LogPosition, LogSource, Nanos, NodeName};
use crate::{Arrival, Config, Gap, Place, Sink, Traffic, Wait};

/// Keeps arithmetic on a peer's sequence numbers from overflowing.
const MAX_SEQUENCE: u64 = 1 << 62;
const OUT_OF_RANGE: LinkError = LinkError::Malformed("a sequence number is out of range");

/// One connection from the other node.
pub struct InboundLink {
    /// Links are ranked by when their hello was answered.
    rank: u64,
    hello: BusHello,
    accepted_at: Nanos,
    has_leases: bool,
    started: bool,
    /// The sender's time at its latest heartbeat.
    clock: Nanos,
    /// The id of its table of this node's interests, and the version that it has confirmed.
    table: Option<u64>,
    table_version: u64,
    /// The sequence number of the marker that was last waited for.
    awaited_marker: Option<u64>,
    /// Counts below this sequence number have been written to this link.
    reported: u64,
}

impl InboundLink {
    /// Whether the sender has chosen to use this connection.
    pub fn is_started(&self) -> bool {
        self.started
    }
}

/// What came of [`Receiver::receive`].
pub struct Progress {
    pub consumed: usize,
    /// Must finish before the next call, which is then due even with no new input.
    pub wait: Option<Wait>,
}

#[derive(Default)]
pub struct Receiver {
    node: u64,
    lease: Nanos,
    silence: u32,
    /// After this many silent ticks, the peer is taken to have ended.
    patience: u32,
    incarnation: Option<u64>,
    previous_incarnation: Option<u64>,
    /// Everything below this sequence number is delivered, or was reported as a gap.
    next: u64,
    links: u64,
    /// The rank of the newest link that started.
    newest: u64,
    counts: Counts,
    debt: Debt,
    logged: Logged,
    ack_due: bool,
    /// Input has come that no ack has answered.
    unanswered: bool,
    /// The link is waiting for the sink.
    held: bool,
    silent_ticks: u32,
    reported_lost: bool,
    traffic: Traffic,
}

impl Receiver {
    pub fn new(node: u64, config: &Config) -> Self {
        Self {
            node,
            lease: config.lease(),
            silence: config.ticks(config.silence),
            patience: config
                .ticks(config.ring_age.max(config.silence))
                .saturating_add(1),
            ..Self::default()
        }
    }

    /// Takes a hello. Also returns where that incarnation should resume, if it has linked before.
    pub fn accept(
        &mut self,
        ours: &Identity,
        hello: BusHello,
        now: Nanos,
    ) -> (InboundLink, Option<u64>) {
        self.links += 1;
        let link = InboundLink {
            rank: self.links,
            hello,
            accepted_at: now,
            has_leases: ours.shares_leases_with(&hello),
            started: false,
            clock: 0,
            table: None,
            table_version: 0,
            awaited_marker: None,
            reported: 0,
        };
        (
            link,
            (self.incarnation == Some(hello.incarnation)).then_some(self.next),
        )
    }

    /// Delivers the whole frames that `input` starts with.
    pub fn receive(
        &mut self,
        link: &mut InboundLink,
        input: &[u8],
        cluster: Option<u64>,
        now: Nanos,
        sink: &dyn Sink,
    ) -> Result<Progress, LinkError> {
        self.check(link)?;
        let mut batch = Undelivered::default();
        // A heartbeat vouches for the frames before it, so it counts once those are delivered.
        let mut heartbeat = None;
        let mut consumed = 0;
        let mut wait = None;
        while wait.is_none()
            && let Some((frame, length)) = frame::decode(&input[consumed..], MAX_BODY)?
        {
            if batch.len() > 0 && !batch.takes(&frame, link.clock) {
                wait = self.deliver(&mut batch, sink);
                continue;
            }
            let next = self.next + batch.len();
            match frame {
                Frame::Control(Control::Resume(resume)) => self.resume(link, resume, now, sink)?,
                _ if !link.started => {
                    return Err(LinkError::Malformed("it did not say where it resumes"));
                }
                Frame::Messages { sequence, .. } | Frame::Marker { sequence, .. }
                    if sequence != next =>
                {
                    if sequence > next {
                        return Err(LinkError::Malformed("it skipped a sequence number"));
                    }
                    // An older link delivered this frame after the hello was answered.
                }
                Frame::Messages {
                    time,
                    counted,
                    producer,
                    records,
                    ..
                } => {
                    if batch.len() == 0 {
                        batch.messages.reserve(input.len().min(1 << 18) / 64);
                        batch.age = link.clock.saturating_sub(time);
                        (batch.counted, batch.producer) = (counted, producer);
                    }
                    batch.add(records)?;
                    if self.next + batch.len() > MAX_SEQUENCE {
                        return Err(OUT_OF_RANGE);
                    }
                    self.traffic.bytes += length as u64;
                }
                Frame::Marker {
                    position, records, ..
                } => {
                    wait = self.pass_marker(link, position, records, sink)?;
                    if self.next == next {
                        break;
                    }
                }
                Frame::Control(Control::Heartbeat(latest)) => {
                    check_cluster(cluster, latest.cluster)?;
                    link.clock = latest.now;
                    self.ack_due |= !latest.quiet;
                    heartbeat = Some(latest);
                }
                Frame::Control(Control::Goodbye(_)) => {
                    self.debt.note_goodbye();
                    self.ack_due = true;
                }
                Frame::Control(_) => return Err(LinkError::Malformed("a frame is out of place")),
            }
            consumed += length;
        }
        if batch.len() > 0 {
            wait = self.deliver(&mut batch, sink);
        }
        if let Some(BusHeartbeat {
            acked,
            interests,
            covered_until,
            ..
        }) = heartbeat
        {
            self.counts.forget(acked);
            self.debt.renew(covered_until, self.lease);
            link.table_version = interests;
        }
        if link.started {
            self.held = wait.is_some();
            self.unanswered = true;
            self.silent_ticks = 0;
        }
        Ok(Progress { consumed, wait })
    }

    fn deliver(&mut self, batch: &mut Undelivered<'_>, sink: &dyn Sink) -> Option<Wait> {
        let (first, incarnation) = (self.next, self.incarnation.unwrap_or_default());
        self.next += batch.len();
        self.traffic.messages += batch.messages.len() as u64;
        let (age, counted, producer) = (least_age(batch.age), batch.counted, batch.producer);
        let mut wait = None;
        batch.drain(|distance, messages| {
            let sequence = first + distance;
            let arrival = Arrival {
                peer: self.node,
                place: Place::Stream {
                    incarnation,
                    sequence,
                },
                age,
                producer,
            };
            let mut counts = counted.then(Vec::new);
            wait = sink
                .deliver(arrival, messages, counts.as_mut())
                .or(wait.take());
            if let Some(counts) = counts {
                self.counts.add(sequence, counts);
            }
        });
        wait
    }

    /// Moves past a marker, unless it has to be waited for first.
    fn pass_marker(
        &mut self,
        link: &mut InboundLink,
        position: LogPosition,
        records: Records<'_>,
        sink: &dyn Sink,
    ) -> Result<Option<Wait>, LinkError> {
        let mut copies = Vec::new();
        if link.has_leases {
            if !self.logged.lacks(position) {
                self.next += 1;
                return Ok(None);
            }
            records.for_each_message(|message| copies.push(message))?;
        }
        // It counts as delivered only after the wait, so that a new link waits too.
        if link.awaited_marker.replace(self.next) != Some(self.next)
            && let Some(wait) = sink.marker(position.index, &copies)
        {
            return Ok(Some(wait));
        }
        self.next += 1;
        if copies.is_empty() {
            return Ok(None);
        }
        self.logged.deliver(position);
        let arrival = Arrival {
            peer: self.node,
            place: Place::Log(position),
            age: Duration::ZERO,
            producer: None,
        };
        Ok(sink.deliver(arrival, &copies, None))
    }

    /// Whether the log should deliver the publishes at `position`, rather than the bus.
    pub fn takes_from_log(&mut self, source: LogSource, position: LogPosition) -> bool {
        let incarnation = Some(source.incarnation);
        let delivered = if incarnation == self.incarnation {
            self.next
        } else {
            0
        };
        let is_bus_behind = delivered < source.after && incarnation != self.previous_incarnation;
        self.logged
            .offer(position, source.incarnation, is_bus_behind)
    }

    fn resume(
        &mut self,
        link: &mut InboundLink,
        resume: BusResume,
        now: Nanos,
        sink: &dyn Sink,
    ) -> Result<(), LinkError> {
        if resume.next > MAX_SEQUENCE {
            return Err(OUT_OF_RANGE);
        }
        if !link.started {
            self.start(link, now, sink);
        }
        if let Some(BusLogPosition { index, ordinal }) = resume.dropped_marker {
            self.logged.deliver(LogPosition { index, ordinal });
        }
        let dropped = resume.gap.filter(|_| resume.next > self.next);
        let has_jumped = resume.next > self.next;
        self.next = self.next.max(resume.next);
        sink.resumed(self.node, link.hello.incarnation, self.next, has_jumped);
        for gap in dropped.into_iter().chain(resume.omitted) {
            self.report_gap(gap, sink);
        }
        self.ack_due = true;
        Ok(())
    }

    fn start(&mut self, link: &mut InboundLink, now: Nanos, sink: &dyn Sink) {
        self.traffic.reconnects += u64::from(self.incarnation.is_some());
        let incarnation = link.hello.incarnation;
        if self.incarnation != Some(incarnation) {
            self.report_lost(sink);
            let owed = (self.debt).settle_on_return(
                self.incarnation,
                &link.hello,
                link.has_leases,
                link.accepted_at,
            );
            let has_lost_copies = self.logged.give_up(|sender| sender != incarnation);
            self.report_debt(has_lost_copies.then_some(now).or(owed), now, sink);
            self.previous_incarnation = self.incarnation.replace(incarnation);
            self.next = 0;
            self.counts.forget(u64::MAX);
        }
        link.started = true;
        self.newest = link.rank;
        self.traffic.linked = true;
        self.reported_lost = false;
        self.silent_ticks = 0;
    }

    fn report_gap(&mut self, gap: BusGap, sink: &dyn Sink) {
        let plain = gap.channels.into_iter().map(|name| (false, name));
        let shard = gap.shard_channels.into_iter().map(|name| (true, name));
        let (channels, lost) = if gap.all {
            ("any".to_owned(), Gap::All)
        } else {
            (
                (plain.len() + shard.len()).to_string(),
                Gap::Channels(plain.chain(shard).collect()),
            )
        };
        warn!(node = %NodeName(self.node), %channels, "gap: a peer no longer has messages that this node missed");
        self.traffic.gaps += 1;
        sink.gap(self.node, lost, least_age(gap.age));
    }

    /// Tells the subscribers of publishes that may have been answered `until` then and never came.
    fn report_debt(&mut self, until: Option<Nanos>, now: Nanos, sink: &dyn Sink) {
        if let Some(until) = until {
            warn!(node = %NodeName(self.node), "gap: a peer is gone, and may have answered publishes that this node missed");
            self.traffic.gaps += 1;
            sink.gap(
                self.node,
                Gap::All,
                Duration::from_nanos(now.saturating_sub(until)),
            );
        }
    }

    fn report_lost(&mut self, sink: &dyn Sink) {
        if self.incarnation.is_some() && !self.said_goodbye() && !self.reported_lost {
            self.reported_lost = true;
            warn!(node = %NodeName(self.node), "peer lost: it went silent or restarted without a goodbye");
            sink.peer_lost(self.node);
        }
    }

    /// Nothing listens any more where `incarnation` did.
    pub fn note_refusal(&mut self, incarnation: u64, now: Nanos) {
        let has_ended = self.incarnation == Some(incarnation);
        self.debt.note_refusal(has_ended, self.lease, now);
    }

    /// The peer has left the cluster, or another node has its address.
    pub fn retire(&mut self, now: Nanos, sink: &dyn Sink) {
        sink.retired(self.node);
        let owed = self.debt.retire(now);
        self.give_up(owed, now, sink);
    }

    fn give_up(&mut self, owed: Option<Nanos>, now: Nanos, sink: &dyn Sink) {
        let has_lost_copies = self.logged.give_up(|_| true);
        self.report_debt(has_lost_copies.then_some(now).or(owed), now, sink);
    }

    /// Fails if the link should end.
    pub fn check(&self, link: &InboundLink) -> Result<(), LinkError> {
        if link.rank < self.newest {
            Err(LinkError::Fenced)
        } else if link.started && self.silent_ticks > self.silence {
            Err(LinkError::Silent)
        } else {
            Ok(())
        }
    }

    /// Appends what `link` should write now, if anything: new interests, and an ack.
    pub fn fill(
        &mut self,
        link: &mut InboundLink,
        announcer: &mut Announcer,
        now: Nanos,
        out: &mut VecDeque<Bytes>,
    ) {
        if link.rank != self.newest {
            return;
        }
        if link.has_leases {
            let open = || announcer.open(self.node, link.hello.max_interests, now);
            let table = *link.table.get_or_insert_with(open);
            announcer.acknowledged(table, link.table_version, now);
            announcer.fill(table, out);
        }
        if !std::mem::take(&mut self.ack_due) {
            return;
        }
        self.unanswered = false;
        out.push_back(frame::encode_control(Control::Ack(BusAck {
            next: self.next,
            counts: self
                .counts
                .since(std::mem::replace(&mut link.reported, self.next)),
            held: self.held,
            farewell: self.said_goodbye(),
            now,
            interests_until: (link.table)
                .map_or(0, |table| announcer.grant_lease(table, link.clock, now)),
        })));
    }

    pub fn unlinked(&mut self, link: &InboundLink, announcer: &mut Announcer) {
        if let Some(table) = link.table {
            announcer.close(table);
        }
        if link.rank == self.newest {
            self.traffic.linked = false;
            self.held = false;
        }
    }

    /// To be called once every heartbeat interval.
    pub fn tick(&mut self, now: Nanos, sink: &dyn Sink) {
        // With nothing heard nothing is said, so the sender sees a one-way stall as well.
        self.ack_due |= self.unanswered || self.held;
        if !self.held {
            self.silent_ticks = self.silent_ticks.saturating_add(1);
        }
        if self.silent_ticks > self.silence {
            self.report_lost(sink);
        }
        self.traffic.is_in_doubt = self.incarnation.is_some()
            && self.silent_ticks < self.patience
            && self.debt.may_be_owed(now);
        if self.silent_ticks == self.patience && !self.is_blank() {
            let owed = self.debt.settle(now);
            self.give_up(owed, now, sink);
        }
    }

    /// Whether it has nothing to remember.
    pub fn is_blank(&self) -> bool {
        self.incarnation.is_none() && self.logged.is_blank()
    }

    pub fn said_goodbye(&self) -> bool {
        self.debt.said_goodbye()
    }

    pub fn traffic(&self) -> Traffic {
        Traffic {
            position: self.incarnation.map(|incarnation| (incarnation, self.next)),
            ..self.traffic
        }
    }
}

fn least_age(by_the_senders_clock: Nanos) -> Duration {
    Duration::from_nanos(at_least(by_the_senders_clock))
}
