//! `CONFIG`: the few Redis parameters that clients ask for.

use belfry_config::PublishAck;

use super::DATABASES;
use crate::node::Node;
use crate::resp::error::{Failure, Outcome};
use crate::resp::session::Session;
use crate::resp::table::Arguments;

fn parameters(node: &Node) -> Vec<(&'static str, String)> {
    let settings = &node.settings;
    let publish_ack = match settings.publish_ack {
        PublishAck::Local => "local",
        PublishAck::Cluster => "cluster",
    };
    vec![
        ("databases", DATABASES.to_string()),
        ("maxclients", node.admission.limit.to_string()),
        ("maxmemory", settings.max_keyspace.to_string()),
        ("maxmemory-policy", "noeviction".to_owned()),
        ("port", node.addresses.resp.port().to_string()),
        ("proto-max-bulk-len", settings.max_payload.to_string()),
        ("publish-ack", publish_ack.to_owned()),
        ("replica-read-only", "yes".to_owned()),
        ("slave-read-only", "yes".to_owned()),
        ("tcp-keepalive", settings.keepalive.as_secs().to_string()),
        ("timeout", "0".to_owned()),
    ]
}

pub fn get(session: &mut Session, arguments: Arguments<'_>) -> Outcome {
    let limits = session.node.broker.limits();
    let mut unasked = parameters(&session.node);
    let mut asked = Vec::new();
    for pattern in &arguments[2..] {
        let glob = limits.compile(&pattern.to_ascii_lowercase())?;
        asked.extend(unasked.extract_if(.., |(name, _)| glob.matches(name.as_bytes())));
    }
    session.replies.map(asked.len());
    for (name, value) in asked {
        session.replies.bulk(name);
        session.replies.bulk(value);
    }
    Ok(())
}

pub fn set(session: &mut Session, arguments: Arguments<'_>) -> Outcome {
    let name = arguments[2];
    let is_known = parameters(&session.node)
        .iter()
        .any(|(known, _)| name.eq_ignore_ascii_case(known.as_bytes()));
    Err(if is_known {
        Failure::quoting(
            "ERR CONFIG SET failed (possibly related to argument ",
            name,
            ") - can't set immutable config",
        )
    } else {
        Failure::quoting(
            "ERR Unknown option or number of arguments for CONFIG SET - ",
            name,
            "",
        )
    })
}
