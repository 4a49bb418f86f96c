//! What a peer has subscribers for. The answer may be a wrong yes, never a wrong no.

use belfry_broker::Namespace;
use belfry_glob::Glob;
use belfry_proto::peer::BusInterest;
use foldhash::HashSet;
use xxhash_rust::xxh3::xxh3_64;

use crate::Message;

/// Marks a change as a removal.
pub(super) const REMOVED: u64 = 1 << 63;
const KIND_SHIFT: u32 = 60;
const LENGTH_SHIFT: u32 = 54;
const RESUMABLE: u64 = 1 << 53;
/// A pattern's prefix or suffix is cut to this.
const MAX_LITERAL: usize = 63;
/// An inner literal is cut to this, since each length costs a look-up per byte of a channel.
const MAX_INNER: usize = 8;
/// Under the lock that all publishers need, a longer channel is taken to contain any inner literal.
const MAX_SEARCHED: usize = 256;

#[derive(Clone, Copy)]
enum Kind {
    Prefix,
    Suffix,
    Inner,
    Channel,
    Shard,
}

/// Stands for a channel, or for a pattern by the longest literal that all its matches contain.
///
/// Its bits, from the top: 0, the kind (3), the literal's length (6), whether a resumable
/// subscription has it, and a hash (53).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InterestKey(pub(super) u64);

impl InterestKey {
    pub fn of_subscription(namespace: Namespace, name: &[u8]) -> Self {
        match namespace {
            Namespace::Channel => Self::new(Kind::Channel, name),
            Namespace::Shard => Self::new(Kind::Shard, name),
            Namespace::Pattern => {
                Glob::new(name).map_or(Self::new(Kind::Prefix, b""), |glob| Self::of_glob(&glob))
            }
        }
    }

    /// The key that has every node keep this one's messages.
    pub fn resumable(self) -> Self {
        Self(self.0 | RESUMABLE)
    }

    /// The reverse, if this is such a key.
    pub(super) fn of_resumable(self) -> Option<Self> {
        (self.0 & (RESUMABLE | REMOVED) == RESUMABLE).then_some(Self(self.0 & !RESUMABLE))
    }

    /// The keys of the resumable subscriptions that `frame` adds.
    pub fn resumable_in(frame: &BusInterest) -> Vec<Self> {
        (frame.changes.iter())
            .filter_map(|change| Self(*change).of_resumable())
            .collect()
    }

    fn of_glob(glob: &Glob) -> Self {
        let head = |literal: &'_ [u8], most: usize| literal.len().min(most);
        let (prefix, suffix) = (glob.literal_prefix(), glob.literal_suffix());
        let mut best = (Kind::Prefix, &prefix[..head(prefix, MAX_LITERAL)]);
        let suffix = (
            Kind::Suffix,
            &suffix[suffix.len() - head(suffix, MAX_LITERAL)..],
        );
        let inner = (glob.inner_literals())
            .map(|literal| (Kind::Inner, &literal[..head(literal, MAX_INNER)]));
        for other in [suffix].into_iter().chain(inner) {
            if other.1.len() > best.1.len() {
                best = other;
            }
        }
        Self::new(best.0, best.1)
    }

    #[inline]
    pub(super) fn of_message(message: &Message<'_>) -> Self {
        let kind = if message.shard {
            Kind::Shard
        } else {
            Kind::Channel
        };
        Self::new(kind, message.channel)
    }

    #[inline]
    fn new(kind: Kind, text: &[u8]) -> Self {
        let length = text.len().min(MAX_LITERAL) as u64;
        let hash = xxh3_64(text) >> (u64::BITS - RESUMABLE.ilog2());
        Self((kind as u64) << KIND_SHIFT | length << LENGTH_SHIFT | hash)
    }

    fn kind_and_length(self) -> (usize, usize) {
        (
            (self.0 >> KIND_SHIFT) as usize,
            (self.0 >> LENGTH_SHIFT) as usize & MAX_LITERAL,
        )
    }
}

