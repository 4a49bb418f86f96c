//! `CONFIG`: the few Redis parameters that clients ask for.

use belfry_config::PublishAck;
use belfry_keyspace::{Args, DATABASES, NotifyFlags};
use belfry_resp::split_command;

use crate::node::Node;
use crate::resp::error::{Failure, Outcome};
use crate::resp::session::Session;
use crate::slow_log;

/// The one parameter that can be set. It belongs to the cluster.
const NOTIFY: &str = "notify-keyspace-events";

fn parameters(node: &Node) -> Vec<(&'static str, String)> {
    let settings = &node.settings;
    let publish_ack = match settings.publish_ack {
        PublishAck::Peers => "peers",
        PublishAck::Local => "local",
        PublishAck::Cluster => "cluster",
    };
    vec![
        ("appendfsync", "always".to_owned()),
        ("appendonly", "yes".to_owned()),
        ("databases", DATABASES.to_string()),
        ("maxclients", node.admission.limit.to_string()),
        ("maxmemory", settings.max_keyspace.to_string()),
        ("maxmemory-policy", "noeviction".to_owned()),
        (NOTIFY, String::new()),
        ("port", node.addresses.resp.port().to_string()),
        ("proto-max-bulk-len", settings.max_payload.to_string()),
        ("publish-ack", publish_ack.to_owned()),
        ("replica-read-only", "yes".to_owned()),
        ("save", String::new()),
        ("slave-read-only", "yes".to_owned()),
        (
            "slowlog-log-slower-than",
            slow_log::SLOW.as_micros().to_string(),
        ),
        ("slowlog-max-len", slow_log::ENTRIES.to_string()),
        ("tcp-keepalive", settings.keepalive.as_secs().to_string()),
        ("timeout", "0".to_owned()),
    ]
}

pub async fn get(session: &mut Session, arguments: Args<'_>) -> Outcome {
    let asked = asked_for(session, arguments)?;
    let flags = match asked.iter().any(|(name, _)| *name == NOTIFY) {
        true => session.node.keys.notify_flags().await,
        false => NotifyFlags::default(),
    };
    reply_with(session, asked, flags);
    Ok(())
}

pub async fn set(session: &mut Session, arguments: Args<'_>) -> Outcome {
    let flags = flags_to_set(session, arguments)?;
    session.node.keys.set_notify_flags(flags).await?;
    session.replies.ok();
    Ok(())
}

pub fn uses_flags(command: &str) -> bool {
    matches!(command, "config|get" | "config|set")
}

/// The flags that a queued command sets, if it does.
pub fn new_flags(session: &Session, command: &str, raw: &[u8]) -> Option<NotifyFlags> {
    let mut arguments = Vec::new();
    split_command(raw, &mut arguments).filter(|_| command == "config|set")?;
    flags_to_set(session, &arguments).ok()
}

/// Replies to a queued command that [`uses_flags`], after which they were `flags`.
pub fn reply_in_transaction(
    session: &mut Session,
    command: &str,
    arguments: Args<'_>,
    flags: NotifyFlags,
) -> Outcome {
    if command == "config|set" {
        flags_to_set(session, arguments)?;
        session.replies.ok();
    } else {
        reply_with(session, asked_for(session, arguments)?, flags);
    }
    Ok(())
}

fn asked_for(session: &Session, arguments: Args<'_>) -> Outcome<Vec<(&'static str, String)>> {
    let limits = session.node.broker.limits();
    let mut unasked = parameters(&session.node);
    let mut asked = Vec::new();
    for pattern in &arguments[2..] {
        let glob = limits.compile(&pattern.to_ascii_lowercase())?;
        asked.extend(unasked.extract_if(.., |(name, _)| glob.matches(name.as_bytes())));
    }
    Ok(asked)
}

fn reply_with(session: &mut Session, asked: Vec<(&str, String)>, flags: NotifyFlags) {
    session.replies.map(asked.len());
    for (name, value) in asked {
        session.replies.bulk(name);
        session.replies.bulk(if name == NOTIFY {
            flags.to_string()
        } else {
            value
        });
    }
}

fn flags_to_set(session: &Session, arguments: Args<'_>) -> Outcome<NotifyFlags> {
    let (pairs, []) = arguments[2..].as_chunks() else {
        return Err(Failure::syntax());
    };
    let mut flags = None;
    for [name, value] in pairs {
        let is = |known: &str| name.eq_ignore_ascii_case(known.as_bytes());
        let failed = |cause: &str| {
            let lead = "ERR CONFIG SET failed (possibly related to argument ";
            Failure::quoting(lead, name, &format!(") - {cause}"))
        };
        if !parameters(&session.node).iter().any(|(known, _)| is(known)) {
            let lead = "ERR Unknown option or number of arguments for CONFIG SET - ";
            return Err(Failure::quoting(lead, name, ""));
        } else if !is(NOTIFY) {
            return Err(failed("can't set immutable config"));
        } else if flags.is_some() {
            return Err(failed("duplicate parameter"));
        }
        flags = Some(NotifyFlags::parse(value).map_err(|error| failed(&error.to_string()))?);
    }
    Ok(flags.unwrap_or_default())
}
