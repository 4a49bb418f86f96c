//! The receiving half: what this node knows of one other node's stream, across its links.

use std::collections::VecDeque;
use std::time::Duration;

use belfry_proto::peer::{BusAck, BusCounts, BusGap, BusResume};
use bytes::Bytes;
use tracing::warn;

use super::frame::{self, Control, Frame, MAX_BODY};
use super::handshake::check_cluster;
use super::{CLOCK_TOLERANCE, LinkError, Nanos, NodeName};
use crate::{Config, Gap, Message, Sink, Traffic, Wait};

/// The memory for delivery counts that the sender has not confirmed.
const MAX_COUNT_BYTES: usize = 16 << 20;
/// Keeps arithmetic on a peer's sequence numbers from overflowing.
const MAX_SEQUENCE: u64 = 1 << 62;

/// One connection from the other node.
pub struct InboundLink {
    /// Links are ranked by when their hello was answered.
    rank: u64,
    incarnation: u64,
    started: bool,
    /// The sender's time at its latest heartbeat.
    clock: Nanos,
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

/// Neighbouring frames that are delivered in one call.
#[derive(Default)]
struct Batch<'a> {
    messages: Vec<Message<'a>>,
    age: Nanos,
    counted: bool,
}

#[derive(Default)]
pub struct Receiver {
    node: u64,
    silence: u32,
    incarnation: Option<u64>,
    /// Everything below this sequence number is delivered, or was reported as a gap.
    next: u64,
    links: u64,
    /// The rank of the newest link that started.
    newest: u64,
    /// Kept until the sender confirms them, since an ack can be lost with its link.
    counts: VecDeque<BusCounts>,
    count_bytes: usize,
    ack_due: bool,
    /// Input has come that no ack has answered.
    unanswered: bool,
    /// The link is waiting for the sink.
    held: bool,
    silent_ticks: u32,
    said_goodbye: bool,
    reported_lost: bool,
    traffic: Traffic,
}

impl Receiver {
    pub fn new(node: u64, config: &Config) -> Self {
        Self {
            node,
            silence: config.ticks(config.silence),
            ..Self::default()
        }
    }

    /// Takes a hello. Also returns where that incarnation should resume, if it has linked before.
    pub fn accept(&mut self, incarnation: u64) -> (InboundLink, Option<u64>) {
        self.links += 1;
        let link = InboundLink {
            rank: self.links,
            incarnation,
            started: false,
            clock: 0,
            awaited_marker: None,
            reported: 0,
        };
        (
            link,
            (self.incarnation == Some(incarnation)).then_some(self.next),
        )
    }

