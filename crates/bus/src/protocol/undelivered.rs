//! Neighbouring frames that are delivered together.

use super::frame::{Control, Frame, Record, Records};
use super::{LinkError, Nanos};
use crate::{Message, Producer};

#[derive(Default)]
pub(super) struct Undelivered<'a> {
    pub messages: Vec<Message<'a>>,
    /// Where sequence numbers for other peers stand among the messages, and how many.
    skips: Vec<(usize, u32)>,
    skipped: u64,
    pub age: Nanos,
    pub counted: bool,
    pub producer: Option<Producer>,
}

impl<'a> Undelivered<'a> {
    /// In sequence numbers.
    pub fn len(&self) -> u64 {
        self.messages.len() as u64 + self.skipped
    }

    #[inline]
    pub fn add(&mut self, records: Records<'a>) -> Result<(), LinkError> {
        records.for_each(|record| match record {
            Record::Message(message) => self.messages.push(message),
            Record::Skipped(count) => {
                self.skipped += u64::from(count);
                self.skips.push((self.messages.len(), count));
            }
        })
    }

    /// Whether `frame` can be taken before these are delivered. `clock` is the sender's latest time.
    pub fn takes(&self, frame: &Frame<'_>, clock: Nanos) -> bool {
        match *frame {
            Frame::Messages {
                time,
                counted,
                producer,
                ..
            } => {
                producer.or(self.producer).is_none()
                    && counted == self.counted
                    && clock.saturating_sub(time) == self.age
            }
            Frame::Control(Control::Heartbeat(_)) => true,
            _ => false,
        }
    }

    /// Hands over the messages in runs, each with its distance from the first sequence number.
    pub fn drain(&mut self, mut deliver: impl FnMut(u64, &[Message<'a>])) {
        // Shard messages need their numbers only to be counted.
        if !self.skips.is_empty()
            && !self.counted
            && self.messages.iter().all(|message| message.shard)
        {
            self.skips.clear();
        }
        let (mut start, mut distance) = (0, 0);
        for (end, skipped) in self.skips.drain(..).chain([(self.messages.len(), 0)]) {
            if end > start {
                deliver(distance, &self.messages[start..end]);
            }
            distance += (end - start) as u64 + u64::from(skipped);
            start = end;
        }
        self.messages.clear();
        self.skipped = 0;
    }
}
