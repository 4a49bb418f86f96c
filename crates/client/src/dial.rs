//! Finds a node that answers.

use std::sync::Arc;
use std::time::Duration;

use belfry_proto::DEDUPLICATES_HEADER;
use belfry_proto::v1::PublishStreamResponse;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tonic::Streaming;
use tonic::codegen::http::uri::Authority;

use crate::endpoint::Endpoint;
use crate::node::{Credentials, Node, open_call};
use crate::queue::Requests;
use crate::{Builder, Error};

const DEFAULT_PORT: u16 = 7379;
/// How long one address is tried alone before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(500);

/// A node that has accepted a publish stream, which shows that it is alive, is not shutting down
/// and takes the password. Nothing has been sent on the stream yet.
pub(crate) struct Dialed {
    /// The node's place among the addresses.
    pub(crate) index: usize,
    pub(crate) node: Arc<Node>,
    pub(crate) requests: oneshot::Sender<Requests>,
    pub(crate) responses: Streaming<PublishStreamResponse>,
    /// The cluster drops a batch that it has had before.
    pub(crate) deduplicates: bool,
}

pub(crate) struct Dialer {
    endpoints: Vec<(String, Endpoint)>,
    credentials: Credentials,
    timeout: Duration,
}

impl Dialer {
    pub(crate) fn new(settings: &Builder) -> Result<Self, Error> {
        let endpoints = settings.addresses.split(',').map(|address| {
            let address = with_port(address.trim())?;
            let endpoint = Endpoint::new(&address, settings.tls.as_ref(), settings.node_timeout)?;
            Ok((address, endpoint))
        });
        Ok(Self {
            endpoints: endpoints.collect::<Result<_, Error>>()?,
            credentials: Credentials::new(&settings.user, settings.password.as_deref())?,
            timeout: settings.node_timeout,
        })
    }

    /// Tries each address once, going round from the one at `first`.
    pub(crate) async fn dial(&self, first: usize) -> Result<Dialed, Error> {
        let count = self.endpoints.len();
        let mut untried = (first..first + count).map(|index| index % count);
        let mut attempts = FuturesUnordered::new();
        let mut reasons = Vec::new();
        let mut refusal = None;
        while reasons.len() < count {
            let attempt = |index| self.attempt(index).map(move |outcome| (index, outcome));
            attempts.extend(untried.next().map(attempt));
            tokio::select! {
                Some((index, outcome)) = attempts.next() => match outcome {
                    Ok(dialed) => return Ok(dialed),
                    Err(error) => {
                        if matches!(error, Error::Unauthenticated(_) | Error::PermissionDenied(_)) {
                            refusal = Some(error.clone());
                        }
                        reasons.push(format!("{}: {}", self.endpoints[index].0, error.reason()));
                    }
                },
                () = sleep(HEAD_START) => {}
            }
        }
        let unreachable = || Error::Unavailable(format!("cannot reach {}", reasons.join("; ")));
        Err(refusal.unwrap_or_else(unreachable))
    }

    async fn attempt(&self, index: usize) -> Result<Dialed, Error> {
        let silent = |_| Error::Unavailable(format!("no answer within {:?}", self.timeout));
        let opened = timeout(self.timeout, self.open(index)).await;
        opened.map_err(silent)?
    }

    async fn open(&self, index: usize) -> Result<Dialed, Error> {
        let (address, endpoint) = &self.endpoints[index];
        let node = Node::connect(address, endpoint, &self.credentials).await?;
        let (requests, if_chosen) = oneshot::channel();
        let body = if_chosen.map(|sent| stream::iter(sent).flatten());
        let path = "/belfry.v1.PubSub/PublishStream";
        let call = open_call(node.transport(), path, body.flatten_stream()).await?;
        Ok(Dialed {
            index,
            requests,
            deduplicates: call.metadata().contains_key(DEDUPLICATES_HEADER),
            responses: call.into_inner(),
            node: Arc::new(node),
        })
    }
}

fn with_port(address: &str) -> Result<String, Error> {
    let parsed = address.parse::<Authority>().ok();
    match parsed.filter(|parsed| !parsed.host().is_empty() && !address.contains('@')) {
        Some(parsed) if parsed.port().is_some() => Ok(address.to_owned()),
        Some(parsed) if parsed.host() == address => Ok(format!("{address}:{DEFAULT_PORT}")),
        _ => Err(Error::Settings(format!(
            "{address:?} is not a node's address: write HOST or HOST:PORT"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::with_port;

    #[test]
    fn an_address_is_a_host_with_an_optional_port() {
        for (written, meant) in [
            ("node-1", "node-1:7379"),
            ("127.0.0.1:80", "127.0.0.1:80"),
            ("[::1]", "[::1]:7379"),
            ("[::1]:80", "[::1]:80"),
        ] {
            assert_eq!(with_port(written).as_deref(), Ok(meant));
        }
        for bad in [
            "",
            ":80",
            "a:",
            "a:x",
            "a:70000",
            "redis://a:1",
            "u@a:1",
            "::1",
            "a b",
        ] {
            assert!(with_port(bad).is_err(), "{bad:?} was accepted");
        }
    }
}
