use std::sync::Arc;
use std::{fmt, future, mem};

use belfry_proto::v1::pub_sub_client::PubSubClient;
use belfry_proto::v1::{ChannelsRequest, NumSubRequest};
use futures_util::{Stream, StreamExt};
use tokio_stream::wrappers::WatchStream;

use crate::link::{Link, Repeat};
use crate::node::Node;
use crate::{Builder, Bytes, Error, MAX_RESPONSE_BYTES, Transport, owned};

/// A connection to a cluster. Clones are cheap and share it; it closes when the last clone,
/// subscription and watcher are gone.
///
/// Channels, patterns, keys and payloads are anything that reads as bytes: `&str`, `String`,
/// `&[u8]`, `Vec<u8>` or [`Bytes`].
#[derive(Clone)]
pub struct Client {
    pub(crate) link: Arc<Link>,
    pub(crate) db: u32,
}

impl Client {
    /// Connects to the first node that answers. `addresses` are the gRPC addresses of one or more
    /// nodes, as `HOST` or `HOST:PORT`, with commas between them.
    pub async fn connect(addresses: impl AsRef<str>) -> Result<Self, Error> {
        Self::builder(addresses).connect().await
    }

    /// Like [`Client::connect`], with a password, TLS or other settings.
    pub fn builder(addresses: impl AsRef<str>) -> Builder {
        Builder::new(addresses.as_ref())
    }

    /// The address of the node in use, or `None` while the client is looking for one.
    pub fn node(&self) -> Option<String> {
        let current = self.link.current.borrow();
        current.as_ref().ok().map(|node| node.address.clone())
    }

    /// Reports, for logs, each time that the client loses its node (why) or finds one (its
    /// address). A slow reader gets only the latest.
    pub fn node_changes(&self) -> impl Stream<Item = Result<String, Error>> + Unpin + use<> {
        let mut current = self.link.current.clone();
        let mut connected = current.borrow_and_update().is_ok();
        WatchStream::from_changes(current).filter_map(move |current| {
            let is_news = mem::replace(&mut connected, current.is_ok()) || connected;
            future::ready(is_news.then(|| current.map(|node| node.address.clone())))
        })
    }

    /// The channels that match a glob and have a subscriber anywhere in the cluster.
    pub async fn channels(&self, pattern: impl AsRef<[u8]>) -> Result<Vec<Bytes>, Error> {
        let pattern = Some(owned(pattern));
        let request = &ChannelsRequest { pattern };
        let call = |node| async { pub_sub(node).channels(request.clone()).await };
        Ok(self.link.call(Repeat::Harmless, call).await?.channels)
    }

    /// How many subscribers a channel has across the cluster, leaving out pattern subscribers.
    pub async fn subscribers(&self, channel: impl AsRef<[u8]>) -> Result<u64, Error> {
        let channels = vec![owned(channel)];
        let request = &NumSubRequest { channels };
        let call = |node| async { pub_sub(node).num_sub(request.clone()).await };
        Ok(self
            .link
            .call(Repeat::Harmless, call)
            .await?
            .subscribers
            .iter()
            .sum())
    }

    /// The connection to the current node, for calls that this crate does not wrap, such as those
    /// of the `Cluster` service. It does not move to another node.
    pub async fn transport(&self) -> Result<Transport, Error> {
        let call = |node: Arc<Node>| future::ready(Ok(node.transport()));
        self.link.on_a_node(Repeat::Harmless, call).await
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Client");
        fields.field("node", &self.node()).field("db", &self.db);
        fields.finish()
    }
}

fn pub_sub(node: Transport) -> PubSubClient<Transport> {
    PubSubClient::new(node).max_decoding_message_size(MAX_RESPONSE_BYTES as usize)
}
