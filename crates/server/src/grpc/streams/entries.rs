//! The entries of a stream read, encoded as responses.

use belfry_keyspace::{Answer, Reply, StreamEntry, StreamId};
use belfry_proto::fields::{field_size, put_field, put_field_header};
use belfry_proto::numbers::{entry, field, read_response};
use prost::encoding::uint64;
use tonic::Status;

use crate::grpc::pieces::BATCH_BYTES;
use crate::grpc::status::key_refusal;

const MOST_ENTRIES: usize = 4096;

/// What one read gave.
#[derive(Default)]
pub(super) struct Page {
    /// Each is the `entries` of a response.
    pub responses: Vec<Vec<u8>>,
    pub ids: Vec<StreamId>,
    /// Pending entries that the stream no longer has.
    pub deleted: Vec<StreamId>,
}

impl Page {
    /// `deliveries` says how often an entry was delivered before, where the reply does not.
    pub(super) fn of(
        answer: &Answer,
        deliveries: impl Fn(StreamId) -> u64,
    ) -> Result<Self, Status> {
        let (mut page, mut id) = (Self::default(), [0; StreamId::TEXT_BYTES]);
        for reply in answer.replies() {
            match reply {
                Reply::Error(error) => return Err(key_refusal(error.clone())),
                Reply::Id(id) => page.deleted.push(id),
                Reply::Array(count) => page.ids.reserve(count),
                Reply::Entry(entry) => {
                    let id = entry.id.text(&mut id);
                    let earlier = entry.delivery.map(|(_, earlier)| earlier);
                    page.add(&entry, id, earlier.unwrap_or_else(|| deliveries(entry.id)));
                }
                _ => {}
            }
        }
        Ok(page)
    }

    fn add(&mut self, entry: &StreamEntry<'_>, id: &[u8], earlier: u64) {
        let pairs = || {
            let mut words = entry.fields();
            std::iter::from_fn(move || words.next().zip(words.next()))
        };
        let pair_size =
            |(name, value): (&[u8], &[u8])| field_size(name.len()) + field_size(value.len());
        let mut size = field_size(id.len()) + pairs().map(pair_size).map(field_size).sum::<usize>();
        if earlier > 0 {
            size += uint64::encoded_len(entry::EARLIER_DELIVERIES, &earlier);
        }
        let out = match self.responses.last_mut() {
            Some(out) if out.len() + size <= BATCH_BYTES => out,
            _ => {
                // The entries of a stream are mostly of one size.
                let expected = size.saturating_mul(self.ids.capacity() - self.ids.len());
                let capacity = (expected + expected / 16).min(BATCH_BYTES);
                self.responses.push_mut(Vec::with_capacity(capacity))
            }
        };
        put_field_header::<{ read_response::ENTRIES }>(out, size);
        put_field::<{ entry::ID }>(out, id);
        for (name, value) in pairs() {
            put_field_header::<{ entry::FIELDS }>(out, pair_size((name, value)));
            put_field::<{ field::NAME }>(out, name);
            put_field::<{ field::VALUE }>(out, value);
        }
        if earlier > 0 {
            uint64::encode(entry::EARLIER_DELIVERIES, &earlier, out);
        }
        self.ids.push(entry.id);
    }

    /// How many entries to ask for next, to get about `page_bytes`.
    pub(super) fn next_count(&self, page_bytes: usize) -> usize {
        let bytes: usize = self.responses.iter().map(Vec::len).sum();
        let count = (page_bytes * self.ids.len()).checked_div(bytes);
        count.unwrap_or(Self::FIRST_COUNT).clamp(1, MOST_ENTRIES)
    }

    pub(super) const FIRST_COUNT: usize = 16;
    /// A client that stops reading leaves this much behind.
    pub(super) const USUAL_BYTES: usize = BATCH_BYTES;
}
