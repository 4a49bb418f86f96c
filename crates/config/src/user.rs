//! A user as connections know it, across reloads.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use belfry_keyspace::Descriptor;
use tokio::sync::SetOnce;

use crate::accounts::DEFAULT_USER;
use crate::rights::{Grant, Rights};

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

/// The keys and channels that a user's scripts may use, in a form that other nodes can be sent.
pub struct Patterns {
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub publish: Vec<String>,
}

impl User {
    /// The default user, with every right.
    pub fn unrestricted() -> Self {
        Self::new(DEFAULT_USER, Rights::all(), Arc::default())
    }

    /// A user with no other rights than these.
    pub fn with_patterns(patterns: Patterns) -> Result<Self, String> {
        let rights = Rights {
            read: Grant::new(patterns.read)?,
            write: Grant::new(patterns.write)?,
            publish: Grant::new(patterns.publish)?,
            ..Rights::none()
        };
        Ok(Self::new("", rights, Arc::default()))
    }

    /// `None` if they cover everything.
    pub fn patterns(&self) -> Option<Patterns> {
        let users = std::iter::successors(Some(self), |user| user.successor.get().map(Arc::as_ref));
        let rights = &users.last()?.rights;
        let is_all = rights.read.is_all() && rights.write.is_all() && rights.publish.is_all();
        (!is_all).then(|| Patterns {
            read: rights.read.patterns(),
            write: rights.write.patterns(),
            publish: rights.publish.patterns(),
        })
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

    /// The right that the user lacks for a key command, and on which key. A command that names no key
    /// needs its right on all keys, but for listings, which are filtered.
    #[inline]
    pub fn denied_key<'w, H>(
        &self,
        command: &Descriptor<H>,
        words: &[&'w [u8]],
    ) -> Option<(&'static str, &'w [u8])> {
        let may_write_all = self.writes_all_keys() || !command.writes();
        if may_write_all
            && (self.reads_all_keys() || !command.reveals(words) || command.lists_keys())
        {
            return None;
        }
        if command.key_specs.is_empty() {
            let right = if may_write_all { "read" } else { "write" };
            return Some((right, command.name.as_bytes()));
        }
        let reveals = command.reveals(words);
        command.keys(words).find_map(|key| match key {
            _ if !may_write_all && !self.may_write(key) => Some(("write", key)),
            _ if reveals && !self.may_read(key) => Some(("read", key)),
            _ => None,
        })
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
