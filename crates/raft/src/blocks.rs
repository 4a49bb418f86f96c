//! Reading sealed blocks, and copying from the peers those that this node lacks.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use belfry_blocks::BlockId;
use belfry_proto::peer::FetchBlockRequest;
use bytes::Bytes;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use tokio::time::sleep;

use crate::client::{CALL_TIMEOUT, Client, Link, within};
use crate::files::blocking;
use crate::node::Node;

/// How many blocks a node that catches up asks for at once.
const FETCHES: usize = 8;
const REPAIR_PAUSE: Duration = Duration::from_secs(5);

/// Connections to the other members, in the order in which to ask them.
struct Sources(Vec<(u64, Client)>);

impl Sources {
    fn new(node: &Node, first: Option<u64>, others: impl Iterator<Item = u64>) -> Self {
        let others = others.filter(|&id| id != node.id && Some(id) != first);
        let connect = |id| Some((id, Link::new(id).client(node).ok()?));
        Self(first.into_iter().chain(others).flat_map(connect).collect())
    }

    fn members(node: &Node) -> Self {
        let leader = node.status.borrow().leader.map(|leader| leader.0);
        let members = node.members.list().into_iter().map(|member| member.id.0);
        Self::new(node, leader.filter(|&id| id != node.id), members)
    }

    /// Gives the block store the first whole copy.
    async fn fetch(&self, node: &Node, id: BlockId) -> io::Result<Bytes> {
        for (peer, client) in &self.0 {
            let mut client = client.clone().max_decoding_message_size(id.size() + 16);
            let request = FetchBlockRequest {
                id: id.to_bytes().to_vec().into(),
            };
            let patience = CALL_TIMEOUT + Duration::from_micros((FETCHES * id.size()) as u64);
            let call = client.fetch_block(node.request(Some(*peer), request));
            if let Ok(response) = within(patience, call).await
                && let bytes = response.into_inner().block
                && id.check(&bytes).is_ok()
            {
                node.replica.snapshots.blocks.put(id, bytes.clone());
                return Ok(bytes);
            }
        }
        Err(io::Error::other(format!("no peer has block {id}")))
    }
}

/// Reads this node's own copy.
pub async fn read_local(node: &Node, id: BlockId) -> io::Result<Bytes> {
    let blocks = node.replica.snapshots.blocks.clone();
    blocking(move || blocks.read(id)).await
}

/// Replaces a block that cannot be read, for the reason `damage`, with a peer's copy.
pub async fn repair(node: Arc<Node>, id: BlockId, damage: io::Error) -> io::Result<Bytes> {
    let fetched = Sources::members(&node).fetch(&node, id).await;
    let bytes = fetched.map_err(|_| damage)?;
    tracing::warn!(block = %id, "replaced a damaged block with a peer's copy");
    Ok(bytes)
}

pub async fn read(node: Arc<Node>, id: BlockId) -> io::Result<Bytes> {
    match read_local(&node, id).await {
        Err(damage) => repair(node, id, damage).await,
        read => read,
    }
}

/// Keeps trying the blocks that are known to be missing or damaged.
pub async fn keep_repairing(node: &Arc<Node>) {
    loop {
        sleep(REPAIR_PAUSE).await;
        for id in node.replica.snapshots.blocks.damaged() {
            let _ = read(node.clone(), id).await;
        }
    }
}

/// Makes the leased blocks of the `leader`'s snapshot durable here. It copies only those that this
/// node lacks, from the `members` if the leader cannot read one.
pub async fn fetch_all(
    node: &Node,
    leader: u64,
    members: Vec<u64>,
    ids: Vec<BlockId>,
) -> io::Result<()> {
    let blocks = node.replica.snapshots.blocks.clone();
    let sources = Sources::new(node, Some(leader), members.into_iter());
    let fetch = |id| {
        let (sources, blocks) = (&sources, blocks.clone());
        async move {
            sources.fetch(node, id).await?;
            blocking(move || blocks.wait_for_room()).await
        }
    };
    let missing = Vec::from_iter(ids.iter().copied().filter(|&id| !blocks.has(id)));
    let fetches = stream::iter(missing).map(fetch).buffer_unordered(FETCHES);
    fetches.try_collect::<()>().await?;
    blocking(move || blocks.sync(&ids)).await
}
