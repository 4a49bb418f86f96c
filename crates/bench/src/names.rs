//! Channel names and patterns that mean the same to Redis and to NATS.

use std::iter::repeat_with;

use belfry_resp::key_slot;

use crate::shape::{Shape, Subscription};

/// Keeps apart runs that share a server.
pub fn random_tag() -> String {
    repeat_with(fastrand::alphanumeric).take(4).collect()
}

/// All names of a run have one length, so all its messages have one layout on the wire.
pub struct Names {
    tag: String,
    digits: usize,
    subscription: Subscription,
    nodes: usize,
    slot_owners: Vec<usize>,
    channels: Vec<u8>,
    channel_bytes: usize,
}

impl Names {
    pub fn new(shape: &Shape, slot_owners: &[usize]) -> Self {
        let mut names = Self {
            tag: random_tag(),
            digits: (shape.channels - 1).to_string().len(),
            subscription: shape.subscription,
            nodes: slot_owners.iter().max().map_or(1, |last| last + 1),
            slot_owners: slot_owners.to_vec(),
            channels: Vec::new(),
            channel_bytes: 0,
        };
        names.channel_bytes = names.spell(0, 'x').len();
        names.channels = (0..shape.channels as u32)
            .flat_map(|channel| names.spell(channel, 'x').into_bytes())
            .collect();
        names
    }

    #[inline]
    pub fn channel(&self, channel: usize) -> &[u8] {
        &self.channels[channel * self.channel_bytes..][..self.channel_bytes]
    }

    /// The name or pattern to subscribe to for a channel.
    pub fn subscription(&self, channel: u32) -> String {
        self.spell(channel, '*')
    }

    /// The channel's number, padded to the length of the largest.
    pub fn number(&self, channel: u32) -> String {
        format!("{channel:00$}", self.digits)
    }

    fn spell(&self, channel: u32, any: char) -> String {
        let (tag, number) = (&self.tag, self.number(channel));
        match self.subscription {
            Subscription::Channel => format!("{tag}.{number}"),
            Subscription::Shard => {
                let node = channel as usize % self.nodes;
                with_slot_on(&format!("{tag}.{number}"), node, &self.slot_owners)
            }
            Subscription::Prefix => format!("{tag}.{number}.{any}"),
            Subscription::Suffix => format!("{any}.{tag}.{number}"),
            Subscription::Infix => format!("{any}.{tag}.{number}.{any}"),
        }
    }
}

/// Adds a suffix that puts the name in a slot of `node`, if there are slots.
fn with_slot_on(name: &str, node: usize, slot_owners: &[usize]) -> String {
    let owner = |name: &str| slot_owners.get(usize::from(key_slot(name.as_bytes())));
    let mut names = (0..=u16::MAX).map(|suffix| format!("{name}.{suffix:04x}"));
    let found = names.find(|name| owner(name).is_none_or(|&owner| owner == node));
    // For a node with few slots there may be none, and Redis then refuses the run.
    found.unwrap_or_else(|| format!("{name}.0000"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shape::Workload;

    #[test]
    fn shard_channels_are_dealt_over_the_nodes_by_slot() {
        let owners = Vec::from_iter((0..belfry_resp::SLOTS).map(|slot| slot / 1000 % 3));
        let names = Names::new(&Workload::ShardScale.shape(), &owners);
        for channel in 0..900 {
            let name = names.subscription(channel as u32);
            assert_eq!(name.as_bytes(), names.channel(channel));
            assert_eq!(owners[usize::from(key_slot(name.as_bytes()))], channel % 3);
        }
    }
}
