//! Publishing and subscribing.

use std::collections::VecDeque;
use std::time::Instant;

use belfry_broker::{MANY_NAMES, Message, Namespace, Origin, run_long};
use belfry_config::{PublishAck, User};
use belfry_keyspace::Args;
use belfry_resp::Replies;
use bytes::Bytes;
use futures_util::FutureExt;

use crate::access;
use crate::command_stats::CommandId;
use crate::publish::{Accepted, Backpressure, ShuttingDown};
use crate::resp::error::{Failure, Outcome};
use crate::resp::session::Session;

/// They are the first two rows of the command table.
#[inline]
pub fn publish_id(shard: bool) -> CommandId {
    if shard {
        (1, "spublish")
    } else {
        (0, "publish")
    }
}

/// Sends checked messages and writes their replies, which wait for the peers' acknowledgement.
pub fn publish(
    session: &mut Session,
    messages: &[Message<'_>],
    buffer: Option<&Bytes>,
) -> Outcome<Option<Backpressure>> {
    if session.node.settings.publish_ack != PublishAck::Cluster {
        session
            .replies
            .bytes
            .reserve(messages.len() * ":0\r\n".len());
        let accepted = send(session, messages, buffer, |replies, count| {
            replies.integer(count as i64)
        })?;
        return Ok(hold_replies(session, accepted));
    }
    let mut here = Vec::with_capacity(messages.len());
    let mut accepted = send(session, messages, buffer, |_, count| here.push(count))?;
    match accepted.acks.take() {
        None => here
            .iter()
            .for_each(|&count| session.replies.integer(count as i64)),
        Some(acks) => {
            let size = size_of_val(&here[..]);
            let totals = acks.map(|elsewhere| {
                let (mut replies, mut elsewhere) = (Replies::default(), elsewhere.into_iter());
                for count in here {
                    replies.integer((count + elsewhere.next().unwrap_or(0)) as i64);
                }
                replies.bytes
            });
            session.output.add_later(&session.replies, size, totals);
        }
    }
    Ok(hold_replies(session, accepted))
}

/// The same, but leaves this node's counts in `receivers` for replies that are written later.
pub fn publish_ahead(
    session: &mut Session,
    messages: &[Message<'_>],
    receivers: &mut VecDeque<u64>,
) -> Outcome<Option<Backpressure>> {
    let accepted = send(session, messages, None, |_, count| {
        receivers.push_back(count)
    })?;
    Ok(hold_replies(session, accepted))
}

#[inline]
fn send(
    session: &mut Session,
    messages: &[Message<'_>],
    buffer: Option<&Bytes>,
    mut counted: impl FnMut(&mut Replies, u64),
) -> Outcome<Accepted> {
    // A request must not overtake the subscription to its answer.
    session.announce_subscriptions();
    session.is_scattering = matches!(messages, [first, .., last] if first.channel != last.channel);
    let has_new_place = session.subscriber.count() > 0 && session.keep_place();
    let (node, started) = (&session.node, Instant::now());
    let origin = Origin {
        buffer,
        except: session.no_echo.then(|| session.outbox().id()),
        is_resp: true,
        ..Origin::default()
    };
    let counted = |count| counted(&mut session.replies, count);
    let accepted = node.publish(messages, origin, node.settings.publish_ack, counted);
    node.commands
        .add_time(publish_id(messages[0].shard), started.elapsed());
    if has_new_place && !session.outbox().release_unused_place() {
        session.output.add_place();
    }
    accepted.map_err(|ShuttingDown| Failure::Stop)
}

#[inline]
fn hold_replies(session: &mut Session, accepted: Accepted) -> Option<Backpressure> {
    session.publish_position = session.publish_position.max(accepted.position);
    if let Some(acks) = accepted.acks {
        session.output.hold(&session.replies, acks);
    }
    (!accepted.backpressure.is_none()).then_some(accepted.backpressure)
}

/// Checks a subscription as it is queued, so that a refusal discards the whole transaction.
pub fn permit_queued(user: &User, command: &str, arguments: Args<'_>) -> Outcome {
    let namespace = match command {
        "subscribe" => Namespace::Channel,
        "psubscribe" => Namespace::Pattern,
        "ssubscribe" => Namespace::Shard,
        _ => return Ok(()),
    };
    Ok(access::subscribe(user, namespace, &arguments[1..])?)
}

pub fn subscribe(session: &mut Session, arguments: Args<'_>) -> Outcome {
    add(session, Namespace::Channel, "subscribe", &arguments[1..])
}

pub fn psubscribe(session: &mut Session, arguments: Args<'_>) -> Outcome {
    add(session, Namespace::Pattern, "psubscribe", &arguments[1..])
}

pub fn ssubscribe(session: &mut Session, arguments: Args<'_>) -> Outcome {
    add(session, Namespace::Shard, "ssubscribe", &arguments[1..])
}

pub fn unsubscribe(session: &mut Session, arguments: Args<'_>) -> Outcome {
    remove(session, Namespace::Channel, "unsubscribe", &arguments[1..])
}

pub fn punsubscribe(session: &mut Session, arguments: Args<'_>) -> Outcome {
    remove(session, Namespace::Pattern, "punsubscribe", &arguments[1..])
}

pub fn sunsubscribe(session: &mut Session, arguments: Args<'_>) -> Outcome {
    remove(session, Namespace::Shard, "sunsubscribe", &arguments[1..])
}

fn add(session: &mut Session, namespace: Namespace, kind: &str, names: &[&[u8]]) -> Outcome {
    run_long(names.len() > MANY_NAMES, || {
        session.subscriber.check(namespace, names)?;
        access::subscribe(session.user()?, namespace, names)?;
        if session.keep_place() {
            session.output.add_place();
        }
        session.has_new_subscriptions = true;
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
