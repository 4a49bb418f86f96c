//! The handshake, and commands about the connection itself.

use std::future::poll_fn;
use std::sync::Arc;

use belfry_keyspace::{Args, parse_database};
use belfry_resp::{Protocol, Replies, parse_integer};
use belfry_store::Reads;

use super::{REDIS_VERSION, client};
use crate::logins::Listener;
use crate::resp::Mode;
use crate::resp::error::{Failure, Outcome};
use crate::resp::session::{ReplyMode, Session};

/// A user's name, unless it is the default one, and a password.
pub type Credentials<'a> = (Option<&'a [u8]>, &'a [u8]);

/// What `HELLO` asks for.
pub struct Hello<'a> {
    pub protocol: Protocol,
    pub credentials: Option<Credentials<'a>>,
    name: Option<&'a [u8]>,
}

impl<'a> Hello<'a> {
    pub fn parse(arguments: Args<'a>, current: Protocol) -> Outcome<Self> {
        let protocol = match arguments.get(1).map(|version| parse_integer(version)) {
            None => current,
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
                [] => {
                    return Ok(Self {
                        protocol,
                        credentials,
                        name,
                    });
                }
                [option, user, password, rest @ ..] if option.eq_ignore_ascii_case(b"auth") => {
                    credentials = Some((Some(*user), *password));
                    rest
                }
                [option, given, rest @ ..] if option.eq_ignore_ascii_case(b"setname") => {
                    name = Some(*given);
                    rest
                }
                [option, ..] => {
                    let lead = "ERR Syntax error in HELLO option ";
                    return Err(Failure::quoting(lead, option, ""));
                }
            };
        }
    }

    pub fn unauthenticated() -> Failure {
        Failure::new(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the \
             HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and \
             select the RESP protocol version at the same time",
        )
    }
}

pub async fn hello(session: &mut Session, arguments: Args<'_>) -> Outcome {
    let hello = Hello::parse(arguments, session.replies.protocol)?;
    let label = |name| client::label(session, "Client names", name);
    let name = hello.name.map(label).transpose()?;
    if let Some(credentials) = hello.credentials {
        log_in(session, credentials).await?;
    }
    if session.user().is_err() {
        return Err(Hello::unauthenticated());
    }
    if let Some(name) = name {
        session.client.details().labels.get_or_insert_default().name = name;
    }
    session.set_protocol(hello.protocol);
    let (id, mode) = (session.outbox().id(), session.mode());
    describe_server(&mut session.replies, id, mode);
    Ok(())
}

pub fn describe_server(replies: &mut Replies, id: u64, mode: Mode) {
    let version = if replies.protocol == Protocol::Resp3 {
        3
    } else {
        2
    };
    let role: &[_] = match mode {
        Mode::Sentinel => &[],
        _ => &["role", "master"],
    };
    replies.map(6 + role.len() / 2);
    for word in ["server", "redis", "version", REDIS_VERSION, "proto"] {
        replies.bulk(word);
    }
    replies.integer(version);
    replies.bulk("id");
    replies.integer(id as i64);
    for word in ["mode", mode.name()].iter().chain(role).chain(&["modules"]) {
        replies.bulk(word);
    }
    replies.array(0);
}

pub fn parse_auth(arguments: Args<'_>) -> Outcome<Credentials<'_>> {
    match arguments {
        [_, password] => Ok((None, password)),
        [_, user, password] => Ok((Some(user), password)),
        _ => Err(Failure::syntax()),
    }
}

pub async fn auth(session: &mut Session, arguments: Args<'_>) -> Outcome {
    log_in(session, parse_auth(arguments)?).await?;
    session.replies.ok();
    Ok(())
}

async fn log_in(session: &mut Session, (user, password): Credentials<'_>) -> Outcome {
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

/// Cluster-mode clients send it to masters too, where it must not make reads stale.
pub fn readonly(session: &mut Session, _: Args<'_>) -> Outcome {
    if session.cluster_route.is_none() {
        session.reads = Reads::Local;
    }
    session.replies.ok();
    Ok(())
}

pub fn readwrite(session: &mut Session, _: Args<'_>) -> Outcome {
    session.reads = Reads::Linearizable;
    session.replies.ok();
    Ok(())
}

pub fn ping(session: &mut Session, arguments: Args<'_>) -> Outcome {
    let is_subscriber = session.is_in_subscriber_mode();
    pong(&mut session.replies, arguments, is_subscriber)
}

pub fn pong(replies: &mut Replies, arguments: Args<'_>, is_subscriber: bool) -> Outcome {
    match (arguments, is_subscriber) {
        ([_], false) => replies.simple("PONG"),
        ([_], true) => replies.bulk_array(["pong", ""]),
        ([_, text], false) => replies.bulk(text),
        ([_, text], true) => replies.bulk_array([b"pong", *text]),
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
    session.no_echo = false;
    session.set_protocol(Protocol::Resp2);
    session.sign_out();
    if let Some(labels) = &mut session.client.details().labels {
        labels.name = Box::default();
    }
    session.replies.simple("RESET");
    Ok(())
}
