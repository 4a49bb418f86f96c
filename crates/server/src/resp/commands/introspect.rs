//! `PUBSUB`, answered for the whole cluster.

use std::sync::Arc;

use belfry_broker::{MANY_NAMES, Namespace, Refused, run_long};
use belfry_keyspace::Args;
use belfry_resp::Replies;
use bytes::Bytes;
use futures_util::FutureExt;

use crate::access;
use crate::resp::count_query::CountQuery;
use crate::resp::error::{Failure, Outcome};
use crate::resp::session::Session;

/// What counting a channel takes besides its name.
const COUNT_BYTES: usize = 96;

pub async fn channels(session: &mut Session, arguments: Args<'_>) -> Outcome {
    list(session, Namespace::Channel, arguments).await
}

pub async fn shard_channels(session: &mut Session, arguments: Args<'_>) -> Outcome {
    list(session, Namespace::Shard, arguments).await
}

pub fn numsub(session: &mut Session, arguments: Args<'_>) -> Outcome {
    count(session, Namespace::Channel, &arguments[2..])
}

pub fn shard_numsub(session: &mut Session, arguments: Args<'_>) -> Outcome {
    count(session, Namespace::Shard, &arguments[2..])
}

pub async fn numpat(session: &mut Session, _: Args<'_>) -> Outcome {
    let patterns = session
        .node
        .names_everywhere(Namespace::Pattern, None)
        .await?;
    session.replies.count(patterns.len());
    Ok(())
}

async fn list(session: &mut Session, namespace: Namespace, arguments: Args<'_>) -> Outcome {
    if arguments.len() > 3 {
        let lead = "ERR unknown subcommand or wrong number of arguments for ";
        return Err(Failure::quoting(lead, arguments[1], ". Try PUBSUB HELP."));
    }
    let channels = session
        .node
        .channels_for(session.user()?, namespace, arguments.get(2).copied())
        .await?;
    session.replies.bulk_array(channels);
    Ok(())
}

/// This node is counted now. The reply waits for the peers, but later commands do not.
fn count(session: &mut Session, namespace: Namespace, channels: Args<'_>) -> Outcome {
    access::subscribe(session.user()?, namespace, channels)?;
    let broker = &session.node.broker;
    let (names, here) = run_long(channels.len() > MANY_NAMES, || {
        let count = |&name: &&[u8]| {
            broker.limits().check_channel(name)?;
            Ok((
                Bytes::copy_from_slice(name),
                broker.subscribers(namespace, name) as u64,
            ))
        };
        channels
            .iter()
            .map(count)
            .collect::<Result<(Vec<_>, Vec<_>), Refused>>()
    })?;
    let query = session.output.count_query();
    query.take_if(|query| query.namespace != namespace);
    let query = query.get_or_insert_with(|| CountQuery::new(Arc::clone(&session.node), namespace));
    let size = names.iter().map(|name| name.len() + COUNT_BYTES).sum();
    let reply = query.add(&names).map(move |elsewhere| {
        let mut replies = Replies::default();
        replies.array(names.len() * 2);
        for ((name, here), elsewhere) in names.iter().zip(here).zip(elsewhere) {
            replies.bulk(name);
            replies.integer(here.saturating_add(elsewhere) as i64);
        }
        replies.bytes
    });
    session.output.add_later(&session.replies, size, reply);
    Ok(())
}
