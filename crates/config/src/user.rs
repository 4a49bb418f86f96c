//! A user as connections know it, across reloads.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use tokio::sync::SetOnce;

use crate::accounts::DEFAULT_USER;
use crate::rights::Rights;

/// An authenticated client's rights. For an unrestricted user each check is one comparison.
///
/// A reload that only adds rights reaches those who hold this. One that takes anything away revokes
/// it, and they must log in again.
#[derive(Debug)]
pub struct User {
    name: String,
    rights: Rights,
    /// The same user with more rights. It is looked at only when these do not suffice.
    successor: OnceLock<Arc<User>>,
    /// Shared with the successors.
    revoked: Arc<SetOnce<()>>,
    /// Shared with all the node's users.
    denials: Arc<AtomicU64>,
}

impl User {
    /// The default user, with every right.
    pub fn unrestricted() -> Self {
        Self::new(DEFAULT_USER, Rights::all(), Arc::default())
    }

    pub(crate) fn new(name: &str, rights: Rights, denials: Arc<AtomicU64>) -> Self {
        Self {
            name: name.to_owned(),
            rights,
            successor: OnceLock::new(),
            revoked: Arc::default(),
            denials,
        }
    }

    /// This user with `rights`, unless they take something away.
    pub(crate) fn extend(self: &Arc<Self>, rights: &Rights) -> Option<Arc<Self>> {
        if !rights.include(&self.rights) {
            return None;
        }
        if self.rights.include(rights) {
            return Some(Arc::clone(self));
        }
        let successor = self.successor.get_or_init(|| {
            Arc::new(Self {
                revoked: Arc::clone(&self.revoked),
                ..Self::new(&self.name, rights.clone(), Arc::clone(&self.denials))
            })
        });
        Some(Arc::clone(successor))
    }

    pub(crate) fn revoke(&self) {
        // Twice is as good as once.
        let _ = self.revoked.set(());
    }

    #[inline]
    pub fn is_revoked(&self) -> bool {
        self.revoked.initialized()
    }

    pub async fn revoked(&self) {
        self.revoked.wait().await;
    }

    /// Adds to [`Policy::denials`](crate::Policy::denials).
    pub fn count_denial(&self) {
        self.denials.fetch_add(1, Relaxed);
    }

    #[inline]
    pub fn name(&self) -> &str {
        &self.name
    }

    #[inline]
    fn has(&self, right: impl Fn(&Rights) -> bool) -> bool {
        let mut user = self;
        while !right(&user.rights) {
            match user.successor.get() {
                Some(successor) => user = successor,
                None => return false,
            }
        }
        true
    }

    /// Whether the user may inspect and change the node and the cluster. It implies no other right.
    #[inline]
    pub fn is_admin(&self) -> bool {
        self.has(|rights| rights.admin)
    }

    #[inline]
    pub fn may_publish(&self, channel: &[u8]) -> bool {
        self.has(|rights| rights.publish.covers(channel))
    }

    #[inline]
    pub fn may_subscribe(&self, channel: &[u8]) -> bool {
        self.has(|rights| rights.subscribe.covers(channel))
    }

    /// Whether the user may surely subscribe to every channel that `pattern` matches.
    #[inline]
    pub fn may_psubscribe(&self, pattern: &[u8]) -> bool {
        self.has(|rights| rights.subscribe.is_all() || rights.subscribe.covers_matches_of(pattern))
    }

    #[inline]
    pub fn may_read(&self, key: &[u8]) -> bool {
        self.has(|rights| rights.read.covers(key))
    }

    #[inline]
    pub fn may_write(&self, key: &[u8]) -> bool {
        self.has(|rights| rights.write.covers(key))
    }

    #[inline]
    pub fn subscribes_to_all_channels(&self) -> bool {
        self.has(|rights| rights.subscribe.is_all())
    }

    #[inline]
    pub fn reads_all_keys(&self) -> bool {
        self.has(|rights| rights.read.is_all())
    }

    #[inline]
    pub fn writes_all_keys(&self) -> bool {
        self.has(|rights| rights.write.is_all())
    }
}
