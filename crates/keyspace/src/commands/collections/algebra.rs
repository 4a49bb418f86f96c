//! Unions, intersections and differences of sets and sorted sets.

use foldhash::{HashMap, HashSet};

use super::args::{limit, score};
use super::reply_with_members;
use crate::collection::Element;
use crate::commands::Args;
use crate::commands::args::{Keyword, integer, positive};
use crate::error::Result;
use crate::writer::Writer;
use crate::{Answer, Error, Reader, Set, SortedSet, Value, ValueRef};

const NEGATIVE_LIMIT: &str = "LIMIT can't be negative";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Union,
    Intersection,
    Difference,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Aggregate {
    Sum,
    Min,
    Max,
    Count,
}

impl Aggregate {
    fn weigh(self, score: f64, weight: f64) -> f64 {
        if self == Self::Count {
            weight
        } else {
            score * weight
        }
    }

    fn combine(self, total: f64, next: f64) -> f64 {
        match self {
            Self::Sum | Self::Count => zero_if_nan(total + next),
            Self::Min if next < total => next,
            Self::Max if next > total => next,
            Self::Min | Self::Max => total,
        }
    }
}

fn zero_if_nan(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

/// A set, in which every score is 1, a sorted set, or nothing.
struct Input {
    value: Option<Value>,
    weight: f64,
}

impl Input {
    fn set(&self) -> Option<&Set> {
        match &self.value {
            Some(Value::Set(set)) => Some(set),
            _ => None,
        }
    }

    fn sorted(&self) -> Option<&SortedSet> {
        match &self.value {
            Some(Value::SortedSet(set)) => Some(set),
            _ => None,
        }
    }

    fn len(&self) -> usize {
        self.set().map_or(0, Set::len) + self.sorted().map_or(0, SortedSet::len)
    }

    fn size(&self) -> usize {
        (self.value.as_ref()).map_or(0, |value| ValueRef::Shared(value).size())
    }

    fn iter(&self) -> impl Iterator<Item = (f64, Element<'_>)> {
        let plain = self.set().into_iter().flat_map(Set::iter);
        let sorted = self.sorted().into_iter().flat_map(SortedSet::iter);
        plain.map(|member| (1.0, member)).chain(sorted)
    }

    fn score(&self, member: &[u8]) -> Option<f64> {
        match self.set() {
            Some(set) => set.contains(member).then_some(1.0),
            None => self.sorted()?.score(member),
        }
    }
}

/// Where a command finds its inputs. Redis counts these as reads also in a command that writes.
trait Lookup {
    fn value(&mut self, key: &[u8]) -> Option<ValueRef<'_>>;
}

impl Lookup for Reader<'_> {
    fn value(&mut self, key: &[u8]) -> Option<ValueRef<'_>> {
        Some(self.entry(key)?.value)
    }
}

impl Lookup for Writer<'_> {
    fn value(&mut self, key: &[u8]) -> Option<ValueRef<'_>> {
        self.note_miss(key);
        Some(self.entry(key)?.value)
    }
}

struct Query {
    operation: Operation,
    inputs: Vec<Input>,
    aggregate: Aggregate,
    with_scores: bool,
    limit: usize,
}

/// What a sorted set command does with its result.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Output {
    Reply,
    Store,
    Count,
}

impl Query {
    fn new(db: &mut dyn Lookup, operation: Operation, keys: Args, sorted: bool) -> Result<Self> {
        let input = |key: &&[u8]| {
            let value = match db.value(key) {
                None => None,
                Some(ValueRef::Shared(set @ Value::Set(_))) => Some(set.clone()),
                Some(ValueRef::Shared(set @ Value::SortedSet(_))) if sorted => Some(set.clone()),
                Some(_) => return Err(Error::WrongType),
            };
            Ok(Input { value, weight: 1.0 })
        };
        Ok(Self {
            operation,
            inputs: keys.iter().map(input).collect::<Result<_>>()?,
            aggregate: Aggregate::Sum,
            with_scores: false,
            limit: usize::MAX,
        })
    }

    /// Reads the arguments of a sorted set command.
    fn parse(db: &mut dyn Lookup, operation: Operation, args: Args, to: Output) -> Result<Self> {
        let words = &args[1 + usize::from(to == Output::Store)..];
        let count @ 1.. = integer(words[0])? else {
            let name = String::from_utf8_lossy(args[0]).to_lowercase();
            return Err(Error::Explained(format!(
                "at least 1 input key is needed for '{name}' command"
            )));
        };
        let (keys, mut words) =
            (words[1..].split_at_checked(count as usize)).ok_or(Error::Syntax)?;
        let mut query = Self::new(db, operation, keys, true)?;
        let combines = operation != Operation::Difference && to != Output::Count;
        while let Some(word) = words.split_off_first() {
            let mut values = |count| words.split_off(..count).ok_or(Error::Syntax);
            match Keyword::new(word).get() {
                b"WEIGHTS" if combines => {
                    for (input, text) in query.inputs.iter_mut().zip(values(keys.len())?) {
                        let weight = score(text);
                        input.weight =
                            weight.ok_or(Error::Refused("weight value is not a float"))?;
                    }
                }
                b"AGGREGATE" if combines => {
                    query.aggregate = match Keyword::new(values(1)?[0]).get() {
                        b"SUM" => Aggregate::Sum,
                        b"MIN" => Aggregate::Min,
                        b"MAX" => Aggregate::Max,
                        b"COUNT" => Aggregate::Count,
                        _ => return Err(Error::Syntax),
                    }
                }
                b"WITHSCORES" if to == Output::Reply => query.with_scores = true,
                b"LIMIT" if to == Output::Count => {
                    query.limit = limit(values(1)?[0], NEGATIVE_LIMIT)?;
                }
                _ => return Err(Error::Syntax),
            }
        }
        Ok(query)
    }