/// The lengths that the literals of one kind have.
#[derive(Clone)]
struct Lengths {
    counts: [u32; MAX_LITERAL + 1],
    /// A bit for each length that has any.
    present: u64,
}

impl Default for Lengths {
    fn default() -> Self {
        Self {
            counts: [0; _],
            present: 0,
        }
    }
}

impl Lengths {
    fn change(&mut self, length: usize, by: i32) {
        self.counts[length] = self.counts[length].wrapping_add_signed(by);
        self.present = self.present & !(1 << length) | u64::from(self.counts[length] > 0) << length;
    }

    #[inline]
    fn up_to(&self, most: usize) -> impl Iterator<Item = usize> {
        let mut left = self.present & (u64::MAX >> (MAX_LITERAL - most.min(MAX_LITERAL)));
        std::iter::from_fn(move || {
            let length = (left != 0).then(|| left.trailing_zeros())?;
            left &= left - 1;
            Some(length as usize)
        })
    }
}

/// Keys, and the search for those that a message may match.
#[derive(Default)]
pub struct InterestSet {
    keys: HashSet<InterestKey>,
    /// For prefixes, suffixes and inner literals.
    literals: Box<[Lengths; 3]>,
    patterns: usize,
}

impl InterestSet {
    pub fn insert(&mut self, key: InterestKey) {
        if self.keys.insert(key) {
            self.count_literal(key, 1);
        }
    }

    pub fn remove(&mut self, key: InterestKey) {
        if self.keys.remove(&key) {
            self.count_literal(key, -1);
        }
        if self.keys.len() < self.keys.capacity() / 8 {
            self.keys.shrink_to(2 * self.keys.len());
        }
    }

    fn count_literal(&mut self, key: InterestKey, by: i32) {
        let (kind, length) = key.kind_and_length();
        if let Some(lengths) = self.literals.get_mut(kind) {
            lengths.change(length, by);
            self.patterns = self.patterns.wrapping_add_signed(by as isize);
        }
    }

    /// Offers `found` each key that `message` may match, perhaps more than once, until it says true.
    pub fn any(&self, message: &Message<'_>, mut found: impl FnMut(InterestKey) -> bool) -> bool {
        let key = InterestKey::of_message(message);
        (self.keys.contains(&key) && found(key))
            || (self.patterns > 0 && !message.shard && self.any_pattern(message.channel, found))
    }

    fn any_pattern(&self, channel: &[u8], mut found: impl FnMut(InterestKey) -> bool) -> bool {
        let mut has = |kind, literal: &[u8]| {
            let key = InterestKey::new(kind, literal);
            self.keys.contains(&key) && found(key)
        };
        let ([prefixes, suffixes, inner], end) = (&*self.literals, channel.len());
        (prefixes.up_to(end)).any(|length| has(Kind::Prefix, &channel[..length]))
            || (suffixes.up_to(end)).any(|length| has(Kind::Suffix, &channel[end - length..]))
            || (inner.up_to(MAX_INNER)).any(|length| {
                channel
                    .windows(length.max(1))
                    .any(|piece| has(Kind::Inner, piece))
            })
    }
}

/// One peer's interests, as its frames tell them.
#[derive(Default)]
pub(super) struct InterestTable {
    set: InterestSet,
    is_complete: bool,
    /// It passed its limit, and takes no changes until a reset.
    has_overflowed: bool,
    pub version: u64,
}

impl InterestTable {
    pub fn apply(&mut self, frame: &BusInterest, limit: u64) {
        if frame.reset {
            self.clear();
        }
        self.version = self.version.max(frame.version);
        for &change in &frame.changes {
            if self.has_overflowed {
                break;
            } else if change & REMOVED != 0 {
                self.set.remove(InterestKey(change & !REMOVED));
            } else if (self.set.keys.len() as u64) < limit {
                self.set.insert(InterestKey(change));
            } else {
                self.clear();
                self.has_overflowed = true;
            }
        }
        self.is_complete = frame.complete && !self.has_overflowed;
    }

    fn clear(&mut self) {
        *self = Self {
            version: self.version,
            ..Self::default()
        };
    }

