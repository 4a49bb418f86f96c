//! Publishing and subscribing.

use belfry_broker::{MANY_NAMES, Message, Namespace, run_long};
use belfry_config::User;
use bytes::Bytes;

use crate::access;
use crate::node::Node;
use crate::publish::ShuttingDown;
use crate::resp::error::{Failure, Outcome};
use crate::resp::session::Session;
use crate::resp::table::{Arguments, Command};

/// The message of a `PUBLISH` or `SPUBLISH`, if `user` may send it.
#[inline]
pub fn message<'a>(
    node: &Node,
    user: &User,
    shard: bool,
    arguments: &[&'a [u8]],
) -> Outcome<Message<'a>> {
    let (channel, payload) = (arguments[1], arguments[2]);
    node.broker.limits().check_message(channel, payload)?;
    access::publish(user, channel)?;
    Ok(Message {
        shard,
        channel,
        payload,
    })
}

pub async fn publish(
    session: &mut Session,
    messages: &[Message<'_>],
    buffer: Option<&Bytes>,
) -> Outcome {
    session.has_published = true;
    session.is_scattering = matches!(messages, [first, .., last] if first.channel != last.channel);
    let replies = &mut session.replies;
    replies.bytes.reserve(messages.len() * ":0\r\n".len());
    let ack = session.node.settings.publish_ack;
    let published = session
        .node
        .publish(messages, buffer, ack, |receivers| {
            replies.integer(receivers as i64)
        })
        .await;
    published.map_err(|ShuttingDown| Failure::Stop)
}

/// Checks a subscription as it is queued, so that a refusal discards the whole transaction.
pub fn permit_queued(user: &User, command: &Command, arguments: Arguments<'_>) -> Outcome {
    let namespace = match command.name {
        "subscribe" => Namespace::Channel,
        "psubscribe" => Namespace::Pattern,
        "ssubscribe" => Namespace::Shard,
        _ => return Ok(()),
    };
    Ok(access::subscribe(user, namespace, &arguments[1..])?)
}

pub fn subscribe(session: &mut Session, arguments: Arguments<'_>) -> Outcome {
    add(session, Namespace::Channel, "subscribe", &arguments[1..])
}

pub fn psubscribe(session: &mut Session, arguments: Arguments<'_>) -> Outcome {
    add(session, Namespace::Pattern, "psubscribe", &arguments[1..])
}

pub fn ssubscribe(session: &mut Session, arguments: Arguments<'_>) -> Outcome {
    add(session, Namespace::Shard, "ssubscribe", &arguments[1..])
}

pub fn unsubscribe(session: &mut Session, arguments: Arguments<'_>) -> Outcome {
    remove(session, Namespace::Channel, "unsubscribe", &arguments[1..])
}

pub fn punsubscribe(session: &mut Session, arguments: Arguments<'_>) -> Outcome {
    remove(session, Namespace::Pattern, "punsubscribe", &arguments[1..])
}

pub fn sunsubscribe(session: &mut Session, arguments: Arguments<'_>) -> Outcome {
    remove(session, Namespace::Shard, "sunsubscribe", &arguments[1..])
}

fn add(session: &mut Session, namespace: Namespace, kind: &str, names: &[&[u8]]) -> Outcome {
    run_long(names.len() > MANY_NAMES, || {
        session.subscriber.check(namespace, names)?;
        access::subscribe(session.user()?, namespace, names)?;
        for name in names {
            session.subscriber.subscribe(namespace, name)?;
            confirm(session, namespace, kind, Some(name));
        }
        Ok(())
    })
}

/// Without names, removes all of the namespace.
fn remove(session: &mut Session, namespace: Namespace, kind: &str, names: &[&[u8]]) -> Outcome {
    let all = if names.is_empty() {
        session.subscriber.names(namespace)
    } else {
        Vec::new()
    };
    if names.is_empty() && all.is_empty() {
        confirm(session, namespace, kind, None);
    }
    run_long(names.len() + all.len() > MANY_NAMES, || {
        for name in names.iter().copied().chain(all.iter().map(AsRef::as_ref)) {
            session.subscriber.unsubscribe(namespace, name);
            confirm(session, namespace, kind, Some(name));
        }
    });
    Ok(())
}

fn confirm(session: &mut Session, namespace: Namespace, kind: &str, name: Option<&[u8]>) {
    // Channels and patterns share a count; shard channels have their own.
    let shards = session.subscriber.count_in(Namespace::Shard);
    let count = if namespace == Namespace::Shard {
        shards
    } else {
        session.subscriber.count() - shards
    };
    let replies = &mut session.replies;
    replies.push(3);
    replies.bulk(kind);
    replies.bulk_or_null(name);
    replies.count(count);
}