    /// About how many bytes it goes through.
    fn work(&self) -> usize {
        let sizes = self.inputs.iter().map(Input::size);
        let most = match self.operation {
            Operation::Union => usize::MAX,
            Operation::Intersection => sizes.clone().min().unwrap_or(0),
            Operation::Difference => self.inputs[0].size(),
        };
        sizes.map(|size| size.min(most)).sum()
    }

    /// The members of the result, in an order that is the same on all nodes.
    fn members(&self) -> Vec<(f64, Element<'_>)> {
        let mut inputs = Vec::from_iter(&self.inputs);
        if self.operation != Operation::Difference {
            // Redis adds scores up in this order too, which decides how they round.
            inputs.sort_by_key(|input| input.len());
        }
        match self.operation {
            Operation::Union => self.union(&inputs),
            Operation::Intersection => self.intersection(inputs[0], &inputs[1..]),
            Operation::Difference => difference(inputs[0], &inputs[1..]),
        }
    }

    fn sorted_members(&self) -> Vec<(f64, Element<'_>)> {
        let mut members = self.members();
        members.iter_mut().for_each(|(score, _)| *score += 0.0);
        members.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then_with(|| a.1.cmp(&b.1)));
        members
    }

    fn union<'a>(&self, inputs: &[&'a Input]) -> Vec<(f64, Element<'a>)> {
        let (mut members, mut places) = (Vec::new(), HashMap::default());
        places.reserve(inputs.last().map_or(0, |largest| largest.len()));
        for input in inputs {
            for (score, member) in input.iter() {
                let score = zero_if_nan(self.aggregate.weigh(score, input.weight));
                let place = *places.entry(member.bytes()).or_insert(members.len());
                match members.get_mut(place) {
                    Some((total, _)) => *total = self.aggregate.combine(*total, score),
                    None => members.push((score, member)),
                }
            }
        }
        members
    }

    fn intersection<'a>(&self, smallest: &'a Input, others: &[&Input]) -> Vec<(f64, Element<'a>)> {
        let aggregate = self.aggregate;
        let common = smallest.iter().filter_map(|(score, member)| {
            let first = zero_if_nan(aggregate.weigh(score, smallest.weight));
            let total = others.iter().try_fold(first, |total, other| {
                let next = aggregate.weigh(other.score(&member)?, other.weight);
                Some(aggregate.combine(total, next))
            });
            Some((total?, member))
        });
        common.take(self.limit).collect()
    }
}

/// Each of `others` costs its own length or that of `first`, whichever is less.
fn difference<'a>(first: &'a Input, others: &[&Input]) -> Vec<(f64, Element<'a>)> {
    let (small, large): (Vec<&Input>, Vec<_>) =
        others.iter().partition(|other| other.len() < first.len());
    let excluded = small.iter().flat_map(|other| other.iter());
    let excluded: HashSet<_> = excluded.map(|(_, member)| member.bytes()).collect();
    let stays = |member: &[u8]| {
        !excluded.contains(member) && large.iter().all(|other| other.score(member).is_none())
    };
    first.iter().filter(|(_, member)| stays(member)).collect()
}

/// `SUNION`, `SINTER` and `SDIFF`.
pub fn of_sets(db: &mut Reader, out: &mut Answer, args: Args, operation: Operation) -> Result {
    let query = Query::new(db, operation, &args[1..], false)?;
    db.visit(query.work(), || {
        let members = query.members();
        out.set(members.len());
        members.iter().for_each(|(_, member)| out.data(member));
    });
    Ok(())
}

pub fn store_set(db: &mut Writer, out: &mut Answer, args: Args, operation: Operation) -> Result {
    let query = Query::new(db, operation, &args[2..], false)?;
    let members = query.members().into_iter().map(|(_, member)| member);
    out.count(db.store(args[1], Set::of_distinct(db.seed(), members))?);
    Ok(())
}

pub fn sintercard(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    let count = positive(args[1], "numkeys should be greater than 0")?;
    let (keys, options) = args[2..].split_at_checked(count).ok_or(Error::Refused(
        "Number of keys can't be greater than number of args",
    ))?;
    let mut most = usize::MAX;
    for option in options.chunks(2) {
        match (Keyword::new(option[0]).get(), option.get(1)) {
            (b"LIMIT", Some(text)) => most = limit(text, NEGATIVE_LIMIT)?,
            _ => return Err(Error::Syntax),
        }
    }
    let mut query = Query::new(db, Operation::Intersection, keys, false)?;
    query.limit = most;
    out.count(db.visit(query.work(), || query.members().len()));
    Ok(())
}

/// `ZUNION`, `ZINTER` and `ZDIFF`.
pub fn of_sorted(db: &mut Reader, out: &mut Answer, args: Args, operation: Operation) -> Result {
    let query = Query::parse(db, operation, args, Output::Reply)?;
    db.visit(query.work(), || {
        reply_with_members(out, query.sorted_members().into_iter(), query.with_scores)
    });
    Ok(())
}

pub fn store_sorted(db: &mut Writer, out: &mut Answer, args: Args, operation: Operation) -> Result {
    let query = Query::parse(db, operation, args, Output::Store)?;
    let result = SortedSet::of_sorted(db.seed(), query.sorted_members());
    out.count(db.store(args[1], result)?);
    Ok(())
}

pub fn zintercard(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    let query = Query::parse(db, Operation::Intersection, args, Output::Count)?;
    out.count(db.visit(query.work(), || query.members().len()));
    Ok(())
}
