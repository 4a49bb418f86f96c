//! `CLIENT`. It sees the RESP connections of this node, and lists the named ones of the others.

use std::sync::Arc;

use belfry_broker::{CloseReason, Format, Namespace, run_long};
use belfry_keyspace::Args;
use belfry_resp::parse_integer;

use crate::clients::Client;
use crate::node::Node;
use crate::resp::error::{Failure, Outcome};
use crate::resp::session::{ReplyMode, Session};

/// Describing this many clients takes milliseconds.
const MANY_CLIENTS: usize = 2_000;

pub fn id(session: &mut Session, _: Args<'_>) -> Outcome {
    session.replies.integer(session.outbox().id() as i64);
    Ok(())
}

pub fn get_name(session: &mut Session, _: Args<'_>) -> Outcome {
    let details = session.client.details();
    let name = details.labels.as_ref().map(|labels| labels.name.as_bytes());
    session
        .replies
        .bulk_or_null(name.filter(|name| !name.is_empty()));
    Ok(())
}

pub fn set_name(session: &mut Session, arguments: Args<'_>) -> Outcome {
    let name = label(session, "Client names", arguments[2])?;
    session.client.details().labels.get_or_insert_default().name = name;
    session.replies.ok();
    Ok(())
}

pub fn set_info(session: &mut Session, arguments: Args<'_>) -> Outcome {
    let attribute = arguments[2];
    let is_name = attribute.eq_ignore_ascii_case(b"lib-name");
    if !is_name && !attribute.eq_ignore_ascii_case(b"lib-ver") {
        return Err(Failure::quoting("ERR Unrecognized option ", attribute, ""));
    }
    let value = label(session, &String::from_utf8_lossy(attribute), arguments[3])?;
    let mut details = session.client.details();
    let labels = details.labels.get_or_insert_default();
    *(if is_name {
        &mut labels.library
    } else {
        &mut labels.library_version
    }) = value;
    session.replies.ok();
    Ok(())
}

/// Text that can stand in a line of `CLIENT LIST`.
pub fn label(session: &Session, what: &str, text: &[u8]) -> Outcome<Box<str>> {
    let longest = session.node.settings.max_name;
    if text.len() > longest {
        return Err(Failure::new(format!(
            "ERR {what} cannot be longer than max-name ({longest} bytes)"
        )));
    }
    if !text.iter().all(u8::is_ascii_graphic) {
        return Err(Failure::new(format!(
            "ERR {what} cannot contain spaces, newlines or special characters."
        )));
    }
    Ok(String::from_utf8_lossy(text).into())
}

pub fn reply(session: &mut Session, arguments: Args<'_>) -> Outcome {
    match arguments[2].to_ascii_lowercase().as_slice() {
        b"on" => {
            session.reply_mode = ReplyMode::On;
            session.replies.ok();
        }
        b"off" => session.reply_mode = ReplyMode::Off,
        b"skip" if session.reply_mode == ReplyMode::Off => {}
        b"skip" => session.reply_mode = ReplyMode::SkipNext,
        _ => return Err(Failure::syntax()),
    }
    Ok(())
}

pub fn no_echo(session: &mut Session, arguments: Args<'_>) -> Outcome {
    session.no_echo = match arguments[2].to_ascii_lowercase().as_slice() {
        b"on" => true,
        b"off" => false,
        _ => return Err(Failure::syntax()),
    };
    session.replies.ok();
    Ok(())
}

pub fn info(session: &mut Session, _: Args<'_>) -> Outcome {
    session.show_state();
    let line = describe(&session.node, &session.client);
    session.replies.verbatim(&line);
    Ok(())
}

pub async fn list(session: &mut Session, arguments: Args<'_>) -> Outcome {
    let filter = match arguments[2..] {
        [] => None,
        [option, kind] if option.eq_ignore_ascii_case(b"type") => Some(Filter::of_type(kind)?),
        [option, ref ids @ ..] if option.eq_ignore_ascii_case(b"id") && !ids.is_empty() => {
            let ids: Option<_> = ids.iter().map(|id| parse_integer(id)).collect();
            Some(Filter::Ids(
                ids.ok_or_else(|| Failure::new("ERR Invalid client ID"))?,
            ))
        }
        _ => return Err(Failure::syntax()),
    };
    session.show_state();
    let mut lines: String = run_long(session.node.clients.len() > MANY_CLIENTS, || {
        select(session, filter.as_slice())
            .iter()
            .map(|client| describe(&session.node, client))
            .collect()
    });
    // Job queues find their workers by name in this list.
    if filter.is_none() {
        lines += &session.node.named_clients_elsewhere().await;
    }
    session.replies.verbatim(&lines);
    Ok(())
}

pub fn describe_named_clients(node: &Node) -> String {
    let has_name = |client: &&Arc<Client>| {
        (client.details().labels.as_ref()).is_some_and(|labels| !labels.name.is_empty())
    };
    let clients = node.clients.all();
    let named = clients.iter().filter(has_name);
    named.map(|client| describe(node, client)).collect()
}