    /// Delivers the whole frames that `input` starts with.
    pub fn receive(
        &mut self,
        link: &mut InboundLink,
        input: &[u8],
        cluster: Option<u64>,
        sink: &dyn Sink,
    ) -> Result<Progress, LinkError> {
        self.check(link)?;
        let mut batch = Batch::default();
        let mut consumed = 0;
        let mut wait = None;
        while let Some((frame, length)) = frame::decode(&input[consumed..], MAX_BODY)? {
            if !batch.messages.is_empty() && !batch.takes(&frame, link) {
                wait = self.deliver(&mut batch, sink);
                if wait.is_some() {
                    break;
                }
            }
            let next = self.next + batch.messages.len() as u64;
            match frame {
                Frame::Control(Control::Resume(resume)) => self.resume(link, resume, sink)?,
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
                    records,
                    ..
                } => {
                    if batch.messages.is_empty() {
                        batch.messages.reserve(input.len().min(1 << 18) / 64);
                    }
                    batch.age = link.clock.saturating_sub(time);
                    batch.counted = counted;
                    records.for_each(|message| batch.messages.push(message))?;
                    self.traffic.bytes += length as u64;
                }
                Frame::Marker { sequence, index } => {
                    // It counts as delivered only after the wait, so that a new link waits too.
                    if link.awaited_marker.replace(sequence) != Some(sequence) {
                        wait = Some(sink.marker(index));
                        break;
                    }
                    self.next += 1;
                }
                Frame::Control(Control::Heartbeat(heartbeat)) => {
                    check_cluster(cluster, heartbeat.cluster)?;
                    link.clock = heartbeat.now;
                    self.forget_counts(heartbeat.acked);
                    self.ack_due = true;
                }
                Frame::Control(Control::Goodbye(_)) => {
                    self.said_goodbye = true;
                    self.ack_due = true;
                }
                Frame::Control(_) => return Err(LinkError::Malformed("a frame is out of place")),
            }
            consumed += length;
        }
        if !batch.messages.is_empty() {
            wait = self.deliver(&mut batch, sink);
        }
        if link.started {
            self.held = wait.is_some();
            self.unanswered = true;
            self.silent_ticks = 0;
        }
        Ok(Progress { consumed, wait })
    }

    fn deliver(&mut self, batch: &mut Batch<'_>, sink: &dyn Sink) -> Option<Wait> {
        let mut counts = batch.counted.then(Vec::new);
        let age = least_age(batch.age);
        let wait = sink.deliver(self.node, &batch.messages, age, counts.as_mut());
        if let Some(counts) = counts {
            let run = BusCounts {
                first: self.next,
                counts,
            };
            self.count_bytes += memory_of(&run);
            self.counts.push_back(run);
            self.forget_counts(0);
        }
        self.next += batch.messages.len() as u64;
        self.traffic.messages += batch.messages.len() as u64;
        batch.messages.clear();
        wait
    }

    fn forget_counts(&mut self, acked: u64) {
        while let Some(run) = self
            .counts
            .pop_front_if(|run| run.first < acked || self.count_bytes > MAX_COUNT_BYTES)
        {
            self.count_bytes -= memory_of(&run);
        }
    }

    fn resume(
        &mut self,
        link: &mut InboundLink,
        resume: BusResume,
        sink: &dyn Sink,
    ) -> Result<(), LinkError> {
        if resume.next > MAX_SEQUENCE {
            return Err(LinkError::Malformed("a sequence number is out of range"));
        }
        if !link.started {
            self.start(link, sink);
        }
        if resume.next > self.next {
            self.next = resume.next;
            if let Some(gap) = resume.gap {
                self.report_gap(gap, sink);
            }
        }
        self.ack_due = true;
        Ok(())
    }

    fn start(&mut self, link: &mut InboundLink, sink: &dyn Sink) {
        self.traffic.reconnects += u64::from(self.incarnation.is_some());
        if self.incarnation != Some(link.incarnation) {
            self.report_lost(sink);
            self.incarnation = Some(link.incarnation);
            self.next = 0;
            self.said_goodbye = false;
            self.forget_counts(u64::MAX);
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

    fn report_lost(&mut self, sink: &dyn Sink) {
        if self.incarnation.is_some() && !self.said_goodbye && !self.reported_lost {
            self.reported_lost = true;
            warn!(
                node = %NodeName(self.node),
                "peer lost: it went silent or restarted without a goodbye"
            );
            sink.peer_lost(self.node);
        }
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

    /// The ack that `link` should write now, if any.
    pub fn ack(&mut self, link: &mut InboundLink) -> Option<Bytes> {
        if !self.ack_due || link.rank != self.newest {
            return None;
        }
        let reported = self.counts.partition_point(|run| run.first < link.reported);
        let ack = BusAck {
            next: self.next,
            counts: self.counts.range(reported..).cloned().collect(),
            held: self.held,
            farewell: self.said_goodbye,
        };
        link.reported = self.next;
        self.ack_due = false;
        self.unanswered = false;
        Some(frame::encode_control(Control::Ack(ack)))
    }

    pub fn unlinked(&mut self, link: &InboundLink) {
        if link.rank == self.newest {
            self.traffic.linked = false;
            self.held = false;
        }
    }

    /// To be called once every heartbeat interval.
    pub fn tick(&mut self, sink: &dyn Sink) {
        // With nothing heard nothing is said, so the sender sees a one-way stall as well.
        self.ack_due |= self.unanswered || self.held;
        if !self.held {
            self.silent_ticks = self.silent_ticks.saturating_add(1);
        }
        if self.silent_ticks > self.silence {
            self.report_lost(sink);
        }
    }

    pub fn has_ever_linked(&self) -> bool {
        self.incarnation.is_some()
    }

    pub fn said_goodbye(&self) -> bool {
        self.said_goodbye
    }

    pub fn traffic(&self) -> Traffic {
        self.traffic
    }
}

impl Batch<'_> {
    /// Whether `frame` can be taken before the batch is delivered.
    fn takes(&self, frame: &Frame<'_>, link: &InboundLink) -> bool {
        match *frame {
            Frame::Messages { time, counted, .. } => {
                counted == self.counted && link.clock.saturating_sub(time) == self.age
            }
            Frame::Control(Control::Heartbeat(_)) => true,
            _ => false,
        }
    }
}

fn least_age(by_the_senders_clock: Nanos) -> Duration {
    Duration::from_nanos(by_the_senders_clock - by_the_senders_clock / CLOCK_TOLERANCE)
}

fn memory_of(run: &BusCounts) -> usize {
    size_of::<BusCounts>() + size_of_val(run.counts.as_slice())
}
