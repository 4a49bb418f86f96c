//! Key events as messages, gathered so that the broker's work is done once for many.

use belfry_broker::{Message, Origin, Pressure};

/// Small beside a subscriber's backlog, and within the processor's cache.
const BATCH_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct EventBatch<'a> {
    /// Each message's channel and payload, end to end.
    bytes: Vec<u8>,
    /// Where each channel and each payload ends.
    ends: Vec<(usize, usize)>,
    keys: Vec<&'a [u8]>,
}

impl<'a> EventBatch<'a> {
    #[inline]
    pub(crate) fn push(&mut self, key: &'a [u8], channel: &[&[u8]], payload: &[u8]) {
        channel.iter().for_each(|part| self.bytes.extend(*part));
        let channel_end = self.bytes.len();
        self.bytes.extend(payload);
        self.ends.push((channel_end, self.bytes.len()));
        self.keys.push(key);
    }

    pub(crate) fn is_full(&self) -> bool {
        self.bytes.len() >= BATCH_BYTES
    }

    /// Leaves the batch empty.
    pub(crate) fn publish(
        &mut self,
        deliver: impl FnOnce(&[Message<'_>], Origin<'_>) -> Pressure,
    ) -> Pressure {
        let mut start = 0;
        let messages = self.ends.drain(..).map(|(middle, end)| Message {
            shard: false,
            channel: &self.bytes[std::mem::replace(&mut start, end)..middle],
            payload: &self.bytes[middle..end],
        });
        let origin = Origin {
            keys: &self.keys,
            ..Origin::default()
        };
        let pressure = deliver(&Vec::from_iter(messages), origin);
        self.bytes.clear();
        self.keys.clear();
        pressure
    }
}