    /// `None` unless the table is whole.
    pub fn len(&self) -> Option<usize> {
        self.is_complete.then_some(self.set.keys.len())
    }

    pub fn keys(&self) -> impl Iterator<Item = InterestKey> {
        self.set.keys.iter().copied()
    }

    pub fn bytes(&self) -> usize {
        // A control byte for each slot, and an eighth of the slots stay free.
        self.set.keys.capacity() * (size_of::<InterestKey>() + 1) * 8 / 7
    }

    /// `key` must be that of `message`.
    #[inline]
    pub fn wants(&self, key: InterestKey, message: &Message<'_>) -> bool {
        let set = &self.set;
        let is_too_long = || {
            message.channel.len() > MAX_SEARCHED && set.literals[Kind::Inner as usize].present != 0
        };
        set.keys.contains(&key)
            || (set.patterns > 0
                && !message.shard
                && (is_too_long() || set.any_pattern(message.channel, |_| true)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(table: &mut InterestTable, changes: impl IntoIterator<Item = u64>, limit: u64) {
        let frame = BusInterest {
            changes: changes.into_iter().collect(),
            complete: true,
            ..Default::default()
        };
        table.apply(&frame, limit);
    }

    fn wants(table: &InterestTable, shard: bool, channel: &[u8]) -> bool {
        let message = Message {
            shard,
            channel,
            payload: b"",
        };
        table.wants(InterestKey::of_message(&message), &message)
    }

    #[test]
    fn a_channel_that_a_pattern_matches_is_always_wanted() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut matched, mut refused) = (0, 0);
        for _ in 0..20_000 {
            let (mut pattern, mut channel) = (Vec::new(), Vec::new());
            for _ in 0..random.usize(..6) {
                let longest = if random.u8(..10) == 0 { 150 } else { 4 };
                let text: Vec<u8> = (0..random.usize(..longest))
                    .map(|_| random.u8(b'a'..=b'b'))
                    .collect();
                let (in_pattern, in_channel): (&[u8], &[u8]) = match random.u8(..8) {
                    0 | 1 => (b"*", &text),
                    2 => (b"?", b"b"),
                    3 => (b"[ab]", b"a"),
                    4 => (b"\\*", b"*"),
                    5 => (&text, b"ab"),
                    _ => (&text, &text),
                };
                pattern.extend(in_pattern);
                channel.extend(in_channel);
            }
            let Ok(glob) = Glob::new(&pattern) else {
                continue;
            };
            let key = InterestKey::of_subscription(Namespace::Pattern, &pattern).0;
            let mut table = InterestTable::default();
            change(&mut table, [key], 1);
            let is_wanted = wants(&table, false, &channel);
            assert!(
                is_wanted || !glob.matches(&channel),
                "{}",
                pattern.escape_ascii()
            );
            assert!(!wants(&table, true, &channel));
            matched += usize::from(glob.matches(&channel));
            refused += usize::from(!is_wanted);
            change(&mut table, [key | REMOVED], 1);
            assert!(!wants(&table, false, &channel));
        }
        assert!(matched > 5000 && refused > 500, "{matched} {refused}");
    }

    #[test]
    fn a_table_past_its_limit_is_dropped_until_a_reset() {
        let mut table = InterestTable::default();
        change(&mut table, 0..3, 3);
        assert_eq!(table.len(), Some(3));
        change(&mut table, [3], 3);
        assert_eq!((table.len(), table.bytes()), (None, 0));
        change(&mut table, [4], 3);
        assert_eq!(table.len(), None);
        table.apply(
            &BusInterest {
                reset: true,
                complete: true,
                changes: vec![7],
                version: 9,
            },
            3,
        );
        assert_eq!((table.len(), table.version), (Some(1), 9));
    }

    #[test]
    fn keys_are_the_same_in_every_release() {
        let key = InterestKey::of_subscription(Namespace::Shard, b"");
        // The published XXH3 of the empty text.
        assert_eq!(key.0, 4 << 60 | 0x2d06_8005_38d3_94c2 >> 11);
    }
}
