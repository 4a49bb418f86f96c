//! Who publishes what to whom, and the named workloads.

use clap::ValueEnum;
use serde::Serialize;

/// Subscriptions made in one request.
pub const SUBSCRIBE_BATCH: usize = 1000;

/// How subscribers name the channels that they want.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Subscription {
    /// By name
    Channel,
    /// By name, on shard channels (RESP only)
    Shard,
    /// By a pattern such as `name.*`
    Prefix,
    /// By a pattern such as `*.name`
    Suffix,
    /// By a pattern such as `*.name.*`
    Infix,
}

impl Subscription {
    pub fn is_pattern(self) -> bool {
        !matches!(self, Self::Channel | Self::Shard)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Shape {
    pub publishers: usize,
    pub subscribers: usize,
    pub channels: usize,
    /// Subscribers of each channel.
    pub fanout: usize,
    pub subscription: Subscription,
    pub bytes: usize,
    /// Messages that each publisher may have undelivered.
    pub window: usize,
    /// Nodes that are passed over between dealing the publishers and the subscribers.
    pub skip_nodes: usize,
}

/// A publisher goes round its channels. This is one channel's place in that round.
#[derive(Debug, Clone, Copy)]
pub struct Position {
    pub index: u32,
    pub channel: u32,
}

impl Shape {
    /// The fanout at which every subscriber has a channel and few have two.
    pub fn even_fanout(subscribers: usize, channels: usize) -> usize {
        subscribers.div_ceil(channels)
    }

    /// The channels of each subscriber, in rising order.
    pub fn subscriptions(&self) -> Vec<Vec<u32>> {
        let mut channels = vec![Vec::new(); self.subscribers];
        for index in 0..self.channels * self.fanout {
            channels[index % self.subscribers].push((index / self.fanout) as u32);
        }
        channels
    }

    /// The channels that a publisher goes round. Publishers share only when channels are fewer.
    pub fn round_of(&self, publisher: usize) -> impl ExactSizeIterator<Item = usize> + use<> {
        (publisher % self.channels..self.channels).step_by(self.publishers)
    }

    /// The publishers of a channel, each with the channel's place in its round.
    pub fn positions_of(&self, channel: u32) -> impl Iterator<Item = (usize, Position)> + use<> {
        let index = channel / self.publishers as u32;
        (channel as usize % self.publishers..self.publishers)
            .step_by(self.channels)
            .map(move |publisher| (publisher, Position { index, channel }))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Workload {
    /// 1 publisher to 1 subscriber, pipelined
    Pipe,
    /// 1 publisher to 100 subscribers
    Fan,
    /// 10,000 prefix patterns on 20 connections
    Patterns,
    /// 50 rooms of 10, one message at a time
    Chat,
    /// 64 KiB messages to 10 subscribers
    Large,
    /// 3 publishers to 3 subscribers, pipelined
    ClusterPipe,
    /// 3 publishers to 90 subscribers
    ClusterFan,
    /// 8 rooms of 6 who all talk, one message at a time
    ClusterChat,
    /// One message at a time, from the first address to the second
    Latency,
    /// 50 channels, each from 1 publisher to 1 subscriber on the next node, one message at a time
    Sparse,
    /// 900 shard channels with 1 publisher and 1 subscriber each, pipelined
    ShardScale,
}

impl Workload {
    pub fn defaults(nodes: usize) -> &'static [Self] {
        use Workload::*;
        match nodes {
            1 => &[Pipe, Fan, Patterns, Chat, Large, Latency],
            _ => &[ClusterPipe, ClusterFan, ClusterChat, Latency],
        }
    }

    pub fn shape(self) -> Shape {
        let (publishers, subscribers, channels, bytes, window) = match self {
            Self::Pipe => (1, 1, 1, 64, 4096),
            Self::Fan => (1, 100, 1, 128, 1024),
            Self::Patterns => (1, 20, 10_000, 128, 1024),
            Self::Chat => (50, 500, 50, 256, 1),
            Self::Large => (1, 10, 1, 65_536, 16),
            Self::ClusterPipe => (3, 3, 1, 64, 4096),
            Self::ClusterFan => (3, 90, 1, 128, 512),
            Self::ClusterChat => (48, 48, 8, 256, 1),
            Self::Latency => (1, 1, 1, 64, 1),
            Self::Sparse => (50, 50, 50, 256, 1),
            Self::ShardScale => (900, 900, 900, 64, 512),
        };
        Shape {
            publishers,
            subscribers,
            channels,
            fanout: Shape::even_fanout(subscribers, channels),
            subscription: match self {
                Self::Patterns => Subscription::Prefix,
                Self::ShardScale => Subscription::Shard,
                _ => Subscription::Channel,
            },
            bytes,
            window,
            // Or each subscriber would share its publisher's node, and no message would cross.
            skip_nodes: usize::from(self == Self::Sparse),
        }
    }
}
