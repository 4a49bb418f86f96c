//! The access policy as it applies to channels and keys, for every front-end.

use std::sync::Arc;

use belfry_broker::{KeyFilter, Namespace};
use belfry_config::User;
use belfry_keyspace::Descriptor;
use belfry_net::LogLimit;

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

/// The log is the process's, and so is its limit.
static LOG_LIMIT: LogLimit = LogLimit::new(10);
const LOGGED_NAME_BYTES: usize = 128;

/// Logs and counts a refusal for lack of `right` on a channel, key or command.
#[cold]
pub(crate) fn report(user: &User, right: &str, name: &[u8]) {
    user.count_denial();
    if let Some(unlogged) = LOG_LIMIT.admit() {
        let name = name[..name.len().min(LOGGED_NAME_BYTES)].escape_ascii();
        tracing::warn!(user = %user.name(), %right, on = %format_args!("\"{name}\""), unlogged, "permission denied");
    }
}

#[inline]
pub(crate) fn publish(user: &User, channel: &[u8]) -> Result<(), Denied> {
    if user.may_publish(channel) {
        return Ok(());
    }
    report(user, "publish", channel);
    Err(Denied::Channel)
}

pub(crate) fn subscribe(
    user: &User,
    namespace: Namespace,
    names: &[impl AsRef<[u8]>],
) -> Result<(), Denied> {
    let forbidden = names
        .iter()
        .map(AsRef::as_ref)
        .find(|name| match namespace {
            Namespace::Pattern => !user.may_psubscribe(name),
            Namespace::Channel | Namespace::Shard => !user.may_subscribe(name),
        });
    let Some(name) = forbidden else {
        return Ok(());
    };
    report(user, "subscribe", name);
    Err(Denied::Channel)
}

pub(crate) fn admin(user: &User, command: &'static str) -> Result<(), Denied> {
    if user.is_admin() {
        return Ok(());
    }
    report(user, "admin", command.as_bytes());
    let user = user.name().to_owned();
    Err(Denied::Command { user, command })
}

pub(crate) fn read(user: &User, key: &[u8]) -> Result<(), Denied> {
    if user.may_read(key) {
        return Ok(());
    }
    report(user, "read", key);
    Err(Denied::Key)
}

pub(crate) fn read_all_keys(user: &User, command: &str) -> Result<(), Denied> {
    if user.reads_all_keys() {
        return Ok(());
    }
    report(user, "read", command.as_bytes());
    Err(Denied::Key)
}

#[inline]
pub(crate) fn keys<H>(user: &User, command: &Descriptor<H>, words: &[&[u8]]) -> Result<(), Denied> {
    let Some((right, name)) = user.denied_key(command, words) else {
        return Ok(());
    };
    report(user, right, name);
    Err(Denied::Key)
}

/// Keeps from a subscriber the events of keys that its user may not read.
pub(crate) fn key_filter(user: &Arc<User>) -> Option<KeyFilter> {
    if user.reads_all_keys() {
        return None;
    }
    let user = Arc::clone(user);
    Some(Arc::new(move |key| user.may_read(key)))
}
