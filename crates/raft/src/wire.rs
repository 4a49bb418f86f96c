//! openraft's types as the messages of raft.proto, so that neither the peer protocol nor the data
//! directory changes with openraft's version.

use std::collections::BTreeMap;

use belfry_proto::peer::{self, append_request, raft_membership::Voters, raft_payload::Kind};
use openraft::BasicNode;
use openraft::impls::leader_id_adv::LeaderId;
use openraft::raft::{AppendEntriesRequest, AppendError, AppendResult};

use crate::types::{Command, Entry, LogId, Membership, Payload, Types, Vote};

pub trait Wire: Sized {
    type Message: prost::Message + Default;

    fn to_wire(&self) -> Self::Message;
    fn from_wire(message: Self::Message) -> Self;

    /// As everywhere in protobuf, a field that is left out has its default value.
    fn from_field(field: Option<Self::Message>) -> Self {
        Self::from_wire(field.unwrap_or_default())
    }
}

impl Wire for Vote {
    type Message = peer::RaftVote;

    fn to_wire(&self) -> Self::Message {
        peer::RaftVote {
            term: self.leader_id.term,
            node: self.leader_id.node_id,
            committed: self.committed,
        }
    }

    fn from_wire(message: Self::Message) -> Self {
        Self {
            committed: message.committed,
            ..Self::new(message.term, message.node)
        }
    }
}

impl Wire for LogId {
    type Message = peer::RaftLogId;

    fn to_wire(&self) -> Self::Message {
        peer::RaftLogId {
            term: self.leader_id.term,
            leader: self.leader_id.node_id,
            index: self.index,
        }
    }

    fn from_wire(message: Self::Message) -> Self {
        let leader = LeaderId {
            term: message.term,
            node_id: message.leader,
        };
        Self::new(leader, message.index)
    }
}

impl Wire for Membership {
    type Message = peer::RaftMembership;

    fn to_wire(&self) -> Self::Message {
        let voters = self.get_joint_config().iter().map(|ids| Voters {
            ids: ids.iter().copied().collect(),
        });
        let addresses = self.nodes().map(|(id, node)| (*id, node.addr.clone()));
        peer::RaftMembership {
            voters: voters.collect(),
            addresses: addresses.collect(),
        }
    }

    fn from_wire(message: Self::Message) -> Self {
        let voters = message.voters.into_iter();
        let voters = voters.map(|set| set.ids.into_iter().collect()).collect();
        let nodes = message.addresses.into_iter();
        let nodes: BTreeMap<_, _> = nodes.map(|(id, addr)| (id, BasicNode { addr })).collect();
        // A voter without an address leaves no members, which openraft never acts on.
        Self::new(voters, nodes).unwrap_or_default()
    }
}

impl Wire for Command {
    type Message = peer::RaftCommand;

    fn to_wire(&self) -> Self::Message {
        peer::RaftCommand {
            session: self.session,
            sequence: self.sequence,
            oldest: self.oldest,
            time_ms: self.time_ms,
            proposals: self.proposals.clone(),
            level: self.level,
        }
    }

    fn from_wire(message: Self::Message) -> Self {
        Self {
            session: message.session,
            sequence: message.sequence,
            oldest: message.oldest,
            time_ms: message.time_ms,
            proposals: message.proposals,
            level: message.level,
        }
    }
}

impl Wire for Payload {
    type Message = peer::RaftPayload;

    fn to_wire(&self) -> Self::Message {
        let kind = match self {
            Self::Blank => None,
            Self::Normal(command) => Some(Kind::Command(command.to_wire())),
            Self::Membership(membership) => Some(Kind::Membership(membership.to_wire())),
        };
        peer::RaftPayload { kind }
    }

    fn from_wire(message: Self::Message) -> Self {
        match message.kind {
            None => Self::Blank,
            Some(Kind::Command(command)) => Self::Normal(Wire::from_wire(command)),
            Some(Kind::Membership(membership)) => Self::Membership(Wire::from_wire(membership)),
        }
    }
}

impl Wire for AppendEntriesRequest<Types> {
    type Message = peer::AppendRequest;

    fn to_wire(&self) -> Self::Message {
        let entries = self.entries.iter().map(|entry| append_request::Entry {
            log_id: Some(entry.log_id.to_wire()),
            payload: Some(entry.payload.to_wire()),
        });
        peer::AppendRequest {
            vote: Some(self.vote.to_wire()),
            previous: self.prev_log_id.as_ref().map(Wire::to_wire),
            committed: self.leader_commit.as_ref().map(Wire::to_wire),
            entries: entries.collect(),
            stranded: false,
        }
    }

    fn from_wire(message: Self::Message) -> Self {
        let entries = message.entries.into_iter().map(|entry| Entry {
            log_id: Wire::from_field(entry.log_id),
            payload: Wire::from_field(entry.payload),
        });
        Self {
            vote: Wire::from_field(message.vote),
            prev_log_id: message.previous.map(Wire::from_wire),
            leader_commit: message.committed.map(Wire::from_wire),
            entries: entries.collect(),
        }
    }
}

impl Wire for AppendResult<Types> {
    type Message = peer::AppendResponse;

    fn to_wire(&self) -> Self::Message {
        let mut message = peer::AppendResponse::default();
        match self {
            Ok(matched) => message.matched = matched.as_ref().map(Wire::to_wire),
            Err(AppendError::Conflict { log_id, .. }) => message.conflict = Some(log_id.to_wire()),
            Err(AppendError::HigherVote(vote)) => message.higher_vote = Some(vote.to_wire()),
        }
        message
    }

    fn from_wire(message: Self::Message) -> Self {
        match (message.higher_vote, message.conflict) {
            (Some(vote), _) => Err(AppendError::HigherVote(Wire::from_wire(vote))),
            (None, Some(log_id)) => Err(AppendError::Conflict {
                log_id: Wire::from_wire(log_id),
                hint: None,
            }),
            (None, None) => Ok(message.matched.map(Wire::from_wire)),
        }
    }
}
