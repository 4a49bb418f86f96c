//! Commands on a range of a sorted set: by rank, by score or by name.

use std::ops::Range;

use super::args::{Indexes, float};
use super::reply_with_members;
use crate::collection::{Collection, End};
use crate::commands::Args;
use crate::commands::args::{Keyword, integer};
use crate::error::Result;
use crate::writer::Writer;
use crate::{Answer, Error, Reader, SortedSet};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum By {
    Rank,
    Score,
    Name,
}

/// A point between members. One that is `past` a value has the members with that value before it.
#[derive(Clone, Copy)]
enum Bound<'a> {
    Score { score: f64, past: bool },
    Name { name: &'a [u8], past: bool },
    First,
    Last,
}

impl<'a> Bound<'a> {
    fn of_score(text: &[u8], is_max: bool) -> Result<Self> {
        let open = text.strip_prefix(b"(");
        let score = match open.unwrap_or(text) {
            [] => Some(0.0),
            number => float(number.trim_ascii_start()),
        };
        Ok(Self::Score {
            score: score.ok_or(Error::Refused("min or max is not a float"))?,
            past: open.is_some() != is_max,
        })
    }

    fn of_name(text: &'a [u8], is_max: bool) -> Result<Self> {
        match text {
            b"-" => Ok(Self::First),
            b"+" => Ok(Self::Last),
            [bracket @ (b'(' | b'['), name @ ..] => {
                let past = (*bracket == b'(') != is_max;
                Ok(Self::Name { name, past })
            }
            _ => Err(Error::Refused("min or max not valid string range item")),
        }
    }

    /// How many members come before it.
    fn rank(self, set: &SortedSet) -> usize {
        match self {
            Self::Score { score, past } => {
                set.rank_by_score(|it| it < score || past && it == score)
            }
            Self::Name { name, past } => set.rank_by_name(|it| it < name || past && it == name),
            Self::First => 0,
            Self::Last => set.len(),
        }
    }
}

#[derive(Clone, Copy)]
enum Span<'a> {
    Ranks(Indexes),
    Between(Bound<'a>, Bound<'a>),
}

impl<'a> Span<'a> {
    fn parse(by: By, min: &'a [u8], max: &'a [u8]) -> Result<Self> {
        Ok(match by {
            By::Rank => Self::Ranks(Indexes::parse(min, max)?),
            By::Score => Self::Between(Bound::of_score(min, false)?, Bound::of_score(max, true)?),
            By::Name => Self::Between(Bound::of_name(min, false)?, Bound::of_name(max, true)?),
        })
    }

    /// `from` is the end that given ranks count from.
    fn ranks(self, set: &SortedSet, from: End) -> Range<usize> {
        match self {
            Self::Ranks(indexes) => {
                let steps = indexes.within(set.len());
                from.take(from.skip(0..set.len(), steps.start), steps.len())
            }
            Self::Between(min, max) => {
                let start = min.rank(set);
                start..max.rank(set).max(start)
            }
        }
    }
}

/// What `ZRANGE` or one of its relatives asks for.
struct Query<'a> {
    span: Span<'a>,
    from: End,
    offset: usize,
    count: usize,
    with_scores: bool,
}

impl<'a> Query<'a> {
    /// `words` start with the two ends. The older commands have a `fixed` kind and direction.
    fn parse(words: Args<'a>, fixed: Option<(By, End)>, stores: bool) -> Result<Self> {
        let (mut by, mut from) = fixed.unzip();
        let (mut offset, mut count, mut with_scores) = (0, -1, false);
        let mut options = &words[2..];
        while let Some(word) = options.split_off_first() {
            match (Keyword::new(word).get(), options) {
                (b"WITHSCORES", _) if !stores => with_scores = true,
                (b"LIMIT", [first, second, rest @ ..]) => {
                    (offset, count, options) = (integer(first)?, integer(second)?, rest);
                }
                (b"REV", _) if from.is_none() => from = Some(End::Back),
                (b"BYSCORE", _) if by.is_none() => by = Some(By::Score),
                (b"BYLEX", _) if by.is_none() => by = Some(By::Name),
                _ => return Err(Error::Syntax),
            }
        }
        let (by, from) = (by.unwrap_or(By::Rank), from.unwrap_or(End::Front));
        let span = match by {
            By::Rank if count != -1 => Err(Error::Refused(
                "syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
            )),
            By::Name if with_scores => Err(Error::Refused(
                "syntax error, WITHSCORES not supported in combination with BYLEX",
            )),
            By::Score | By::Name if from == End::Back => Span::parse(by, words[1], words[0]),
            _ => Span::parse(by, words[0], words[1]),
        };
        let [offset, count] = [offset, count].map(|n| usize::try_from(n).unwrap_or(usize::MAX));
        Ok(Self {
            span: span?,
            from,
            offset: if by == By::Rank { 0 } else { offset },
            count,
            with_scores,
        })
    }

    fn ranks(&self, set: &SortedSet) -> Range<usize> {
        let ranks = self.span.ranks(set, self.from);
        (self.from).take(self.from.skip(ranks, self.offset), self.count)
    }
}

pub fn zrange(db: &mut Reader, out: &mut Answer, args: Args, fixed: Option<(By, End)>) -> Result {
    let query = Query::parse(&args[2..], fixed, false)?;
    match db.collection::<SortedSet>(args[1])? {
        Some(set) => {
            let members = set.range(query.ranks(set), query.from);
            db.visit(set.size_of(members.len()), || {
                reply_with_members(out, members, query.with_scores)
            });
        }
        None => out.array(0),
    }
    Ok(())
}

pub fn zrangestore(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let query = Query::parse(&args[3..], None, true)?;
    let result = match db.collection::<SortedSet>(args[2])? {
        Some(set) => {
            let ranks = query.ranks(set);
            SortedSet::of_sorted(db.seed(), set.range(ranks, End::Front))
        }
        None => {
            db.missed(args[2]);
            SortedSet::new(db.seed())
        }
    };
    out.count(db.store(args[1], result)?);
    Ok(())
}

/// `ZCOUNT` and `ZLEXCOUNT`.
pub fn count(db: &mut Reader, out: &mut Answer, args: Args, by: By) -> Result {
    let span = Span::parse(by, args[2], args[3])?;
    out.count((db.collection(args[1])?).map_or(0, |set| span.ranks(set, End::Front).len()));
    Ok(())
}

/// `ZREMRANGEBYRANK`, `ZREMRANGEBYSCORE` and `ZREMRANGEBYLEX`.
pub fn remove(db: &mut Writer, out: &mut Answer, args: Args, by: By) -> Result {
    let span = Span::parse(by, args[2], args[3])?;
    db.edit(args[1], db.command, |set: &mut SortedSet| {
        let ranks = span.ranks(set, End::Front);
        out.count(ranks.len());
        set.remove_range(ranks.clone());
        Ok(!ranks.is_empty())
    })?;
    Ok(())
}
