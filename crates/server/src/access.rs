//! The access policy as it applies to channels and keys, for every front-end.

use std::sync::Arc;

use belfry_broker::{KeyFilter, Namespace};
use belfry_config::User;
use belfry_keyspace::Descriptor;

/// In Redis's words, less the `NOPERM`.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Denied {
    #[error("No permissions to access a channel")]
    Channel,
    #[error("No permissions to access a key")]
    Key,
    #[error("User {user} has no permissions to run the '{command}' command")]
    Command { user: String, command: &'static str },
}

#[inline]
pub(crate) fn publish(user: &User, channel: &[u8]) -> Result<(), Denied> {
    user.may_publish(channel)
        .then_some(())
        .ok_or(Denied::Channel)
}

pub(crate) fn subscribe(
    user: &User,
    namespace: Namespace,
    names: &[impl AsRef<[u8]>],
) -> Result<(), Denied> {
    let allowed = names.iter().map(AsRef::as_ref).all(|name| match namespace {
        Namespace::Pattern => user.may_psubscribe(name),
        Namespace::Channel | Namespace::Shard => user.may_subscribe(name),
    });
    allowed.then_some(()).ok_or(Denied::Channel)
}

pub(crate) fn admin(user: &User, command: &'static str) -> Result<(), Denied> {
    user.is_admin()
        .then_some(())
        .ok_or_else(|| Denied::Command {
            user: user.name().to_owned(),
            command,
        })
}

pub(crate) fn read(user: &User, key: &[u8]) -> Result<(), Denied> {
    user.may_read(key).then_some(()).ok_or(Denied::Key)
}

/// A command that names no key needs its right on all keys, but for listings, which are filtered.
#[inline]
pub(crate) fn keys<H>(user: &User, command: &Descriptor<H>, words: &[&[u8]]) -> Result<(), Denied> {
    let may_write_all = user.writes_all_keys() || !command.writes();
    if may_write_all && (user.reads_all_keys() || !command.reveals(words) || command.lists_keys()) {
        return Ok(());
    }
    let reveals = command.reveals(words);
    let allowed = |key| (may_write_all || user.may_write(key)) && (!reveals || user.may_read(key));
    let allowed = !command.key_specs.is_empty() && command.keys(words).all(allowed);
    allowed.then_some(()).ok_or(Denied::Key)
}

/// Keeps from a subscriber the events of keys that its user may not read.
pub(crate) fn key_filter(user: &Arc<User>) -> Option<KeyFilter> {
    if user.reads_all_keys() {
        return None;
    }
    let user = Arc::clone(user);
    Some(Arc::new(move |key| user.may_read(key)))
}
