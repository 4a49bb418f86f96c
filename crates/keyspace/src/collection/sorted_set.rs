//! Sorted set values.

use std::ops::Range;

use super::members::Members;
use super::tree::{INLINE_BYTES, Tree};
use super::{COLLECTION_OVERHEAD, Element, End};

const MEMBER_OVERHEAD: usize = 56;
/// Up to this many members are found by going through them.
const MAX_UNINDEXED: usize = 32;
/// Redis scans a sorted set of up to this many members in one call, and in order.
const ONE_PAGE: usize = 128;

/// Never NaN or -0. Full alignment would make the slots that hold it half as large again.
#[derive(Debug, Clone, Copy)]
#[repr(Rust, packed(4))]
struct Score(f64);

impl Score {
    #[inline]
    fn new(score: f64) -> Self {
        Self(score + 0.0)
    }

    #[inline]
    fn get(self) -> f64 {
        self.0
    }
}

#[derive(Debug, Clone)]
pub struct SortedSet {
    seed: u64,
    /// By score, and then by member.
    order: Tree<Score>,
    /// Always there above [`MAX_UNINDEXED`] members, and perhaps below.
    scores: Option<Box<Members<Score>>>,
}

impl SortedSet {
    /// `members` are distinct and in order.
    pub(crate) fn of_sorted<'a>(
        seed: u64,
        members: impl IntoIterator<Item = (f64, Element<'a>)>,
    ) -> Self {
        let order = (members.into_iter()).map(|(score, member)| (Score::new(score), member));
        let mut set = Self {
            seed,
            order: order.collect(),
            scores: None,
        };
        set.index_if_large();
        set
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.order.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What it counts towards the keyspace's limit. Short members are kept twice.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        let (len, bytes) = (self.len(), self.order.bytes());
        COLLECTION_OVERHEAD + len * MEMBER_OVERHEAD + bytes + bytes.min(len * INLINE_BYTES)
    }

    #[inline]
    pub(crate) fn score(&self, member: &[u8]) -> Option<f64> {
        let score = match &self.scores {
            Some(scores) => scores.find(member).value,
            None => (self.order.iter().find(|(_, name)| **name == *member)).map(|found| found.0),
        };
        score.map(Score::get)
    }

    /// The rank that a member with this score has, or would have.
    #[inline]
    pub(crate) fn rank(&self, score: f64, member: &[u8]) -> usize {
        let by_score = |other: Score| (other.get() != score).then_some(other.get() < score);
        self.order.partition_point(by_score, |other| other < member)
    }

    /// How many members have a score for which `is_before` holds. Those must be the lowest.
    pub(crate) fn rank_by_score(&self, is_before: impl Fn(f64) -> bool) -> usize {
        (self.order).partition_point(|score| Some(is_before(score.get())), |_| false)
    }

    /// The same by name. Where scores differ the names are in no order, and a search of the tree
    /// would then end in a place that depends on its shape. So this one bisects the ranks.
    pub(crate) fn rank_by_name(&self, is_before: impl Fn(&[u8]) -> bool) -> usize {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            match is_before(self.get(middle).1) {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        low
    }

    pub(crate) fn get(&self, rank: usize) -> (f64, &[u8]) {
        let (score, member) = self.order.get(rank);
        (score.get(), member.bytes())
    }

    /// The members of these ranks, starting at their end `from`.
    pub(crate) fn range(
        &self,
        ranks: Range<usize>,
        from: End,
    ) -> impl ExactSizeIterator<Item = (f64, Element<'_>)> {
        (self.order.range(ranks, from)).map(|(score, member)| (score.get(), member))
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = (f64, Element<'_>)> {
        self.range(0..self.len(), End::Front)
    }

    /// See [`Members::page`].
    pub(crate) fn page(&self, cursor: u64, count: usize) -> (Vec<(f64, &[u8])>, u64) {
        let Some(scores) = self.scores.as_ref().filter(|_| self.len() > ONE_PAGE) else {
            let all = self.iter().map(|(score, member)| (score, member.bytes()));
            return (all.collect(), 0);
        };
        let (page, cursor) = scores.page(cursor, count);
        let page = (page.into_iter()).map(|(score, member)| (score.get(), member));
        (page.collect(), cursor)
    }

    /// Gives `member` the score that `decide` makes of its present one, if it makes any.
    #[inline]
    pub(crate) fn update(
        &mut self,
        member: &[u8],
        decide: impl FnOnce(Option<f64>) -> Option<f64>,
    ) {
        let found = self.scores.as_ref().map(|scores| scores.find(member));
        let old = found.map_or_else(|| self.score(member), |found| found.value.map(Score::get));
        let Some(new) = decide(old).filter(|&new| Some(new) != old) else {
            return;
        };
        let old_rank = old.map(|old| self.rank(old, member));
        // Both trees share a long member.
        let long = (member.len() > INLINE_BYTES).then(|| match old_rank {
            Some(rank) => self.order.get(rank).1.to_blob(),
            None => member.into(),
        });
        let element = (long.as_ref()).map_or(Element::Borrowed(member), Element::Shared);
        if let Some(rank) = old_rank {
            self.order.remove(rank..rank + 1);
        }
        (self.order).insert(self.rank(new, member), Score::new(new), element);
        match self.scores.as_mut().zip(found) {
            Some((scores, found)) => scores.set(found, element, Score::new(new)),
            None => self.index_if_large(),
        }
    }

    /// Returns whether it was there.
    pub(crate) fn remove(&mut self, member: &[u8]) -> bool {
        let score = match &mut self.scores {
            Some(scores) => scores.remove(member).map(Score::get),
            None => self.score(member),
        };
        let rank = score.map(|score| self.rank(score, member));
        rank.inspect(|&rank| self.order.remove(rank..rank + 1))
            .is_some()
    }

    pub(crate) fn remove_range(&mut self, ranks: Range<usize>) {
        // Indexing those that stay is then less work.
        if ranks.len() > self.len() / 2 {
            self.scores = None;
        }
        if let Some(scores) = &mut self.scores {
            for (_, member) in self.order.range(ranks.clone(), End::Front) {
                scores.remove(&member);
            }
        }
        self.order.remove(ranks);
        self.index_if_large();
    }

    fn index_if_large(&mut self) {
        if self.scores.is_none() && self.len() > MAX_UNINDEXED {
            self.scores = Some(Box::new(Members::of_distinct(self.seed, self.order.iter())));
        }
    }
}
