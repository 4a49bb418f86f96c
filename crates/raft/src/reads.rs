//! Linearizable reads: the leader names an index, and the reader waits until it is applied here.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;

use belfry_proto::peer::{ReadIndexRequest, ReadIndexStreamRequest, ReadIndexStreamResponse};
use openraft::ReadPolicy;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use crate::client::{CALL_TIMEOUT, Link, promptly, unavailable, within};
use crate::error::Error;
use crate::gather::gather;
use crate::machine::FIRST_LEVEL;
use crate::node::Node;
use crate::store::Core;
use crate::types::{LogId, RETRY, Vote};
use crate::wire::Wire;

pub async fn loaded(node: &Node) -> Result<(), Error> {
    if node.reads.loaded.initialized() {
        return Ok(());
    }
    if let Some(error) = node.failure() {
        return Err(error);
    }
    let loaded = timeout(node.leader_wait(), node.reads.loaded.wait()).await;
    loaded.map(drop).map_err(|_| node.unavailable())
}

pub async fn barrier(node: &Node) -> Result<(), Error> {
    if node.reads.alone.load(SeqCst) {
        return Ok(());
    }
    let outcome = node.reads.push();
    // After the push, so that a node which stops meanwhile leaves no reader behind.
    if let Some(error) = node.failure() {
        node.reads.expire(tokio::time::Instant::now(), error);
    }
    outcome.await.unwrap_or(Err(Error::Stopped))
}

/// Serves the readers from whoever leads. It runs on their runtime, so that a read wakes no thread.
pub async fn serve(node: &Node, core: &Core) {
    let mut status = node.status.subscribe();
    loop {
        let (leader, _) = node.leader().await;
        let has_failed = tokio::select! {
            _ = serve_from(node, core, leader) => true,
            _ = status.wait_for(|now| now.leader.is_some_and(|id| id.0 != leader)) => false,
        };
        if has_failed {
            sleep(RETRY).await;
        }
    }
}

/// Asks once for all the readers that came before the question was sent.
async fn serve_from(node: &Node, core: &Core, leader: u64) -> tonic::Result<()> {
    let mut questions = Questions {
        link: Link::new(leader),
        stream: None,
    };
    let mut applied = node.replica.applied.subscribe();
    loop {
        node.reads.occupied().await;
        gather(|| node.reads.last_number()).await;
        node.leader().await;
        let last_reader = node.reads.last_number();
        let index = match leader == node.id {
            true => read_index(core).await?,
            false => questions.ask(node).await?,
        };
        let _ = applied.wait_for(|applied| *applied >= index).await;
        node.reads.release_through(last_reader);
        // The borrow holds back the monitor, which clears the flag once it has published a new member.
        let status = node.status.borrow();
        if status.members.len() == 1 && status.leader == Some(status.node_id) {
            node.reads.alone.store(true, SeqCst);
        }
    }
}

/// A follower's way to the leader's read index.
struct Questions {
    link: Link,
    stream: Option<(
        mpsc::Sender<ReadIndexStreamRequest>,
        Streaming<ReadIndexStreamResponse>,
    )>,
}

impl Questions {
    async fn ask(&mut self, node: &Node) -> tonic::Result<u64> {
        let leader = Some(self.link.target);
        let (requests, responses) = match &mut self.stream {
            Some(stream) => stream,
            None if node.level() == FIRST_LEVEL => {
                let request = node.request(leader, ReadIndexRequest {});
                return Ok(promptly(self.link.client(node)?.read_index(request))
                    .await?
                    .index);
            }
            closed => {
                let (requests, stream) = mpsc::channel(1);
                let request = node.request(leader, ReceiverStream::new(stream));
                let responses =
                    promptly(self.link.client(node)?.read_index_stream(request)).await?;
                closed.insert((requests, responses))
            }
        };
        let vote = node
            .log()
            .and_then(|log| log.state().vote)
            .map(|vote| vote.to_wire());
        requests
            .try_send(ReadIndexStreamRequest { vote })
            .map_err(unavailable)?;
        let response = within(CALL_TIMEOUT, responses.message()).await?;
        Ok(response
            .ok_or_else(|| unavailable("the leader hung up"))?
            .index)
    }
}

/// On the leader: the index that covers every acknowledged write, confirmed by a quorum.
pub async fn read_index(core: &Core) -> tonic::Result<u64> {
    let linearizer = core.get_read_linearizer(ReadPolicy::ReadIndex).await;
    Ok(linearizer.map_err(unavailable)?.read_log_id().index())
}

/// The same, for a follower that had `vote` after its reads arrived. If that is this leader's vote,
/// neither had then heard of a later leader. Where the two are a quorum there was none, and nobody
/// else need be asked.
pub async fn read_index_for(
    node: &Node,
    core: &Core,
    follower: u64,
    vote: Vote,
) -> tonic::Result<u64> {
    let pair = [node.id, follower];
    // With no write in flight the log says it all, which spares a turn of openraft's core.
    if let Some(log) = node.log().map(|log| log.state())
        && let Some(last) = log.last.filter(|_| log.committed == log.last)
        && is_own(log.vote, last, vote, node.id)
    {
        let metrics = core.metrics();
        let metrics = metrics.borrow_watched();
        let voters = metrics.membership_config.membership().get_joint_config();
        if metrics.last_log_index == Some(last.index) && is_quorum(voters, pair) {
            return Ok(last.index);
        }
    }
    let confirmed = core.with_raft_state(move |state| {
        let committed = state.cluster_committed()?;
        let is_own = is_own(Some(*state.vote_ref()), *committed, vote, pair[0]);
        let voters = state
            .membership_state
            .effective()
            .membership()
            .get_joint_config();
        (is_own && is_quorum(voters, pair)).then_some(committed.index)
    });
    match confirmed.await.map_err(unavailable)? {
        Some(index) => Ok(index),
        None => read_index(core).await,
    }
}

/// Whether both nodes hold the vote for `leader`, and `committed` is of that term. Until it has
/// committed an entry of its own, a leader may not know all that is committed.
fn is_own(own_vote: Option<Vote>, committed: LogId, followers_vote: Vote, leader: u64) -> bool {
    own_vote == Some(followers_vote)
        && committed.leader_id == followers_vote.leader_id
        && committed.leader_id.node_id == leader
}

fn is_quorum(voter_sets: &[BTreeSet<u64>], pair: [u64; 2]) -> bool {
    voter_sets
        .iter()
        .all(|voters| voters.iter().filter(|voter| pair.contains(voter)).count() * 2 > voters.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leader_and_a_follower_confirm_a_read_only_as_a_quorum() {
        let cases: [(&[&[u64]], bool); 6] = [
            (&[&[1, 2, 3]], true),
            (&[&[1]], true),
            (&[&[1, 3, 4]], false),
            (&[&[1, 2, 3, 4]], false),
            (&[&[1, 2, 3, 4, 5]], false),
            (&[&[1, 2, 3], &[1, 2, 3, 4]], false),
        ];
        for (sets, expected) in cases {
            let sets: Vec<_> = sets
                .iter()
                .map(|set| set.iter().copied().collect())
                .collect();
            assert_eq!(is_quorum(&sets, [1, 2]), expected, "{sets:?}");
        }
    }
}
