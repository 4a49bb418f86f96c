//! The replay ring: this node's recent publishes, as frames ready for the wire.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::{Bytes, BytesMut};

use super::frame::{self, Frame};
use super::{LogPosition, Nanos};
use crate::{Message, Producer};

/// Frames are cut from blocks of this size, so that a small one costs no allocation.
const BLOCK: usize = 64 << 10;
/// A frame has one time, so it gathers messages only for this long.
const FRAME_SPAN: Nanos = 1_000_000;
/// A frame's slot in a queue that may be half empty.
const FRAME_OVERHEAD: u64 = 2 * size_of::<Stored>() as u64;

/// A set of peers, each of which has a bit. All past the 63rd share the last.
pub(super) type PeerSet = u64;

/// A number of consecutive messages, and the peers that they are not for.
type Exclusion = (u32, PeerSet);

pub(super) struct Stored {
    pub bytes: Bytes,
    /// The sequence number after its last.
    pub end: u64,
    pub time: Nanos,
    pub messages: u32,
    /// The memory that all earlier frames took.
    offset: u64,
    /// Covers all its messages, or is empty.
    exclusions: Box<[Exclusion]>,
}

impl Stored {
    /// The frame as `peer` gets it, and how many messages are in that.
    pub fn for_peer(&self, peer: PeerSet) -> (Bytes, u32) {
        let runs = (self.exclusions.iter()).map(|(count, excluded)| (*count, excluded & peer == 0));
        match runs
            .clone()
            .filter(|(_, stays)| !stays)
            .map(|(count, _)| count)
            .sum()
        {
            0 => (self.bytes.clone(), self.messages),
            skipped => (frame::filter(&self.bytes, runs), self.messages - skipped),
        }
    }
}

/// The frame that is still taking messages.
struct Open {
    first: u64,
    opened: Nanos,
    counted: bool,
    shard: bool,
    /// Where in the frame the latest channel name is.
    channel: Range<usize>,
    /// Covers its messages up to the last that excludes a peer.
    exclusions: Vec<Exclusion>,
    excluded_end: u64,
}

impl Open {
    /// Notes whom the messages from the last such note up to `end` are not for.
    fn exclude(&mut self, end: u64, peers: PeerSet) {
        let count = (end - std::mem::replace(&mut self.excluded_end, end)) as u32;
        match self.exclusions.last_mut() {
            Some((length, excluded)) if *excluded == peers => *length += count,
            _ if count > 0 => self.exclusions.push((count, peers)),
            _ => {}
        }
    }
}

#[derive(Default)]
pub(super) struct Ring {
    frames: VecDeque<Stored>,
    /// The open frame, and the unused rest of its block.
    block: BytesMut,
    open: Option<Open>,
    first: u64,
    next: u64,
    /// The memory that all sealed frames took.
    sealed: u64,
    /// When the latest message was published.
    time: Nanos,
    /// No dropped message was published later than this.
    dropped_time: Nanos,
    pub dropped_marker: Option<LogPosition>,
}

impl Ring {
    /// The oldest sequence number still held.
    pub fn first(&self) -> u64 {
        self.first
    }

    pub fn next(&self) -> u64 {
        self.next
    }

    pub fn dropped_time(&self) -> Nanos {
        self.dropped_time
    }

