//! What the tasks of one bus share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::Waker;
use std::time::Instant;

use parking_lot::{Mutex, RwLock};
use smallvec::SmallVec;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::debt_file;
use crate::protocol::{Announcer, Identity, Nanos, PeerKey, Receiver, Sender};
use crate::{Config, PeerStatus, Sink, Status, Traffic};

pub(super) struct Outbound {
    pub sender: Sender,
    /// The links to wake when they have something to write.
    pub parked: SmallVec<[(PeerKey, Waker); 4]>,
    is_lazy_timer_set: bool,
}

/// What comes from one other node.
pub(super) struct Inbound {
    /// Held while the sink works, which can be long.
    pub receiver: Mutex<Receiver>,
    /// A copy, so that the status need not wait for the sink.
    pub traffic: Mutex<Traffic>,
}

pub(super) struct Shared {
    pub config: Config,
    pub sink: Box<dyn Sink>,
    booted: Instant,
    pub outbound: Mutex<Outbound>,
    pub inbound: Mutex<BTreeMap<u64, Arc<Inbound>>>,
    /// Taken after a receiver's lock and the registry's, never before.
    pub announcer: Arc<Mutex<Announcer>>,
    /// The inbound links to wake at the next tick or new interest, or at the stop.
    pub readers: Mutex<Vec<Waker>>,
    /// Copies of the sender's state, for readers that should not contend with publishers.
    pub identity: RwLock<Identity>,
    pub skipping: AtomicBool,
    pub congested: AtomicBool,
    pub stable_position: AtomicU64,
    pub has_peers_set: AtomicBool,
    /// Signalled at each ack, tick and change of links.
    pub changed: Notify,
    /// Cuts the pause between dials short.
    pub redial: Notify,
    pub lazy_wait_began: Notify,
    pub debt_arose: Notify,
    pub stopped: CancellationToken,
    /// Aborted at the stop, which spares each of their polls a look at the token.
    tasks: Mutex<JoinSet<()>>,
}

impl Shared {
    pub fn new(config: Config, sink: Box<dyn Sink>) -> Self {
        let debt = config.debt_file.as_deref().and_then(debt_file::read);
        let sender = Sender::new(config.clone(), fastrand::u64(..), debt);
        Self {
            sink,
            booted: Instant::now(),
            identity: RwLock::new(sender.identity()),
            outbound: Mutex::new(Outbound {
                sender,
                parked: SmallVec::new(),
                is_lazy_timer_set: false,
            }),
            inbound: Mutex::default(),
            announcer: Arc::new(Mutex::new(Announcer::new(&config))),
            readers: Mutex::default(),
            skipping: AtomicBool::new(false),
            congested: AtomicBool::new(false),
            stable_position: AtomicU64::new(0),
            has_peers_set: AtomicBool::new(false),
            changed: Notify::new(),
            redial: Notify::new(),
            lazy_wait_began: Notify::new(),
            debt_arose: Notify::new(),
            stopped: CancellationToken::new(),
            tasks: Mutex::default(),
            config,
        }
    }

    pub fn now(&self) -> Nanos {
        self.booted.elapsed().as_nanos() as Nanos
    }

    /// Changes the sender, and wakes the tasks to which that gives something to do.
    pub fn feed<T>(&self, change: impl FnOnce(&mut Sender, Nanos) -> T) -> T {
        let mut outbound = self.outbound.lock();
        let Outbound {
            sender,
            parked,
            is_lazy_timer_set,
        } = &mut *outbound;
        let now = self.now();
        let result = change(sender, now);
        self.skipping.store(sender.is_skipping(), Ordering::Release);
        self.congested
            .store(sender.is_congested(), Ordering::Release);
        (self.stable_position).store(sender.stable_position(), Ordering::Release);
        if !*is_lazy_timer_set && sender.lazy_deadline().is_some() {
            *is_lazy_timer_set = true;
            self.lazy_wait_began.notify_one();
        }
        if sender.debt_to_record(now).is_some() {
            self.debt_arose.notify_one();
        }
        let mut woken = SmallVec::<[Waker; 4]>::new();
        for position in (0..parked.len()).rev() {
            if sender.has_work(parked[position].0) {
                woken.push(parked.swap_remove(position).1);
            }
        }
        drop(outbound);
        woken.into_iter().for_each(belfry_broker::wake);
        result
    }

    /// The same, for a change that may also end a wait in [`Self::until`].
    pub fn update<T>(&self, change: impl FnOnce(&mut Sender, Nanos) -> T) -> T {
        let result = self.feed(change);
        self.changed.notify_waiters();
        result
    }

    /// If there is none, the next lazy wait will signal `lazy_wait_began`.
    pub fn next_lazy_deadline(&self) -> Option<Nanos> {
        let mut outbound = self.outbound.lock();
        let deadline = outbound.sender.lazy_deadline();
        outbound.is_lazy_timer_set = deadline.is_some();
        deadline
    }

    pub fn wake_readers(&self) {
        let readers = std::mem::take(&mut *self.readers.lock());
        readers.into_iter().for_each(Waker::wake);
    }

    /// Ends the wait for the previous incarnation's leases once each peer has dialled or is down.
    pub fn check_inherited_lease(&self) {
        let is_waiting = self.announcer.lock().has_inherited_lease(self.now());
        let knows_this_one = |peer: &PeerStatus| peer.received.linked || peer.refused;
        if is_waiting
            && self.has_peers_set.load(Ordering::Acquire)
            && self.status().peers.iter().all(knows_this_one)
        {
            self.announcer.lock().end_inherited_lease(self.now());
        }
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
        self.tasks.lock().abort_all();
        self.wake_readers();
        self.update(Sender::stop);
    }

    pub fn spawn(
        &self,
        runtime: &tokio::runtime::Handle,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        let mut tasks = self.tasks.lock();
        while tasks.try_join_next().is_some() {}
        if !self.stopped.is_cancelled() {
            tasks.spawn_on(task, runtime);
        }
    }

    pub fn receivers(&self) -> Vec<(u64, Arc<Inbound>)> {
        self.inbound.lock().clone().into_iter().collect()
    }

    pub fn retire(&self, node: u64) {
        (self.inbound_from(node).receiver.lock()).retire(self.now(), &*self.sink);
    }

    pub fn inbound_from(&self, node: u64) -> Arc<Inbound> {
        Arc::clone(self.inbound.lock().entry(node).or_insert_with(|| {
            Arc::new(Inbound {
                receiver: Mutex::new(Receiver::new(node, &self.config)),
                traffic: Mutex::default(),
            })
        }))
    }

    pub fn status(&self) -> Status {
        let mut status = self.outbound.lock().sender.status(self.now());
        for (node, inbound) in self.receivers() {
            let received = *inbound.traffic.lock();
            let mut known = false;
            for peer in status
                .peers
                .iter_mut()
                .filter(|peer| peer.node == Some(node))
            {
                peer.received = received;
                known = true;
            }
            if !known && received.linked {
                status.peers.push(PeerStatus {
                    node: Some(node),
                    received,
                    ..PeerStatus::default()
                });
            }
        }
        status
    }
}
