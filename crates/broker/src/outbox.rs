//! One connection's ordered, bounded output: replies and messages alike.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use dashmap::DashMap;
use foldhash::fast::RandomState;
use parking_lot::{Mutex, MutexGuard};

use crate::chunk::Memory;
use crate::counters::Counters;
use crate::grace::Grace;
use crate::queue::{Queue, Taken};
use crate::{CloseReason, Format, Limits, Namespace, wake};

/// Says whether a subscriber may hear of a key.
pub type KeyFilter = Arc<dyn Fn(&[u8]) -> bool + Send + Sync>;

/// What the broker shares with its outboxes.
pub(crate) struct Common {
    pub limits: Limits,
    pub memory: Arc<Memory>,
    pub counters: Counters,
    /// Each stays here until its writer is done, so that a closed one can still be shed.
    pub outboxes: DashMap<u64, Weak<Outbox>, RandomState>,
}

impl Common {
    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.memory.used() < self.limits.total_backlog / 4
    }
}

pub struct Outbox {
    id: u64,
    address: SocketAddr,
    subscriptions: [AtomicU32; 3],
    pub(crate) common: Arc<Common>,
    state: Mutex<State>,
}

pub(crate) struct State {
    pub queue: Queue,
    /// Bytes that are queued or being written.
    pub backlog: usize,
    /// How much of the backlog never counts against a subscriber: replies, and the messages that
    /// the node held behind one.
    exempt_bytes: usize,
    pub format: Format,
    pub key_filter: Option<KeyFilter>,
    pub grace: Grace,
    pub closed: Option<CloseReason>,
    /// It is closed, and what was queued has been dropped.
    is_discarded: bool,
    writer: Option<Waker>,
    close_watcher: Option<Waker>,
}

