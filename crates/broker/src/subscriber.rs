//! One connection's side of the registry.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use foldhash::HashSet;

use crate::broker::MANY_NAMES;
use crate::names::Names;
use crate::{Broker, Format, Namespace, Outbox, Refused, run_long};

/// A connection's subscriptions. Dropping it ends them.
pub struct Subscriber {
    broker: Arc<Broker>,
    outbox: Arc<Outbox>,
    names: Names,
}

impl Broker {
    /// Registers a connection or stream from `address`.
    pub fn connect(self: &Arc<Self>, address: SocketAddr, format: Format) -> Subscriber {
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let outbox = Arc::new(Outbox::new(id, address, format, Arc::clone(&self.common)));
        self.common.outboxes.insert(id, Arc::downgrade(&outbox));
        Subscriber {
            broker: Arc::clone(self),
            outbox,
            names: Default::default(),
        }
    }
}

impl Subscriber {
    #[inline]
    pub fn outbox(&self) -> &Arc<Outbox> {
        &self.outbox
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.names.len()
    }

    pub fn count_in(&self, namespace: Namespace) -> usize {
        self.names.len_in(namespace)
    }

    pub fn names(&self, namespace: Namespace) -> Vec<Arc<[u8]>> {
        self.names.iter(namespace).cloned().collect()
    }

    /// Says whether all of `names` are within the limits, so that a request can be refused whole.
    pub fn check(&self, namespace: Namespace, names: &[impl AsRef<[u8]>]) -> Result<(), Refused> {
        let limits = self.broker.limits();
        let names = || names.iter().map(AsRef::as_ref);
        names().try_for_each(|name| match namespace {
            Namespace::Pattern => limits.compile(name).map(drop),
            _ => limits.check_channel(name),
        })?;
        let room = limits.subscriptions - self.count();
        let is_new = |name: &&[u8]| !self.names.contains(namespace, name);
        if names().len() > room && names().filter(is_new).collect::<HashSet<_>>().len() > room {
            return Err(Refused::TooManySubscriptions(limits.subscriptions));
        }
        let costs = names().filter(is_new).map(|name| namespace.cost(name));
        self.broker.check_room(costs.sum())
    }

    /// Every publish that starts after this returns is delivered. Subscribing twice changes nothing.
    pub fn subscribe(&mut self, namespace: Namespace, name: &[u8]) -> Result<(), Refused> {
        if self.names.contains(namespace, name) {
            return Ok(());
        }
        let most = self.broker.limits().subscriptions;
        if self.count() >= most {
            return Err(Refused::TooManySubscriptions(most));
        }
        let name = self.broker.add(namespace, name, &self.outbox)?;
        self.names.insert(namespace, name);
        self.outbox
            .set_subscriptions(namespace, self.count_in(namespace));
        Ok(())
    }

    pub fn unsubscribe(&mut self, namespace: Namespace, name: &[u8]) {
        if self.names.remove(namespace, name) {
            self.broker.remove(namespace, name, self.outbox.id());
            self.outbox
                .set_subscriptions(namespace, self.count_in(namespace));
        }
    }

    pub fn unsubscribe_all(&mut self) {
        run_long(self.count() > MANY_NAMES, || {
            let names = std::mem::take(&mut self.names);
            for namespace in Namespace::ALL {
                for name in names.iter(namespace) {
                    self.broker.remove(namespace, name, self.outbox.id());
                }
                self.outbox.set_subscriptions(namespace, 0);
            }
        });
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.unsubscribe_all();
    }
}
