//! The last known members and their addresses.
//!
//! The log records addresses, but changing it takes a quorum, which members that have all moved
//! cannot find. So what a member itself says of its address counts for more than the log.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::machine::FIRST_LEVEL;
use crate::status::{Member, NodeId};
use crate::types::Membership;

#[derive(Default)]
struct Known {
    membership: Membership,
    /// Addresses that the membership does not have yet.
    heard: BTreeMap<u64, String>,
    /// The highest feature level that each node last said it supports.
    levels: BTreeMap<u64, u32>,
}

impl Known {
    fn address(&self, id: u64) -> Option<&String> {
        let recorded = || self.membership.get_node(&id).map(|node| &node.addr);
        self.heard.get(&id).or_else(recorded)
    }
}

pub struct MemberTable {
    own_id: u64,
    known: Mutex<Known>,
    changed: Notify,
}

impl MemberTable {
    pub fn new(own_id: u64, own_address: &str, own_level: u32) -> Self {
        let mut known = Known::default();
        known.heard.insert(own_id, own_address.to_owned());
        known.levels.insert(own_id, own_level);
        Self {
            own_id,
            known: Mutex::new(known),
            changed: Notify::new(),
        }
    }

    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// A membership without this node is history that it is copying, and is passed over.
    pub fn update(&self, membership: &Membership) {
        let mut known = self.known.lock();
        if known.membership == *membership || membership.get_node(&self.own_id).is_none() {
            return;
        }
        let before = std::mem::replace(&mut known.membership, membership.clone());
        let is_unchanged = |id: &u64| before.get_node(id) == membership.get_node(id);
        known
            .heard
            .retain(|id, _| *id == self.own_id || is_unchanged(id));
        known
            .levels
            .retain(|id, _| membership.get_node(id).is_some() || before.get_node(id).is_none());
        self.changed.notify_one();
    }

    /// Takes a node's word for its own address.
    pub fn heard(&self, id: u64, address: &str) {
        let mut known = self.known.lock();
        if id != self.own_id && known.address(id).is_none_or(|known| known != address) {
            known.heard.insert(id, address.to_owned());
            self.changed.notify_one();
        }
    }

    /// Takes a node's word for the feature level that it supports. The first release says 0.
    pub fn heard_level(&self, id: u64, level: u32) {
        let level = level.max(FIRST_LEVEL);
        if self.known.lock().levels.insert(id, level) != Some(level) {
            self.changed.notify_one();
        }
    }

    /// Gives an address for a member that openraft knows of before this table does.
    pub fn introduce(&self, id: u64, address: &str) {
        if self.address(id).is_none() {
            self.heard(id, address);
        }
    }

    pub fn address(&self, id: u64) -> Option<String> {
        self.known.lock().address(id).cloned()
    }

    pub fn list(&self) -> Vec<Member> {
        let known = self.known.lock();
        let members = known.membership.nodes().map(|(&id, node)| Member {
            id: NodeId(id),
            address: known.heard.get(&id).unwrap_or(&node.addr).clone(),
            voter: known.membership.voter_ids().any(|voter| voter == id),
            level: known.levels.get(&id).copied(),
        });
        let mut members: Vec<_> = members.collect();
        members.sort_by(|a, b| a.address.cmp(&b.address));
        members
    }
}