impl Outbox {
    pub(crate) fn new(id: u64, address: SocketAddr, format: Format, common: Arc<Common>) -> Self {
        let state = State {
            queue: Queue::default(),
            backlog: 0,
            exempt_bytes: 0,
            format,
            key_filter: None,
            grace: Grace::default(),
            closed: None,
            is_discarded: false,
            writer: None,
            close_watcher: None,
        };
        Self {
            id,
            address,
            subscriptions: Default::default(),
            common,
            state: Mutex::new(state),
        }
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn backlog(&self) -> usize {
        self.lock().backlog
    }

    pub fn max_backlog(&self) -> usize {
        self.common.limits.backlog
    }

    pub fn format(&self) -> Format {
        self.lock().format
    }

    pub fn subscriptions_in(&self, namespace: Namespace) -> usize {
        self.subscriptions[namespace as usize].load(Relaxed) as usize
    }

    pub fn subscriptions(&self) -> usize {
        Namespace::ALL
            .into_iter()
            .map(|namespace| self.subscriptions_in(namespace))
            .sum()
    }

    pub(crate) fn set_subscriptions(&self, namespace: Namespace, count: usize) {
        self.subscriptions[namespace as usize].store(count as u32, Relaxed);
    }

    /// Also keeps a place, so that the next reply stands between the two formats.
    pub fn switch_format(&self, format: Format) {
        let mut state = self.lock();
        state.format = format;
        state.queue.keep_place(&self.common.memory);
    }

    /// For an outbox that holds nothing yet.
    pub fn set_format(&self, format: Format) {
        self.lock().format = format;
    }

    pub fn key_filter(&self) -> Option<KeyFilter> {
        self.lock().key_filter.clone()
    }

    pub fn set_key_filter(&self, filter: Option<KeyFilter>) {
        self.lock().key_filter = filter;
    }

    /// Keeps a place for a reply: messages that arrive meanwhile wait behind it. This is how a
    /// confirmation precedes the first message, and a reply the pushes that it caused. Places are
    /// filled in the order in which they were kept.
    pub fn keep_place(&self) {
        self.lock().queue.keep_place(&self.common.memory);
    }

    /// Gives up the newest place if no message is behind it, and says whether it did.
    pub fn release_unused_place(&self) -> bool {
        let mut state = self.lock();
        let is_released = state.queue.release_unused_place();
        if is_released && !state.queue.is_empty() {
            wake_writer(state);
        }
        is_released
    }

    /// For a connection that will reply no more.
    pub fn release_all_places(&self) {
        let mut state = self.lock();
        state.queue.release_all_places();
        wake_writer(state);
    }

    /// Queues an encoded reply in the oldest kept place, or at the end if there is none.
    pub fn reply(&self, bytes: Vec<u8>) {
        self.reply_with(bytes.len(), |queue, memory| {
            queue.reply(bytes, memory);
            queue.release_first_place();
        });
    }

    /// Queues encoded replies, which fill a kept place up to each of `place_ends`. The rest goes
    /// before any place that is left.
    pub fn replies(&self, mut bytes: Vec<u8>, place_ends: &[usize]) {
        self.reply_with(bytes.len(), |queue, memory| {
            let mut start = 0;
            for &end in place_ends {
                if !queue.first_place_holds_messages() {
                    // The reply can as well go with those after it.
                } else if start == 0 && end == bytes.len() {
                    queue.reply(std::mem::take(&mut bytes), memory);
                } else {
                    queue.reply(bytes.get(start..end).unwrap_or_default().to_vec(), memory);
                    start = end;
                }
                queue.release_first_place();
            }
            bytes.drain(..start.min(bytes.len()));
            queue.reply(bytes, memory);
        });
    }

    #[inline]
    fn reply_with(&self, bytes: usize, add: impl FnOnce(&mut Queue, &Arc<Memory>)) {
        let mut state = self.lock();
        if state.is_discarded {
            return;
        }
        state.backlog += bytes;
        state.exempt_bytes += bytes;
        add(&mut state.queue, &self.common.memory);
        wake_writer(state);
    }

    /// Lets `push` queue messages, unless the outbox is closed or has to be. `burst` is what came
    /// before them in the same batch, during which the publisher could not wait for the reader.
    #[inline]
    pub(crate) fn push(&self, burst: usize, push: impl FnOnce(&mut State)) {
        let mut state = self.lock();
        if state.closed.is_some() {
            return;
        }
        // Checked before the push, so that a reader with no backlog survives a batch of any size.
        if state.backlog - state.exempt_bytes > self.common.limits.backlog + burst {
            drop(state);
            self.close(CloseReason::Backlog);
            return;
        }
        let before = state.backlog;
        push(&mut state);
        if state.queue.has_kept_place() {
            state.exempt_bytes += state.backlog - before;
        } else {
            wake_writer(state);
        }
    }

    /// Takes the next bytes to write. Fails once the outbox is closed and has nothing left.
    pub fn poll_take(&self, context: &mut Context<'_>) -> Poll<Result<Taken, CloseReason>> {
        let mut state = self.lock();
        let taken = state.queue.take(&self.common.memory);
        match state.closed {
            _ if !taken.is_empty() => Poll::Ready(Ok(taken)),
            Some(reason) if state.queue.is_empty() => Poll::Ready(Err(reason)),
            _ => {
                remember(&mut state.writer, context);
                Poll::Pending
            }
        }
    }

    /// Reports that taken bytes have left the node.
    pub fn written(&self, bytes: usize) {
        let mut state = self.lock();
        state.backlog = state.backlog.saturating_sub(bytes);
        state.exempt_bytes = state.exempt_bytes.saturating_sub(bytes);
        state.grace.earn(bytes, self.common.limits.min_read_rate);
    }

    /// Ready once the outbox is closed. One task may wait on this.
    pub fn poll_closed(&self, context: &mut Context<'_>) -> Poll<CloseReason> {
        let mut state = self.lock();
        state.closed.map(Poll::Ready).unwrap_or_else(|| {
            remember(&mut state.close_watcher, context);
            Poll::Pending
        })
    }

    /// Ready once the queue has been dropped, as then must be whatever the writer has taken. It
    /// shares its one waiting task with [`poll_closed`](Self::poll_closed).
    pub fn poll_discarded(&self, context: &mut Context<'_>) -> Poll<()> {
        let mut state = self.lock();
        if state.is_discarded {
            return Poll::Ready(());
        }
        remember(&mut state.close_watcher, context);
        Poll::Pending
    }

    /// Refuses further messages. The first reason is the one that counts.
    pub fn close(&self, reason: CloseReason) {
        let mut state = self.lock();
        let backlog = state.backlog;
        if reason.discards() {
            state.is_discarded = true;
            state.queue.clear(&self.common.memory);
            (state.backlog, state.exempt_bytes) = (0, 0);
        }
        let is_first = state.closed.is_none();
        state.closed.get_or_insert(reason);
        let close_watcher = state.close_watcher.take();
        wake_writer(state);
        if let Some(watcher) = close_watcher {
            watcher.wake();
        }
        if is_first && self.common.counters.count_eviction(reason) {
            tracing::warn!(client = self.id, address = %self.address, backlog, reason = reason.label(), "closing a client: {reason}");
        }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        self.state.get_mut().queue.clear(&self.common.memory);
        self.common.outboxes.remove(&self.id);
    }
}

/// The writer leaves its waker only when it finds nothing to take, so a busy one is not woken.
#[inline]
fn wake_writer(mut state: MutexGuard<'_, State>) {
    let writer = state.writer.take();
    drop(state);
    if let Some(writer) = writer {
        wake(writer);
    }
}

fn remember(slot: &mut Option<Waker>, context: &Context<'_>) {
    if !slot
        .as_ref()
        .is_some_and(|waker| waker.will_wake(context.waker()))
    {
        *slot = Some(context.waker().clone());
    }
}
