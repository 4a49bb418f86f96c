//! Puts a run of messages into the outboxes of its subscribers.

use std::sync::Arc;

use belfry_resp::put_bulk_length;
use foldhash::HashSet;
use smallvec::SmallVec;

use crate::chunk::{Chunk, Memory};
use crate::format::Run;
use crate::outbox::{Common, State};
use crate::patterns::Pattern;
use crate::pressure::Need;
use crate::subscriber_set::{Member, SubscriberSet};
use crate::{Broker, Format, Message, Namespace, Origin, Pressure};

/// From this size a run is shared between outboxes; below it, copying is cheaper.
const SHARE_FROM: usize = 2 * 1024;
/// From this size a payload is a chunk of its own, which all its RESP subscribers share.
const APART_FROM: usize = 128 * 1024;
/// A subscriber this far behind shares even small runs, so that many stalled ones hold one copy.
const COPY_BACKLOG: usize = 128 * 1024;

/// The state of one batch's deliveries.
pub(crate) struct Delivery<'a> {
    common: &'a Common,
    origin: Origin<'a>,
    /// Those of the current run. `origin` has those of the later ones.
    keys: &'a [&'a [u8]],
    /// The current run in each format, made when first needed.
    encodings: [Encoding; 4],
    /// The current message's payload, if it is large.
    payload: Option<Arc<Chunk>>,
    /// The size of the runs served so far.
    burst: usize,
    pressure: Pressure,
    messages: u64,
    bytes: u64,
}

impl<'a> Delivery<'a> {
    pub(crate) fn new(common: &'a Common, origin: Origin<'a>) -> Self {
        Self {
            common,
            origin,
            keys: &[],
            encodings: Default::default(),
            payload: None,
            burst: 0,
            pressure: Pressure::default(),
            messages: 0,
            bytes: 0,
        }
    }

    pub(crate) fn finish(self) -> Pressure {
        self.common
            .counters
            .count_deliveries(self.messages, self.bytes);
        self.pressure
    }

