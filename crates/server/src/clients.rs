//! The RESP connections of this node, as `CLIENT LIST` and `CLIENT KILL` see them.

use std::sync::Arc;
use std::time::Instant;

use belfry_broker::{CloseReason, Outbox};
use belfry_config::User;
use dashmap::DashMap;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;

pub(crate) struct Client {
    pub outbox: Arc<Outbox>,
    pub connected_at: Instant,
    details: Mutex<Details>,
}

pub(crate) struct Details {
    /// Absent until the client sets one.
    pub labels: Option<Box<Labels>>,
    pub user: Option<Arc<User>>,
    /// Earlier logins, whose subscriptions the connection has kept.
    pub former_users: Box<[Arc<User>]>,
    pub db: u8,
    /// Commands waiting for `EXEC`.
    pub queued: Option<u32>,
    pub last_command: &'static str,
    pub active_at: Instant,
    /// Present while a command is blocked.
    pub unblock: Option<oneshot::Sender<Unblock>>,
}

/// What a blocked command answers after `CLIENT UNBLOCK`.
pub(crate) enum Unblock {
    Timeout,
    Error,
}

#[derive(Default, Clone)]
pub(crate) struct Labels {
    pub name: Box<str>,
    pub library: Box<str>,
    pub library_version: Box<str>,
}

impl Client {
    pub(crate) fn details(&self) -> MutexGuard<'_, Details> {
        self.details.lock()
    }

    pub(super) fn close_if_revoked(&self) {
        let details = self.details();
        let is_revoked = details
            .user
            .iter()
            .chain(&details.former_users)
            .any(|user| user.is_revoked());
        drop(details);
        if is_revoked {
            self.outbox.close(CloseReason::Revoked);
        }
    }
}

#[derive(Default)]
pub(crate) struct Clients(DashMap<u64, Arc<Client>, foldhash::fast::RandomState>);

impl Clients {
    pub(crate) fn register(&self, outbox: Arc<Outbox>) -> Arc<Client> {
        let now = Instant::now();
        let details = Details {
            labels: None,
            user: None,
            former_users: Box::default(),
            db: 0,
            queued: None,
            last_command: "",
            active_at: now,
            unblock: None,
        };
        let client = Arc::new(Client {
            outbox,
            connected_at: now,
            details: Mutex::new(details),
        });
        self.0.insert(client.outbox.id(), Arc::clone(&client));
        client
    }

    pub(crate) fn remove(&self, client: &Client) {
        self.0.remove(&client.outbox.id());
    }

    pub(crate) fn get(&self, id: u64) -> Option<Arc<Client>> {
        self.0.get(&id).map(|client| Arc::clone(&client))
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn close_revoked(&self) {
        self.all()
            .iter()
            .for_each(|client| client.close_if_revoked());
    }

    /// Oldest first.
    pub(crate) fn all(&self) -> Vec<Arc<Client>> {
        let mut clients: Vec<_> = self.0.iter().map(|client| Arc::clone(&client)).collect();
        clients.sort_unstable_by_key(|client| client.outbox.id());
        clients
    }
}