pub fn kill(session: &mut Session, arguments: Args<'_>) -> Outcome {
    let is_old_form = arguments.len() == 3;
    let (filters, skips_self) = match arguments {
        [_, _, address] => (vec![Filter::Address(address)], false),
        _ => kill_options(&arguments[2..])?,
    };
    let mut victims = select(session, &filters);
    let others = |client: &Arc<Client>| !Arc::ptr_eq(client, &session.client);
    victims.retain(|client| !skips_self || others(client));
    let kills_self = !victims.iter().all(others);
    victims
        .iter()
        .filter(|client| others(client))
        .for_each(|client| client.outbox.close(CloseReason::Killed));
    match (is_old_form, victims.len()) {
        (true, 0) => return Err(Failure::new("ERR No such client")),
        (true, _) => session.replies.ok(),
        (false, count) => session.replies.count(count),
    }
    if kills_self {
        Err(Failure::Stop)
    } else {
        Ok(())
    }
}

/// The filters, and whether the caller is spared.
fn kill_options<'a>(options: &[&'a [u8]]) -> Outcome<(Vec<Filter<'a>>, bool)> {
    let (mut filters, mut skips_self) = (Vec::new(), true);
    let (pairs, []) = options.as_chunks() else {
        return Err(Failure::syntax());
    };
    for &[option, value] in pairs {
        let positive = |error| {
            parse_integer(value)
                .filter(|number| *number > 0)
                .ok_or_else(|| Failure::new(error))
        };
        match option.to_ascii_lowercase().as_slice() {
            b"id" => filters.push(Filter::Ids(
                [positive("ERR client-id should be greater than 0")?]
                    .into_iter()
                    .collect(),
            )),
            b"maxage" => filters.push(Filter::OlderThan(positive(
                "ERR maxage should be greater than 0",
            )? as u64)),
            b"type" => filters.push(Filter::of_type(value)?),
            b"addr" => filters.push(Filter::Address(value)),
            b"user" => filters.push(Filter::User(value)),
            b"skipme" if value.eq_ignore_ascii_case(b"yes") => skips_self = true,
            b"skipme" if value.eq_ignore_ascii_case(b"no") => skips_self = false,
            _ => return Err(Failure::syntax()),
        }
    }
    Ok((filters, skips_self))
}

enum Filter<'a> {
    Ids(foldhash::HashSet<i64>),
    Subscribed(bool),
    Address(&'a [u8]),
    User(&'a [u8]),
    /// In seconds.
    OlderThan(u64),
}

impl Filter<'_> {
    fn of_type(kind: &[u8]) -> Outcome<Self> {
        match kind.to_ascii_lowercase().as_slice() {
            b"normal" => Ok(Self::Subscribed(false)),
            b"pubsub" => Ok(Self::Subscribed(true)),
            b"master" | b"replica" | b"slave" => Ok(Self::Ids(Default::default())),
            _ => Err(Failure::quoting("ERR Unknown client type ", kind, "")),
        }
    }

    fn accepts(&self, client: &Client) -> bool {
        match self {
            Self::Ids(ids) => ids.contains(&(client.outbox.id() as i64)),
            Self::Subscribed(wanted) => (client.outbox.subscriptions() > 0) == *wanted,
            Self::Address(address) => client.outbox.address().to_string().as_bytes() == *address,
            Self::User(name) => client
                .details()
                .user
                .as_ref()
                .is_some_and(|user| user.name().as_bytes() == *name),
            Self::OlderThan(seconds) => client.connected_at.elapsed().as_secs() >= *seconds,
        }
    }
}

fn select(session: &Session, filters: &[Filter<'_>]) -> Vec<Arc<Client>> {
    let mut clients = session.node.clients.all();
    clients.retain(|client| filters.iter().all(|filter| filter.accepts(client)));
    clients
}

fn describe(node: &Node, client: &Client) -> String {
    let outbox = &client.outbox;
    let details = client.details();
    let labels = details.labels.as_deref().cloned().unwrap_or_default();
    let [sub, psub, ssub] = Namespace::ALL.map(|namespace| outbox.subscriptions_in(namespace));
    let flags = match (outbox.subscriptions() > 0, details.queued.is_some()) {
        (false, false) if details.unblock.is_some() => "b",
        (true, false) if details.unblock.is_some() => "Pb",
        (false, false) => "N",
        (false, true) => "x",
        (true, false) => "P",
        (true, true) => "Px",
    };
    format!(
        "id={} addr={} laddr={} name={} age={} idle={} flags={flags} db={} sub={sub} psub={psub} ssub={ssub} \
         multi={} omem={} cmd={} user={} resp={} lib-name={} lib-ver={}\n",
        outbox.id(),
        outbox.address(),
        node.addresses.resp,
        labels.name,
        client.connected_at.elapsed().as_secs(),
        details.active_at.elapsed().as_secs(),
        details.db,
        details.queued.map_or(-1, i64::from),
        outbox.backlog(),
        details.last_command,
        details.user.as_ref().map_or("", |user| user.name()),
        if outbox.format() == Format::Resp3 {
            3
        } else {
            2
        },
        labels.library,
        labels.library_version,
    )
}
