//! `SENTINEL`. Every service's master is the oldest live node, and every node is a Sentinel.

use std::sync::Arc;

use belfry_keyspace::Args;
use belfry_proto::peer::NodeInfo;
use belfry_resp::Replies;

use super::Session;
use crate::resp::error::{Failure, Outcome};
use crate::topology::{Topology, redis_id};

const LONGEST_SERVICE_NAME: usize = 256;

impl Session {
    pub(super) fn query(&mut self, words: Args<'_>) -> Outcome {
        let topology = self.topology.clone().ok_or_else(Failure::not_joined)?;
        let (subcommand, rest) = words.split_first().ok_or(Failure::arity("sentinel"))?;
        match (&subcommand.to_ascii_lowercase()[..], rest) {
            (b"get-master-addr-by-name", [name]) => {
                self.add_service(name)?;
                let (host, port) = self.master(&topology);
                self.replies.bulk_array([host, port.to_string()]);
            }
            (b"master", [name]) => {
                self.add_service(name)?;
                self.describe_master(&topology, name);
            }
            (b"masters", []) => {
                let node = Arc::clone(&self.node);
                self.replies.array(node.settings.sentinel_masters.len());
                for name in &node.settings.sentinel_masters {
                    self.describe_master(&topology, name.as_bytes());
                }
            }
            // Clients check a replica's `ROLE`, and every node's is master.
            (b"replicas" | b"slaves", [_]) => self.replies.array(0),
            (b"sentinels", [_]) => {
                let others = Vec::from_iter(other_sentinels(&topology));
                self.replies.array(others.len());
                for node in others {
                    let address = self
                        .route
                        .address(&node.sentinel.clone().unwrap_or_default());
                    let name = redis_id(node.id);
                    let state = instance(name.as_bytes(), address, node, "sentinel");
                    write_state(&mut self.replies, &state);
                }
            }
            (b"myid", []) => self.replies.bulk(redis_id(topology.own_id)),
            _ => {
                let lead = "ERR unknown subcommand or wrong number of arguments for ";
                return Err(Failure::quoting(lead, subcommand, ""));
            }
        }
        Ok(())
    }

    /// The name goes into `+switch-master`, whose words are separated by spaces.
    fn add_service(&self, name: &[u8]) -> Outcome {
        if name.len() > LONGEST_SERVICE_NAME || name.iter().any(u8::is_ascii_whitespace) {
            return Err(Failure::new(format!(
                "ERR a service name has no spaces, and at most {LONGEST_SERVICE_NAME} bytes"
            )));
        }
        self.node.discovery.add_service(name);
        Ok(())
    }

    pub(super) fn master(&self, topology: &Topology) -> (String, u32) {
        let port = topology.nodes[0].resp.clone();
        self.route.address(&port.unwrap_or_default())
    }

    /// As in Redis, those that are down count too, or a client that asks for two others would
    /// refuse the survivors.
    fn count_other_sentinels(&self, topology: &Topology) -> usize {
        let members = self.node.raft.status().borrow().members.len();
        (other_sentinels(topology).count()).max(members.saturating_sub(1))
    }

    fn describe_master(&mut self, topology: &Topology, name: &[u8]) {
        let others = self.count_other_sentinels(topology);
        let mut state = instance(name, self.master(topology), &topology.nodes[0], "master");
        let more = [
            ("role-reported", "master".to_owned()),
            ("config-epoch", topology.nodes[0].rank.to_string()),
            ("num-slaves", "0".to_owned()),
            ("num-other-sentinels", others.to_string()),
            ("quorum", "1".to_owned()),
        ];
        state.extend(more.map(|(field, value)| (field, value.into())));
        write_state(&mut self.replies, &state);
    }

    /// The Sentinel section of `INFO`.
    pub(super) fn info_fields(&self) -> String {
        let names = &self.node.settings.sentinel_masters;
        let mut text = format!("sentinel_masters:{}\r\n", names.len());
        if let Some(topology) = &self.topology {
            let (host, port) = self.master(topology);
            let sentinels = self.count_other_sentinels(topology) + 1;
            text.extend(names.iter().enumerate().map(|(number, name)| {
                format!("master{number}:name={name},status=ok,address={host}:{port},slaves=0,sentinels={sentinels}\r\n")
            }));
        }
        text
    }
}

fn other_sentinels(topology: &Topology) -> impl Iterator<Item = &NodeInfo> {
    (topology.nodes.iter()).filter(|node| node.id != topology.own_id && node.sentinel.is_some())
}

fn instance(
    name: &[u8],
    (host, port): (String, u32),
    node: &NodeInfo,
    flags: &str,
) -> Vec<(&'static str, Vec<u8>)> {
    vec![
        ("name", name.into()),
        ("ip", host.into()),
        ("port", port.to_string().into()),
        ("runid", redis_id(node.id).into()),
        ("flags", flags.into()),
    ]
}

fn write_state(replies: &mut Replies, state: &[(&str, Vec<u8>)]) {
    replies.map(state.len());
    for (field, value) in state {
        replies.bulk(field);
        replies.bulk(value);
    }
}
