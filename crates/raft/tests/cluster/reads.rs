use belfry_proto::peer::raft_client::RaftClient;
use belfry_proto::peer::{RaftEnvelope, RaftVote, ReadIndexStreamRequest};
use belfry_raft::Role;

use crate::support::*;

/// With both followers stopped, the leader can go only by the vote that comes with the question.
#[tokio::test]
async fn a_followers_vote_stands_in_for_a_round_only_if_it_is_the_leaders() {
    let mut nodes = cluster([2; 3]);
    for node in &nodes {
        node.write("write").await.unwrap();
    }
    nodes.sort_by_key(|node| node.status().role != Role::Leader);
    let [leader, follower, other] = &mut nodes;
    let (status, voter) = (leader.status(), follower.status().node_id.0);
    assert_eq!(leader.read().await.len(), 3);
    follower.stop().await;
    other.stop().await;

    let ask = async |sender, term| {
        let envelope = RaftEnvelope {
            cluster: status.cluster_id,
            sender,
            recipient: Some(status.node_id.0),
            ..RaftEnvelope::default()
        };
        let vote = Some(RaftVote {
            term,
            node: status.node_id.0,
            committed: true,
        });
        let questions = tokio_stream::once(ReadIndexStreamRequest { vote });
        let client = RaftClient::connect(format!("http://{}", leader.options.address));
        let answers = client
            .await
            .unwrap()
            .read_index_stream(request(&envelope, questions))
            .await;
        Some(answers.ok()?.into_inner().message().await.ok()??.index)
    };
    assert_eq!(
        ask(voter, status.term).await,
        Some(leader.raft().progress().applied_index)
    );
    assert_eq!(ask(voter, status.term + 1).await, None);
    assert_eq!(ask(!voter, status.term).await, None);
}
