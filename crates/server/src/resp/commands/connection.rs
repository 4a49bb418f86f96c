//! The handshake, and commands about the connection itself.

use std::future::poll_fn;
use std::sync::Arc;

use belfry_keyspace::{Args, parse_database};
use belfry_resp::{Protocol, parse_integer};
use belfry_store::Reads;

use super::{REDIS_VERSION, client};
use crate::logins::Listener;
use crate::resp::error::{Failure, Outcome};
use crate::resp::session::{ReplyMode, Session};

pub async fn hello(session: &mut Session, arguments: Args<'_>) -> Outcome {
    let protocol = match arguments.get(1).map(|version| parse_integer(version)) {
        None => session.replies.protocol,
        Some(Some(2)) => Protocol::Resp2,
        Some(Some(3)) => Protocol::Resp3,
        Some(Some(_)) => return Err(Failure::new("NOPROTO unsupported protocol version")),
        Some(None) => {
            return Err(Failure::new(
                "ERR Protocol version is not an integer or out of range",
            ));
        }
    };
    let (mut credentials, mut name) = (None, None);
    let mut options = arguments.get(2..).unwrap_or_default();
    loop {
        options = match options {
            [] => break,
            [option, user, password, rest @ ..] if option.eq_ignore_ascii_case(b"auth") => {
                credentials = Some((*user, *password));
                rest
            }
            [option, given, rest @ ..] if option.eq_ignore_ascii_case(b"setname") => {
                name = Some(client::label(session, "Client names", given)?);
                rest
            }
            [option, ..] => {
                return Err(Failure::quoting(
                    "ERR Syntax error in HELLO option ",
                    option,
                    "",
                ));
            }
        };
    }
    if let Some((user, password)) = credentials {
        log_in(session, Some(user), password).await?;
    }
    if session.user().is_err() {
        return Err(Failure::new(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the \
             HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and \
             select the RESP protocol version at the same time",
        ));
    }
    if let Some(name) = name {
        session.client.details().labels.get_or_insert_default().name = name;
    }
    session.set_protocol(protocol);
    describe_server(session);
    Ok(())
}

fn describe_server(session: &mut Session) {
    let id = session.outbox().id();
    let replies = &mut session.replies;
    let version = if replies.protocol == Protocol::Resp3 {
        3
    } else {
        2
    };
    replies.map(7);
    for word in ["server", "redis", "version", REDIS_VERSION, "proto"] {
        replies.bulk(word);
    }
    replies.integer(version);
    replies.bulk("id");
    replies.integer(id as i64);
    for word in ["mode", "standalone", "role", "master", "modules"] {
        replies.bulk(word);
    }
    replies.array(0);
}

pub async fn auth(session: &mut Session, arguments: Args<'_>) -> Outcome {
    let (user, password) = match arguments {
        [_, password] => (None, password),
        [_, user, password] => (Some(*user), password),
        _ => return Err(Failure::syntax()),
    };
    log_in(session, user, password).await?;
    session.replies.ok();
    Ok(())
}

async fn log_in(session: &mut Session, user: Option<&[u8]>, password: &[u8]) -> Outcome {
    let (node, address) = (Arc::clone(&session.node), session.outbox().address());
    let user = tokio::select! {
        biased;
        user = node.logins.log_in(Listener::Resp, address, user, password) => user?,
        // A pipeline of slowed guesses would otherwise outlast it by hours.
        () = poll_fn(|context| session.poll_auth_deadline(context)) => return Err(Failure::Stop),
    };
    session.sign_in(user);
    Ok(())
}

pub fn select(session: &mut Session, arguments: Args<'_>) -> Outcome {
    session.db = parse_database(arguments[1])?;
    session.replies.ok();
    Ok(())
}

pub fn readonly(session: &mut Session, _: Args<'_>) -> Outcome {
    session.reads = Reads::Local;
    session.replies.ok();
    Ok(())
}

pub fn readwrite(session: &mut Session, _: Args<'_>) -> Outcome {
    session.reads = Reads::Linearizable;
    session.replies.ok();
    Ok(())
}

pub fn ping(session: &mut Session, arguments: Args<'_>) -> Outcome {
    match (arguments, session.is_in_subscriber_mode()) {
        ([_], false) => session.replies.simple("PONG"),
        ([_], true) => session.replies.bulk_array(["pong", ""]),
        ([_, text], false) => session.replies.bulk(text),
        ([_, text], true) => session.replies.bulk_array([b"pong", *text]),
        _ => return Err(Failure::arity("ping")),
    }
    Ok(())
}

pub fn echo(session: &mut Session, arguments: Args<'_>) -> Outcome {
    session.replies.bulk(arguments[1]);
    Ok(())
}

pub fn quit(session: &mut Session, _: Args<'_>) -> Outcome {
    session.subscriber.unsubscribe_all();
    if session.reply_mode == ReplyMode::On {
        session.replies.ok();
    }
    Err(Failure::Stop)
}

pub fn reset(session: &mut Session, _: Args<'_>) -> Outcome {
    session.subscriber.unsubscribe_all();
    session.transaction = None;
    session.watches = None;
    session.tracking = None;
    session.reads = Reads::default();
    session.db = 0;
    session.reply_mode = ReplyMode::On;
    session.set_protocol(Protocol::Resp2);
    session.sign_out();
    if let Some(labels) = &mut session.client.details().labels {
        labels.name = Box::default();
    }
    session.replies.simple("RESET");
    Ok(())
}
