//! The port for Sentinel clients. It reaches neither the broker nor the keys, so its channels are
//! its own, and it can be opened to clients that have no password.

mod commands;
mod events;
mod queries;

use std::net::SocketAddr;
use std::sync::Arc;

use belfry_net::Stream;
use belfry_resp::{Limits, Parsed, Parser, Replies, split_command};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout, timeout_at};

use self::events::Subscriptions;
use super::error::{Failure, Outcome};
use super::session::UNAUTHENTICATED_LIMITS;
use crate::node::{Node, Phase};
use crate::permit::ConnectionPermit;
use crate::topology::{ClientRoute, Topology};

const LIMITS: Limits = Limits {
    arguments: 64,
    ..UNAUTHENTICATED_LIMITS
};
const READ_BYTES: usize = 1024;

struct Session {
    node: Arc<Node>,
    address: SocketAddr,
    route: ClientRoute,
    replies: Replies,
    is_authenticated: bool,
    subscriptions: Subscriptions,
    /// The last one that this client's subscriptions have been told of.
    topology: Option<Arc<Topology>>,
}

pub(super) async fn serve(
    permit: ConnectionPermit,
    mut stream: Stream,
    address: SocketAddr,
    route: ClientRoute,
) {
    let node = permit.node();
    let settings = &node.settings;
    let mut changes = node.discovery.topology.subscribe();
    let mut session = Session {
        node: Arc::clone(node),
        address,
        route,
        replies: Replies::default(),
        is_authenticated: settings.sentinel_anonymous || node.logins.anonymous().is_some(),
        subscriptions: Subscriptions::default(),
        topology: changes.borrow_and_update().clone(),
    };
    let auth_deadline = Instant::now() + settings.auth_timeout;
    let (mut parser, mut input, mut outcome) = (Parser::default(), Vec::new(), Ok(()));
    while outcome.is_ok() {
        let needs_login = !session.is_authenticated;
        let turn = async {
            input.reserve(READ_BYTES);
            tokio::select! {
                biased;
                Ok(()) = changes.changed() => {
                    session.switch_to(changes.borrow_and_update().clone());
                    Ok(())
                }
                () = node.reached(Phase::Closing) => Err(Failure::Stop),
                read = stream.read_buf(&mut input) => match read {
                    Ok(1..) => session.run_input(&mut parser, &mut input).await,
                    _ => Err(Failure::Stop),
                },
            }
        };
        outcome = match needs_login {
            true => (timeout_at(auth_deadline, turn).await).unwrap_or(Err(Failure::Stop)),
            false => turn.await,
        };
        let output = std::mem::take(&mut session.replies.bytes);
        let write = async {
            stream.write_all(&output).await?;
            stream.flush().await
        };
        if !matches!(timeout(settings.keepalive, write).await, Ok(Ok(()))) {
            return;
        }
    }
    let _ = timeout(settings.keepalive, stream.shutdown()).await;
}

impl Session {
    /// Runs the whole commands in `input`, and leaves the rest there.
    async fn run_input(&mut self, parser: &mut Parser, input: &mut Vec<u8>) -> Outcome {
        loop {
            let (length, command) = match parser.parse(input, &LIMITS, &mut Vec::new()) {
                Ok(Parsed::Command { length }) => (length, input[..length].to_vec()),
                Ok(Parsed::Inline { length, command }) => (length, command),
                Ok(Parsed::Incomplete) => return Ok(()),
                Err(error) => {
                    self.replies.error(format!("ERR Protocol error: {error}"));
                    return Err(Failure::Stop);
                }
            };
            input.drain(..length);
            let mut arguments = Vec::new();
            split_command(&command, &mut arguments);
            match self.run(&arguments).await {
                Err(Failure::Reply(text)) => self.replies.error(text),
                outcome => outcome?,
            }
        }
    }
}
