//! `PUBSUB`, answered for the whole cluster.

use belfry_broker::Namespace;

use crate::access;
use crate::resp::error::{Failure, Outcome};
use crate::resp::session::Session;
use crate::resp::table::Arguments;

pub async fn channels(session: &mut Session, arguments: Arguments<'_>) -> Outcome {
    list(session, Namespace::Channel, arguments).await
}

pub async fn shard_channels(session: &mut Session, arguments: Arguments<'_>) -> Outcome {
    list(session, Namespace::Shard, arguments).await
}

pub async fn numsub(session: &mut Session, arguments: Arguments<'_>) -> Outcome {
    count(session, Namespace::Channel, &arguments[2..]).await
}

pub async fn shard_numsub(session: &mut Session, arguments: Arguments<'_>) -> Outcome {
    count(session, Namespace::Shard, &arguments[2..]).await
}

pub async fn numpat(session: &mut Session, _: Arguments<'_>) -> Outcome {
    let patterns = session
        .node
        .names_everywhere(Namespace::Pattern, None)
        .await?;
    session.replies.count(patterns.len());
    Ok(())
}

async fn list(session: &mut Session, namespace: Namespace, arguments: Arguments<'_>) -> Outcome {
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

async fn count(session: &mut Session, namespace: Namespace, channels: &[&[u8]]) -> Outcome {
    access::subscribe(session.user()?, namespace, channels)?;
    let counts = session.node.counts_everywhere(namespace, channels).await?;
    session.replies.array(channels.len() * 2);
    for (channel, count) in channels.iter().zip(counts) {
        session.replies.bulk(channel);
        session.replies.integer(count as i64);
    }
    Ok(())
}
