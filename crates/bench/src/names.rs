//! Channel names and patterns that mean the same to Redis and to NATS.

use std::iter::repeat_with;

use crate::shape::{Shape, Subscription};

/// All names of a run have one length, so all its messages have one layout on the wire.
pub struct Names {
    /// Keeps apart runs that share a server.
    tag: String,
    digits: usize,
    subscription: Subscription,
    channels: Vec<u8>,
    channel_bytes: usize,
}

impl Names {
    pub fn new(shape: &Shape) -> Self {
        let mut names = Self {
            tag: repeat_with(fastrand::alphanumeric).take(4).collect(),
            digits: (shape.channels - 1).to_string().len(),
            subscription: shape.subscription,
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
            Subscription::Channel | Subscription::Shard => format!("{tag}.{number}"),
            Subscription::Prefix => format!("{tag}.{number}.{any}"),
            Subscription::Suffix => format!("{any}.{tag}.{number}"),
            Subscription::Infix => format!("{any}.{tag}.{number}.{any}"),
        }
    }
}
