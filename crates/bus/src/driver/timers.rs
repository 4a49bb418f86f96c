//! The tasks that act on time rather than on a link.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{MissedTickBehavior, sleep, timeout};
use tracing::warn;

use super::debt_file;
use super::shared::Shared;
use crate::protocol::Sender;

/// The one timer behind all heartbeats and timeouts of open links.
pub(super) async fn keep_time(shared: Arc<Shared>) {
    let mut ticks = tokio::time::interval(shared.config.heartbeat);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        shared.update(Sender::tick);
        shared.announcer.lock().tick(shared.now());
        shared.check_inherited_lease();
        for (_, inbound) in shared.receivers() {
            // A link that is busy delivering is not silent, and must not stop the heartbeats.
            if let Some(mut receiver) = inbound.receiver.try_lock() {
                receiver.tick(shared.now(), &*shared.sink);
                *inbound.traffic.lock() = receiver.traffic();
            }
        }
        shared.wake_readers();
        // A node that said hello and never linked leaves nothing to remember.
        (shared.inbound.lock()).retain(|_, inbound| {
            Arc::strong_count(inbound) > 1 || !inbound.receiver.lock().is_blank()
        });
    }
}

/// Sends the messages that have waited long enough for a write to ride with.
pub(super) async fn forward_lazily(shared: Arc<Shared>) {
    loop {
        shared.lazy_wait_began.notified().await;
        while let Some(deadline) = shared.next_lazy_deadline() {
            sleep(Duration::from_nanos(deadline.saturating_sub(shared.now()))).await;
            shared.feed(Sender::end_lazy_waits);
        }
    }
}

/// Keeps the debt file ahead of the publishes that are answered without a peer. Pub/sub needs no
/// disk, so they go on if it fails or hangs.
pub(super) async fn record_debts(shared: Arc<Shared>) {
    let incarnation = shared.identity.read().incarnation;
    let path = shared.config.debt_file.clone();
    let mut writing = path
        .clone()
        .map(|path| spawn_blocking(move || debt_file::create(&path)));
    let mut has_warned = false;
    loop {
        shared.debt_arose.notified().await;
        let now = shared.now();
        let Some(until) = shared.outbound.lock().sender.debt_to_record(now) else {
            continue;
        };
        let extend = async {
            if let Some(earlier) = &mut writing {
                let _ = earlier.await;
            }
            let ahead = Duration::from_nanos(until - now);
            writing = path
                .clone()
                .map(|path| spawn_blocking(move || debt_file::write(&path, incarnation, ahead)));
            let written = writing.as_mut()?.await;
            writing = None;
            written.ok()?.err()
        };
        if let Ok(Some(error)) = timeout(shared.config.heartbeat, extend).await
            && !std::mem::replace(&mut has_warned, true)
        {
            warn!(%error, "cannot record that publishes are answered without a peer");
        }
        shared.update(|sender, now| sender.debt_recorded(until, now));
    }
}
