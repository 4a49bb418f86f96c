use belfry_proto::peer::BusGap;
use bytes::Bytes;
use foldhash::HashSet;

use super::Nanos;
use super::frame::{self, Frame};
use crate::Message;

/// The memory that one peer's list of channels may take.
const MAX_BYTES: usize = 1 << 20;
const ENTRY_OVERHEAD: usize = 2 * size_of::<Bytes>();

/// The channels of the frames that the ring dropped before a peer acknowledged them.
#[derive(Default)]
pub(super) struct Missed {
    all: bool,
    /// Plain channels, then shard channels.
    names: [HashSet<Bytes>; 2],
    bytes: usize,
}

impl Missed {
    pub fn all() -> Self {
        Self {
            all: true,
            ..Self::default()
        }
    }

    pub fn add_frame(&mut self, bytes: &[u8]) {
        if self.all {
            return;
        }
        if let Ok(Some((Frame::Messages { records, .. } | Frame::Marker { records, .. }, _))) =
            frame::decode(bytes, usize::MAX)
        {
            let mut previous = None;
            records
                .for_each_message(|message| {
                    // A repeated channel is the very same slice.
                    let channel = Some(message.channel.as_ptr_range());
                    if channel != previous {
                        self.add(&message);
                        previous = channel;
                    }
                })
                .expect("the ring holds well-formed frames");
        }
        if self.bytes > MAX_BYTES {
            *self = Self::all();
        }
    }

    fn add(&mut self, message: &Message<'_>) {
        let names = &mut self.names[usize::from(message.shard)];
        if !names.contains(message.channel) {
            names.insert(Bytes::copy_from_slice(message.channel));
            self.bytes += message.channel.len() + ENTRY_OVERHEAD;
        }
    }

    /// `None` if no message was missed.
    pub fn gap(&self, age: Nanos) -> Option<BusGap> {
        let [channels, shard_channels] = self.names.each_ref().map(|names| names.iter().cloned());
        (self.all || self.bytes > 0).then(|| BusGap {
            all: self.all,
            channels: channels.collect(),
            shard_channels: shard_channels.collect(),
            age,
        })
    }
}
