//! Redis's byte globs, matched in time linear in the text.
//!
//! `*` matches any bytes, `?` one byte, `[a-c]` and `[^a-c]` a class, and `\` escapes. As in Redis,
//! reversed ranges are swapped, an unclosed `[` is accepted, and only the empty pattern matches the
//! empty text.

mod byte_set;
mod parse;
mod segment;

pub use byte_set::ByteSet;
use segment::Segment;

/// The longest stretch between two stars that may contain `?` or a class. Searching for a longer
/// one would cost its length times the text's.
pub const MAX_WILD_STRETCH: usize = u64::BITS as usize;

/// A pattern that cannot be matched in linear time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error(
    "pattern is too costly: a stretch between two stars that contains ? or [ \
     may match at most {MAX_WILD_STRETCH} bytes"
)]
pub struct TooCostly;

/// A compiled pattern.
#[derive(Debug, Clone)]
pub struct Glob {
    /// Anchored at the start of the text.
    head: Segment,
    /// Found leftmost, one after the other.
    middle: Box<[Segment]>,
    /// Anchored at the end. `None` when the pattern has no star.
    tail: Option<Segment>,
}

impl Glob {
    pub fn new(pattern: &[u8]) -> Result<Self, TooCostly> {
        let (head, mut middle) = parse::segments(pattern);
        let tail = middle.pop();
        middle.retain(|segment| segment.len() > 0);
        if middle.iter().any(|segment| !segment.is_searchable()) {
            return Err(TooCostly);
        }
        Ok(Self {
            head,
            middle: middle.into(),
            tail,
        })
    }

    /// About the most memory that `pattern` takes once it is compiled.
    pub fn size_bound(pattern: &[u8]) -> usize {
        // Each of these can add a segment or a set, to a vector that may be half empty.
        let special = memchr::memchr3_iter(b'*', b'?', b'[', pattern).count();
        size_of::<Self>() + 2 * (pattern.len() + special * size_of::<Segment>())
    }

    pub fn matches(&self, text: &[u8]) -> bool {
        let Some(tail) = &self.tail else {
            return self.head.matches(text);
        };
        if text.len() < (self.head.len() + tail.len()).max(1) {
            return false;
        }
        let (start, rest) = text.split_at(self.head.len());
        let (between, end) = rest.split_at(rest.len() - tail.len());
        self.head.matches(start)
            && tail.matches(end)
            && self
                .middle
                .iter()
                .try_fold(between, |rest, segment| segment.skip_past(rest))
                .is_some()
    }

    /// The bytes that every match starts with.
    pub fn literal_prefix(&self) -> &[u8] {
        self.head.literal_prefix()
    }

    /// The bytes that every match ends with.
    pub fn literal_suffix(&self) -> &[u8] {
        self.tail.as_ref().unwrap_or(&self.head).literal_suffix()
    }

    /// The literals between stars, which every match contains somewhere.
    pub fn inner_literals(&self) -> impl Iterator<Item = &[u8]> {
        self.middle
            .iter()
            .flat_map(|segment| [segment.literal_prefix(), segment.literal_suffix()])
    }

    /// Whether the pattern is a literal followed by a star, so that its prefix alone decides.
    pub fn is_prefix_only(&self) -> bool {
        self.head.is_literal()
            && self.middle.is_empty()
            && self.tail.as_ref().is_some_and(|tail| tail.len() == 0)
    }

    /// Whether the pattern matches its literal prefix and nothing else.
    pub fn is_literal(&self) -> bool {
        self.head.is_literal() && self.tail.is_none()
    }
}
