//! Asking all peers a question.

use belfry_net::PeerDialer;
use belfry_proto::peer::query_client::QueryClient;
use foldhash::HashMap;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tonic::Status;
use tonic::transport::Channel;

pub(crate) type Client = QueryClient<Channel>;

/// Connections to peers, opened at the first question.
pub(crate) struct Queries {
    dialer: PeerDialer,
    clients: Mutex<HashMap<String, Client>>,
}

impl Queries {
    pub(crate) fn new(dialer: PeerDialer) -> Self {
        Self {
            dialer,
            clients: Mutex::default(),
        }
    }

    /// Asks all of `peers` at once, and gives each answer with its peer's address. Those that do not
    /// answer are left out.
    pub(crate) async fn ask<T, Answer>(
        &self,
        peers: Vec<String>,
        question: impl Fn(Client) -> Answer,
    ) -> Vec<(String, T)>
    where
        Answer: Future<Output = Result<T, Status>>,
    {
        self.clients
            .lock()
            .retain(|address, _| peers.contains(address));
        let question = &question;
        let ask_one = |address: String| async move {
            let connect =
                || Client::new(self.dialer.channel(&address)).max_decoding_message_size(usize::MAX);
            let client = self
                .clients
                .lock()
                .entry(address.clone())
                .or_insert_with(connect)
                .clone();
            let answer = match question(client.clone()).await {
                // The connection may have been to an earlier boot of the peer, or have been reset.
                Err(status) if status.code() != tonic::Code::DeadlineExceeded => {
                    question(client).await
                }
                answer => answer,
            };
            answer
                .inspect_err(
                    |status| tracing::debug!(peer = address, %status, "no answer to a query"),
                )
                .ok()
                .map(|answer| (address, answer))
        };
        join_all(peers.into_iter().map(ask_one))
            .await
            .into_iter()
            .flatten()
            .collect()
    }
}