    pub fn push(&mut self, messages: &[Message<'_>], excluded: PeerSet, counted: bool, now: Nanos) {
        let now = now.max(self.time);
        if self
            .open
            .as_ref()
            .is_some_and(|open| now - open.opened > FRAME_SPAN)
        {
            self.seal();
        }
        self.time = now;
        for message in messages {
            self.make_room(frame::MESSAGES_HEADER + frame::record_length(message));
            let repeated = self.open.as_ref().is_some_and(|open| {
                open.shard == message.shard && self.block[open.channel.clone()] == *message.channel
            });
            let open = self.open.get_or_insert_with(|| {
                self.block.extend_from_slice(&[0; frame::MESSAGES_HEADER]);
                Open {
                    first: self.next,
                    opened: now,
                    counted,
                    shard: false,
                    channel: 0..0,
                    exclusions: Vec::new(),
                    excluded_end: self.next,
                }
            });
            frame::put_record(&mut self.block, message, repeated);
            if !repeated {
                open.shard = message.shard;
                open.channel = self.block.len() - message.channel.len()..self.block.len();
            }
            open.counted |= counted;
            if excluded != 0 {
                open.exclude(self.next, 0);
                open.exclude(self.next + 1, excluded);
            }
            self.next += 1;
        }
    }

    /// Stores one request in one frame, so that a peer gets all of it or none.
    pub fn push_request(
        &mut self,
        producer: Producer,
        messages: &[Message<'_>],
        counted: bool,
        now: Nanos,
    ) {
        self.seal();
        let records = messages.iter().map(frame::record_length).sum::<usize>();
        self.make_room(frame::MESSAGES_HEADER + frame::PRODUCER_LENGTH + records);
        self.block.extend_from_slice(&[0; frame::MESSAGES_HEADER]);
        frame::put_producer(&mut self.block, producer);
        for run in messages.chunk_by(Message::has_channel_of) {
            for (position, message) in run.iter().enumerate() {
                frame::put_record(&mut self.block, message, position > 0);
            }
        }
        self.time = now.max(self.time);
        frame::finish_messages(&mut self.block, self.next, self.time, counted);
        self.next += messages.len() as u64;
        self.store(messages.len() as u32, Box::default());
    }

    pub fn push_marker(&mut self, position: LogPosition, messages: &[Message<'_>], now: Nanos) {
        self.seal();
        self.make_room(frame::marker_length(messages));
        frame::put_marker(&mut self.block, self.next, position, messages);
        self.next += 1;
        self.time = now.max(self.time);
        self.store(messages.len() as u32, Box::default());
    }

    /// Notes that messages up to `now` were never stored. The ring must be empty.
    pub fn skip(&mut self, messages: u64, now: Nanos) {
        assert_eq!(self.first, self.next);
        self.next += messages;
        self.first = self.next;
        self.time = now.max(self.time);
        self.dropped_time = self.time;
    }

    #[inline]
    fn make_room(&mut self, length: usize) {
        if self.block.capacity() - self.block.len() < length {
            self.start_block(length);
        }
    }

    #[cold]
    fn start_block(&mut self, length: usize) {
        self.seal();
        // The unused end of the old block lives as long as its last frame.
        self.sealed += self.block.capacity() as u64;
        self.block = BytesMut::with_capacity(if length > BLOCK / 4 { length } else { BLOCK });
    }

    /// Ends the open frame, so that it can be sent or dropped.
    pub fn seal(&mut self) {
        if let Some(mut open) = self.open.take() {
            if !open.exclusions.is_empty() {
                open.exclude(self.next, 0);
            }
            frame::finish_messages(&mut self.block, open.first, self.time, open.counted);
            self.store((self.next - open.first) as u32, open.exclusions.into());
        }
    }

    fn store(&mut self, messages: u32, exclusions: Box<[Exclusion]>) {
        let bytes = self.block.split().freeze();
        let offset = self.sealed;
        self.sealed += (bytes.len() + size_of_val(&*exclusions)) as u64 + FRAME_OVERHEAD;
        self.frames.push_back(Stored {
            bytes,
            end: self.next,
            time: self.time,
            messages,
            offset,
            exclusions,
        });
    }

    /// The sealed frames from the one that holds `sequence`.
    pub fn frames_from(&self, sequence: u64) -> impl Iterator<Item = &Stored> {
        // A link that keeps up wants only the last frame.
        let start = match self.frames.len().checked_sub(2) {
            Some(before_last) if self.frames[before_last].end == sequence => before_last + 1,
            _ => self.frames.partition_point(|frame| frame.end <= sequence),
        };
        self.frames.range(start..)
    }

    /// Where the sealed frames published at `time` or later begin.
    pub fn sequence_at(&self, time: Nanos) -> u64 {
        let older = self.frames.partition_point(|frame| frame.time < time);
        older
            .checked_sub(1)
            .map_or(self.first, |last| self.frames[last].end)
    }

    /// A position for [`Self::bytes_after`].
    pub fn offset_of(&self, sequence: u64) -> u64 {
        self.frames_from(sequence)
            .next()
            .map_or(self.sealed, |frame| frame.offset)
    }

    /// The memory held from `offset` on.
    pub fn bytes_after(&self, offset: u64) -> u64 {
        let start = self
            .frames
            .front()
            .map_or(self.sealed, |frame| frame.offset);
        self.sealed + self.block.len() as u64 - offset.max(start)
    }

    pub fn bytes(&self) -> u64 {
        self.bytes_after(0)
    }

    /// Drops the oldest sealed frame, if `unwanted` says so given the ring's size.
    pub fn pop_if(&mut self, unwanted: impl FnOnce(&Stored, u64) -> bool) -> Option<Stored> {
        let bytes = self.bytes();
        let frame = self.frames.pop_front_if(|frame| unwanted(frame, bytes))?;
        self.first = frame.end;
        self.dropped_time = frame.time;
        if let Ok(Some((Frame::Marker { position, .. }, _))) =
            frame::decode(&frame.bytes, usize::MAX)
        {
            self.dropped_marker = Some(position);
        }
        Some(frame)
    }

    /// Gives back the queue space of a backlog that is gone.
    pub fn shrink(&mut self) {
        self.frames.shrink_to((2 * self.frames.len()).max(4096));
    }
}
