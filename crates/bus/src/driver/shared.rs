//! What the tasks of one bus share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;
use std::time::Instant;

use parking_lot::{Mutex, RwLock};
use smallvec::SmallVec;
use tokio::sync::Notify;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use crate::protocol::{Identity, Nanos, PeerKey, Receiver, Sender};
use crate::{Config, Sink, Traffic};

pub(super) struct Outbound {
    pub sender: Sender,
    /// The links to wake when the sender changes.
    pub parked: SmallVec<[(PeerKey, Waker); 4]>,
}

/// What comes from one other node.
pub(super) struct Inbound {
    /// Held while the sink works, which can be long.
    pub state: Mutex<InboundState>,
    /// A copy, so that the status need not wait for the sink.
    pub traffic: Mutex<Traffic>,
}

pub(super) struct InboundState {
    pub receiver: Receiver,
    /// The links to wake at the next tick.
    pub parked: Vec<Waker>,
}

pub(super) struct Shared {
    pub config: Config,
    pub sink: Box<dyn Sink>,
    booted: Instant,
    pub outbound: Mutex<Outbound>,
    pub inbound: Mutex<BTreeMap<u64, Arc<Inbound>>>,
    /// Copies of the sender's state, for readers that should not contend with publishers.
    pub identity: RwLock<Identity>,
    pub skipping: AtomicBool,
    pub congested: AtomicBool,
    /// Signalled at each ack, tick and change of links.
    pub changed: Notify,
    /// Cuts the pause between dials short.
    pub redial: Notify,
    pub stopped: CancellationToken,
}

impl Shared {
    pub fn new(config: Config, sink: Box<dyn Sink>) -> Self {
        let sender = Sender::new(config.clone(), fastrand::u64(..));
        Self {
            config,
            sink,
            booted: Instant::now(),
            identity: RwLock::new(sender.identity()),
            outbound: Mutex::new(Outbound {
                sender,
                parked: SmallVec::new(),
            }),
            inbound: Mutex::default(),
            skipping: AtomicBool::new(false),
            congested: AtomicBool::new(false),
            changed: Notify::new(),
            redial: Notify::new(),
            stopped: CancellationToken::new(),
        }
    }

    pub fn now(&self) -> Nanos {
        self.booted.elapsed().as_nanos() as Nanos
    }

    /// Changes the sender in a way that gives the links something to do.
    pub fn feed<T>(&self, change: impl FnOnce(&mut Sender, Nanos) -> T) -> T {
        let mut outbound = self.outbound.lock();
        let result = self.apply(&mut outbound.sender, change);
        let parked = std::mem::take(&mut outbound.parked);
        drop(outbound);
        parked.into_iter().for_each(|(_, link)| link.wake());
        result
    }

    /// Changes the sender in a way that may end someone's wait.
    pub fn update<T>(&self, change: impl FnOnce(&mut Sender, Nanos) -> T) -> T {
        let result = self.apply(&mut self.outbound.lock().sender, change);
        self.changed.notify_waiters();
        result
    }

    fn apply<T>(&self, sender: &mut Sender, change: impl FnOnce(&mut Sender, Nanos) -> T) -> T {
        let result = change(sender, self.now());
        self.skipping.store(sender.is_skipping(), Ordering::Release);
        self.congested
            .store(sender.is_congested(), Ordering::Release);
        result
    }

    pub async fn until(&self, condition: impl Fn() -> bool) {
        loop {
            let changed = self.changed.notified();
            if condition() || self.stopped.is_cancelled() {
                return;
            }
            changed.await;
        }
    }

    pub fn stop(&self) {
        self.stopped.cancel();
        self.update(Sender::stop);
    }

    pub fn spawn(
        &self,
        runtime: &tokio::runtime::Handle,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        runtime.spawn(self.stopped.clone().run_until_cancelled_owned(task));
    }

    pub fn receivers(&self) -> Vec<(u64, Arc<Inbound>)> {
        self.inbound.lock().clone().into_iter().collect()
    }

    /// The one timer behind all heartbeats and timeouts of open links.
    pub async fn keep_time(self: Arc<Self>) {
        let mut ticks = tokio::time::interval(self.config.heartbeat);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            self.feed(Sender::tick);
            self.changed.notify_waiters();
            for (_, inbound) in self.receivers() {
                // A link that is busy delivering is not silent, and must not stop the heartbeats.
                if let Some(mut state) = inbound.state.try_lock() {
                    state.receiver.tick(&*self.sink);
                    state.parked.drain(..).for_each(Waker::wake);
                }
            }
            // A node that said hello and never linked leaves nothing to remember.
            self.inbound.lock().retain(|_, inbound| {
                Arc::strong_count(inbound) > 1 || inbound.state.lock().receiver.has_ever_linked()
            });
        }
    }
}
