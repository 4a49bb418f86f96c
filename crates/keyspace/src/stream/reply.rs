//! Entries in replies. Those of a sealed block are only named, and read when the block is at hand.

use super::StreamId;
use super::segment::{Fields, Segment, sealed_entry, span};
use crate::Answer;
use crate::entry::{take, take_number};

/// What an entry counts as in a reply besides its fields. Nodes of all releases must count alike.
const ENTRY_FRAMING: usize = 64;

/// How long a claimed entry had been idle in milliseconds, and how often it had been delivered.
pub type Delivery = (u64, u64);

/// An entry in an [`Answer`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StreamEntry<'a> {
    pub id: StreamId,
    /// Only from `XREADGROUP` with `CLAIM`.
    pub delivery: Option<Delivery>,
    packed: &'a [u8],
}

impl<'a> StreamEntry<'a> {
    /// Each name, followed by its value.
    #[inline]
    pub fn fields(&self) -> impl ExactSizeIterator<Item = &'a [u8]> + use<'a> {
        let mut rest = self.packed;
        (0..take_number(&mut rest) as usize).map(move |_| {
            let length = take_number(&mut rest);
            take(&mut rest, length)
        })
    }

    #[inline]
    pub(crate) fn pack(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.id.to_number().to_le_bytes());
        out.push(self.delivery.is_some().into());
        if let Some((idle_ms, count)) = self.delivery {
            out.extend_from_slice([idle_ms, count].map(u64::to_le_bytes).as_flattened());
        }
        out.extend_from_slice(self.packed);
    }

    #[inline]
    pub(crate) fn unpack(mut bytes: &'a [u8]) -> Self {
        use bytes::Buf;
        Self {
            id: StreamId::from_number(bytes.get_u128_le()),
            delivery: (bytes.get_u8() == 1).then(|| (bytes.get_u64_le(), bytes.get_u64_le())),
            packed: bytes,
        }
    }
}

/// An entry of a stream, and where its fields are.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Found<'a> {
    pub id: StreamId,
    pub delivery: Option<Delivery>,
    pub(super) segment: &'a Segment,
    pub(super) position: u32,
}

impl<'a> Found<'a> {
    #[inline]
    pub(super) fn new(segment: &'a Segment, position: u32, id: StreamId) -> Self {
        Self {
            id,
            delivery: None,
            segment,
            position,
        }
    }

    /// What it counts as in a reply.
    #[inline]
    pub fn bytes(&self) -> usize {
        ENTRY_FRAMING + self.segment.entry_bytes(self.position)
    }
}

/// Writes the entries as elements of an array whose start is already written.
pub(crate) fn write_elements(entries: &[Found], out: &mut Answer) {
    for run in entries.chunk_by(|a, b| std::ptr::eq(a.segment, b.segment)) {
        let size = run.iter().map(Found::bytes).sum();
        match &run[0].segment.fields {
            Fields::Open { bytes, ends } if out.admit(size) => {
                for found in run {
                    out.stream_entry(StreamEntry {
                        id: found.id,
                        delivery: found.delivery,
                        packed: &bytes[span(found.position, |at| ends[at])],
                    });
                }
            }
            Fields::Open { .. } => {}
            Fields::Sealed { block, .. } => {
                let heard = run.iter().take_while(|_| !out.unheard);
                let named = heard.map(|found| (found.id, found.delivery, found.position));
                let named: Vec<_> = named.collect();
                out.block(block, size, move |block: &[u8], out: &mut Answer| {
                    for (id, delivery, position) in named {
                        let packed = sealed_entry(block, position);
                        out.stream_entry(StreamEntry {
                            id,
                            delivery,
                            packed,
                        });
                    }
                });
            }
        }
    }
}

pub(crate) fn write_entries(entries: &[Found], out: &mut Answer) {
    out.array(entries.len());
    write_elements(entries, out);
}

/// How many bytes of entries a command may return. The entry that reaches the limit goes too.
pub(crate) struct ByteBudget {
    limit: usize,
    spent: usize,
}

impl ByteBudget {
    /// For reads that may return fewer entries than they were asked for.
    pub const READ: Self = Self::of(16 << 20);
    pub const REPLY: Self = Self::of(Answer::MAX);

    const fn of(limit: usize) -> Self {
        Self { limit, spent: 0 }
    }

    /// Returns whether any is left.
    #[inline]
    pub fn spend(&mut self, found: Option<&Found>) -> bool {
        self.spent += found.map_or(ENTRY_FRAMING, Found::bytes);
        !self.is_spent()
    }

    pub fn is_spent(&self) -> bool {
        self.spent >= self.limit
    }

    /// Adds `entries` to `taken` while the budget lasts. After that it still adds one, so that no
    /// stream of several is starved, unless the reply could then become too large to send.
    #[inline]
    pub fn take<'a>(
        &mut self,
        mut entries: impl Iterator<Item = Found<'a>>,
        taken: &mut Vec<Found<'a>>,
    ) {
        if self.spent < Answer::MAX / 2 {
            entries.all(|found| {
                taken.push(found);
                self.spend(Some(&found))
            });
        }
    }
}
