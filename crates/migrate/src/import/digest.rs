//! Compares keys without holding them.

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::Reason;
use super::key::{Element, Key, Kind, Sink, StreamState};

/// A server before Redis 7 gives only the time that a key has left, so its end is not exact.
const EXPIRY_TOLERANCE_MS: u64 = 2_000;

pub(super) struct Digest {
    kind: Kind,
    expires_at: Option<i64>,
    elements: u64,
    /// Of the elements' hashes, so that their order counts only where they say so.
    sum: u128,
}

impl Digest {
    pub(super) fn new(key: &Key) -> Self {
        Self {
            kind: key.kind,
            expires_at: key.expires_at,
            elements: 0,
            sum: 0,
        }
    }

    pub(super) fn add(&mut self, element: &Element) {
        match element {
            Element::Plain(bytes) if self.kind == Kind::List => {
                self.add_parts([&self.elements.to_le_bytes()[..], bytes])
            }
            Element::Plain(bytes) => self.add_parts([&bytes[..]]),
            // Adding zero makes -0 and 0 alike.
            Element::Scored { member, score } => {
                self.add_parts([&(score + 0.0).to_le_bytes()[..], member])
            }
            Element::Field {
                name,
                value,
                expires_at,
            } => {
                self.add_parts([&expires_at.unwrap_or(-1).to_le_bytes()[..], name, value]);
            }
            Element::Entry { id, fields } => {
                self.add_parts(
                    [id.to_string().as_bytes()]
                        .into_iter()
                        .chain(fields.iter().map(Vec::as_slice)),
                );
            }
            Element::StreamState(state) => self.add_state(state),
            Element::PendingIds(_) => return,
        }
        self.elements += 1;
    }

    /// Leaves out the times and counters that a server works out for itself.
    fn add_state(&mut self, state: &StreamState) {
        self.add_parts([format!("{} {}", state.last_id, state.entries_added).as_bytes()]);
        for group in &state.groups {
            self.add_parts([
                &b"group"[..],
                &group.name,
                group.last_delivered_id.to_string().as_bytes(),
            ]);
            for consumer in &group.consumers {
                self.add_parts([&b"consumer"[..], &group.name, consumer]);
            }
            for pending in &group.pending {
                let facts = format!(
                    "{} {} {}",
                    pending.id,
                    pending.deliveries,
                    pending.consumer.is_some()
                );
                self.add_parts([
                    &group.name,
                    facts.as_bytes(),
                    pending.consumer.as_deref().unwrap_or_default(),
                ]);
            }
        }
    }

    fn add_parts<'a>(&mut self, parts: impl IntoIterator<Item = &'a [u8]>) {
        let chain = |hash: u128, part| hash.rotate_left(1) ^ xxh3_128_with_seed(part, hash as u64);
        self.sum = self.sum.wrapping_add(parts.into_iter().fold(0, chain));
    }

    pub(super) fn matches(&self, other: &Self) -> bool {
        let expires_alike = match (self.expires_at, other.expires_at) {
            (Some(one), Some(other)) => one.abs_diff(other) <= EXPIRY_TOLERANCE_MS,
            (one, other) => one == other,
        };
        expires_alike
            && (self.kind, self.elements, self.sum) == (other.kind, other.elements, other.sum)
    }
}

/// The keys that were read, by name. `None` is one that exists and could not be read.
#[derive(Default)]
pub(super) struct Digests {
    pub by_name: HashMap<Vec<u8>, Option<Digest>>,
    open: Option<(Vec<u8>, Digest)>,
}

impl Sink for Digests {
    fn begin(&mut self, key: Key) {
        let digest = Digest::new(&key);
        self.open = Some((key.name, digest));
    }

    async fn push(&mut self, element: Element) {
        if let Some((_, digest)) = &mut self.open {
            digest.add(&element);
        }
    }

    async fn end(&mut self) {
        self.by_name
            .extend(self.open.take().map(|(name, digest)| (name, Some(digest))));
    }

    fn skip(&mut self, _: u32, name: &[u8], _: &str, _: Reason) {
        self.by_name.insert(name.to_vec(), None);
    }
}
