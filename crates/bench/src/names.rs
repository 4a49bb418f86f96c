//! Channel names and patterns that mean the same to Redis and to NATS.

use std::iter::repeat_with;

use crate::shape::{Shape, Subscription};

const CLUSTER_SLOTS: usize = 16_384;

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
    channels: Vec<u8>,
    channel_bytes: usize,
}

impl Names {
    pub fn new(shape: &Shape, nodes: usize) -> Self {
        let mut names = Self {
            tag: random_tag(),
            digits: (shape.channels - 1).to_string().len(),
            subscription: shape.subscription,
            nodes,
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
                with_slot_on(&format!("{tag}.{number}"), node, self.nodes)
            }
            Subscription::Prefix => format!("{tag}.{number}.{any}"),
            Subscription::Suffix => format!("{any}.{tag}.{number}"),
            Subscription::Infix => format!("{any}.{tag}.{number}.{any}"),
        }
    }
}

/// Adds a suffix that puts the name on `node` of a Redis Cluster whose nodes hold equal runs of
/// slots, in order.
fn with_slot_on(name: &str, node: usize, nodes: usize) -> String {
    let slots = CLUSTER_SLOTS * node / nodes..CLUSTER_SLOTS * (node + 1) / nodes;
    let mut names = (0..=u16::MAX).map(|suffix| format!("{name}.{suffix:04x}"));
    let found = names.find(|name| slots.contains(&slot(name)));
    // With thousands of nodes there may be none, and Redis then refuses the run.
    found.unwrap_or_else(|| format!("{name}.0000"))
}

fn slot(name: &str) -> usize {
    usize::from(crc16::State::<crc16::XMODEM>::calculate(name.as_bytes())) % CLUSTER_SLOTS
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shape::Workload;

    #[test]
    fn shard_channels_are_dealt_over_the_nodes_by_slot() {
        // What CLUSTER KEYSLOT answers.
        assert_eq!(slot("somekey"), 11_058);
        let names = Names::new(&Workload::ShardScale.shape(), 3);
        let slots_of_node = [0..5461, 5461..10_922, 10_922..16_384];
        for channel in 0..900 {
            let name = names.subscription(channel as u32);
            assert_eq!(name.as_bytes(), names.channel(channel));
            assert!(slots_of_node[channel % 3].contains(&slot(&name)), "{name}");
        }
    }
}