    /// Returns the deliveries per message.
    ///
    /// Subscriber sets stay locked while they are served, so nothing follows an unsubscribe confirmation.
    pub(crate) fn deliver(
        &mut self,
        broker: &Broker,
        messages: &[Message<'_>],
        candidates: &[Arc<Pattern>],
    ) -> u64 {
        let Message { shard, channel, .. } = messages[0];
        self.keys = (self.origin.keys.split_off(..messages.len())).unwrap_or_default();
        let mut patterns = SmallVec::<[&Pattern; 4]>::new();
        candidates
            .iter()
            .filter(|pattern| pattern.confirms(channel))
            .for_each(|pattern| patterns.push(pattern));
        let namespace = if shard {
            Namespace::Shard
        } else {
            Namespace::Channel
        };
        let is_used = broker.subscriptions_in(namespace) > 0;
        let by_name = is_used
            .then(|| broker.channels(shard).get(channel))
            .flatten();
        let deliveries = match (by_name.as_deref(), patterns.as_slice()) {
            (None, []) => 0,
            (Some(subscribers), []) => {
                self.adopt_encoding(messages);
                self.serve(subscribers, self.run(messages, None))
            }
            (None, [pattern]) => self.serve(
                &pattern.subscribers.read(),
                self.run(messages, Some(&pattern.text)),
            ),
            (by_name, patterns) => self.serve_several(broker, by_name, patterns, messages),
        };
        drop(by_name);
        self.payload = None;
        self.origin.position = self
            .origin
            .position
            .map(|first| first.after(messages.len()));
        broker.enforce_total_backlog();
        deliveries
    }

    #[inline]
    fn run<'r>(&self, messages: &'r [Message<'r>], pattern: Option<&'r [u8]>) -> Run<'r>
    where
        'a: 'r,
    {
        let commands = self.origin.buffer.filter(|_| self.origin.is_resp);
        Run {
            messages,
            pattern,
            position: self.origin.position,
            commands: commands.map(|buffer| &buffer[..]),
        }
    }

    /// Shares the origin's encoding, if it is that of these messages and worth sharing.
    #[inline]
    fn adopt_encoding(&mut self, messages: &[Message<'_>]) {
        if let Some((count, encoded)) = self.origin.resumable.take()
            && count == messages.len()
            && encoded.len() >= SHARE_FROM
        {
            let chunk = Chunk::of_payload(encoded, Some(encoded), &self.common.memory);
            self.encodings[Format::Resumable as usize].shared = Some(Arc::new(chunk));
        }
    }

    fn serve_several(
        &mut self,
        broker: &Broker,
        by_name: Option<&SubscriberSet>,
        patterns: &[&Pattern],
        messages: &[Message<'_>],
    ) -> u64 {
        // Holding several cannot deadlock: the index lock admits one writer at a time.
        let guards: SmallVec<[_; 4]> = patterns
            .iter()
            .map(|pattern| pattern.subscribers.read())
            .collect();
        let by_pattern = guards
            .iter()
            .zip(patterns)
            .map(|(subscribers, pattern)| (&**subscribers, Some(&*pattern.text)));
        let sets: SmallVec<[_; 4]> = by_name
            .map(|subscribers| (subscribers, None))
            .into_iter()
            .chain(by_pattern)
            .collect();
        // A connection in two sets must get both copies of a message before the next message.
        // Large payloads go one by one too, so that the sets can share them.
        let one_by_one = messages.len() > 1
            && (messages
                .iter()
                .any(|message| message.payload.len() >= APART_FROM)
                || overlap(sets.iter().map(|(subscribers, _)| *subscribers)));
        let (mut deliveries, mut keys) = (0, self.keys);
        let mut position = self.origin.position;
        for messages in messages.chunks(if one_by_one { 1 } else { messages.len() }) {
            self.keys = keys.split_off(..messages.len()).unwrap_or_default();
            deliveries = 0;
            for &(subscribers, pattern) in &sets {
                deliveries += self.serve(
                    subscribers,
                    Run {
                        position,
                        ..self.run(messages, pattern)
                    },
                );
                broker.enforce_total_backlog();
            }
            self.payload = None;
            position = position.map(|first| first.after(messages.len()));
        }
        deliveries
    }

    #[inline]
    fn serve(&mut self, subscribers: &SubscriberSet, run: Run<'_>) -> u64 {
        let memory = &self.common.memory;
        let size = run.estimated_size();
        let mut served = 0;
        if let [message] = run.messages
            && message.payload.len() >= APART_FROM
        {
            let (mut payload, buffer) = (self.payload.take(), self.origin.buffer);
            let set_apart = || Arc::new(Chunk::of_payload(message.payload, buffer, memory));
            for member in subscribers.members() {
                served += self.give(member, run, |state, encodings| match state.format {
                    format if format.is_grpc() => {
                        encodings[format as usize].share(run, size, state, memory)
                    }
                    _ => frame_around(run, payload.get_or_insert_with(set_apart), state, memory),
                });
            }
            self.payload = payload;
        } else if let SubscriberSet::One(member) = subscribers {
            served += self.give(member, run, |state, encodings| {
                let (format, encoding) = (state.format, &mut encodings[state.format as usize]);
                if encoding.shared.is_some() {
                    return encoding.share(run, size, state, memory);
                }
                state
                    .queue
                    .write(size, memory, |out| run.encode(format, out))
            });
        } else {
            let may_copy = size < SHARE_FROM && self.common.has_room();
            for member in subscribers.members() {
                served += self.give(member, run, |state, encodings| {
                    let encoding = &mut encodings[state.format as usize];
                    if may_copy && state.backlog < COPY_BACKLOG {
                        let bytes = encoding.bytes(run, state.format, size);
                        state
                            .queue
                            .write(bytes.len(), memory, |out| out.extend_from_slice(bytes))
                    } else {
                        encoding.share(run, size, state, memory)
                    }
                });
            }
        }
        self.encodings.iter_mut().for_each(Encoding::clear);
        self.burst += size;
        self.messages += served * run.messages.len() as u64;
        served
    }

    /// Lets `enqueue` add to the member's queue and say how many bytes that took. Returns 1 if it did.
    #[inline(always)]
    fn give(
        &mut self,
        member: &Member,
        run: Run<'_>,
        enqueue: impl FnOnce(&mut State, &mut [Encoding; 4]) -> usize,
    ) -> u64 {
        let is_publisher = |id| id == member.outbox.id();
        if !member.was_there(self.origin.published_at)
            || self.origin.except.is_some_and(is_publisher)
        {
            return 0;
        }
        let mut given = 0;
        member.outbox.push(self.burst, |state| {
            if state.format == Format::Resumable && run.position.is_none() {
                return;
            }
            let bytes = match &state.key_filter {
                Some(may_read) if !self.keys.iter().all(|key| may_read(key)) => {
                    self.copy_readable(run, state)
                }
                _ => {
                    given = 1;
                    enqueue(state, &mut self.encodings)
                }
            };
            state.backlog += bytes;
            self.bytes += bytes as u64;
            if state.need(self.common) != Need::None {
                self.pressure.add(&member.outbox);
            }
        });
        given
    }

    /// Queues the events of `run` whose keys the subscriber may read, and returns their length.
    #[cold]
    fn copy_readable(&mut self, run: Run<'_>, state: &mut State) -> usize {
        let (format, memory, mut bytes) = (state.format, &self.common.memory, 0);
        for (offset, (messages, key)) in run.messages.chunks(1).zip(self.keys).enumerate() {
            if state.key_filter.as_ref().is_none_or(|passes| passes(key)) {
                let position = run.position.map(|first| first.after(offset));
                let run = Run {
                    messages,
                    position,
                    ..run
                };
                bytes += (state.queue)
                    .write(run.estimated_size(), memory, |out| run.encode(format, out));
                self.messages += 1;
            }
        }
        bytes
    }
}

#[derive(Default)]
struct Encoding {
    /// To copy from. The buffer serves the whole batch.
    scratch: Vec<u8>,
    shared: Option<Arc<Chunk>>,
}

impl Encoding {
    #[inline]
    fn bytes(&mut self, run: Run<'_>, format: Format, size: usize) -> &[u8] {
        if self.scratch.is_empty() {
            self.scratch.reserve(size);
            run.encode(format, &mut self.scratch);
        }
        &self.scratch
    }

    /// Queues the one shared copy of `run`, and returns its length.
    fn share(
        &mut self,
        run: Run<'_>,
        size: usize,
        state: &mut State,
        memory: &Arc<Memory>,
    ) -> usize {
        let chunk = self.shared.get_or_insert_with(|| {
            let mut bytes = Vec::with_capacity(size);
            run.encode(state.format, &mut bytes);
            Arc::new(Chunk::new(bytes, memory))
        });
        state.queue.share(Arc::clone(chunk), memory);
        chunk.len()
    }

    #[inline]
    fn clear(&mut self) {
        self.scratch.clear();
        self.shared = None;
    }
}

/// Queues a RESP message around its shared payload, and returns its length.
fn frame_around(
    run: Run<'_>,
    payload: &Arc<Chunk>,
    state: &mut State,
    memory: &Arc<Memory>,
) -> usize {
    let format = state.format;
    let header = state.queue.write(0, memory, |out| {
        run.put_resp_header(format, out);
        put_bulk_length(out, payload.len());
    });
    state.queue.share(Arc::clone(payload), memory);
    header
        + payload.len()
        + state
            .queue
            .write(0, memory, |out| out.extend_from_slice(b"\r\n"))
}

/// Whether any connection is in two of the sets. The largest is only probed, never walked.
fn overlap<'a>(sets: impl Iterator<Item = &'a SubscriberSet> + Clone) -> bool {
    let Some(largest) = sets.clone().max_by_key(|subscribers| subscribers.len()) else {
        return false;
    };
    let mut seen = HashSet::default();
    sets.filter(|subscribers| !std::ptr::eq(*subscribers, largest))
        .flat_map(SubscriberSet::members)
        .any(|member| largest.contains(member.outbox.id()) || !seen.insert(member.outbox.id()))
}
