//! Connections to other nodes, and the time that their answers may take.

use std::time::Duration;

use belfry_proto::peer::raft_client::RaftClient;
use tonic::Status;
use tonic::transport::Channel;

use crate::node::Node;

/// How long a peer may take over a call that carries little.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(3);

pub type Client = RaftClient<Channel>;

pub fn unavailable(cause: impl ToString) -> Status {
    Status::unavailable(cause.to_string())
}

pub async fn within<T>(
    limit: Duration,
    call: impl Future<Output = tonic::Result<T>>,
) -> tonic::Result<T> {
    let late = |_| Status::deadline_exceeded("no answer in time");
    tokio::time::timeout(limit, call).await.map_err(late)?
}

pub async fn promptly<T>(
    call: impl Future<Output = tonic::Result<tonic::Response<T>>>,
) -> tonic::Result<T> {
    within(CALL_TIMEOUT, call)
        .await
        .map(tonic::Response::into_inner)
}

pub fn dial(node: &Node, address: &str) -> Client {
    RaftClient::new((node.connect)(address))
}

/// A connection to one member, which follows it to a new address.
pub struct Link {
    pub target: u64,
    open: Option<(String, Client)>,
}

impl Link {
    pub fn new(target: u64) -> Self {
        Self { target, open: None }
    }

    pub fn client(&mut self, node: &Node) -> tonic::Result<Client> {
        let address = node
            .members
            .address(self.target)
            .ok_or_else(|| unavailable("no known address"))?;
        self.open.take_if(|(dialled, _)| *dialled != address);
        let (_, client) = self.open.get_or_insert_with(|| {
            let client = dial(node, &address);
            (address, client)
        });
        Ok(client.clone())
    }

    /// Drops a connection that has failed: it may be a silent one that would never recover.
    pub fn hang_up(&mut self) {
        self.open = None;
    }
}
