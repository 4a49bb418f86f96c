//! Commands on single members of a sorted set.

use smallvec::SmallVec;

use super::args::score;
use crate::collection::End;
use crate::commands::Args;
use crate::commands::args::Keyword;
use crate::commands::strings::NOT_A_FLOAT;
use crate::error::Result;
use crate::writer::Writer;
use crate::{Answer, Error, OptionNeeds, Reader, SortedSet};

/// The options of `ZADD`.
#[derive(Default, Clone, Copy)]
struct Add {
    only_new: bool,
    only_existing: bool,
    only_greater: bool,
    only_less: bool,
    counts_updates: bool,
    increments: bool,
}

impl Add {
    /// Takes the options off the front of `words`.
    fn parse(mut self, words: &mut Args) -> Self {
        while let Some(word) = words.first() {
            *match Keyword::new(word).get() {
                b"NX" => &mut self.only_new,
                b"XX" => &mut self.only_existing,
                b"GT" => &mut self.only_greater,
                b"LT" => &mut self.only_less,
                b"CH" => &mut self.counts_updates,
                b"INCR" => &mut self.increments,
                _ => break,
            } = true;
            *words = &words[1..];
        }
        self
    }

    fn check(self, pairs: usize) -> Result {
        let exclusive = [self.only_new, self.only_greater, self.only_less];
        Err(Error::Refused(if self.only_new && self.only_existing {
            "XX and NX options at the same time are not compatible"
        } else if exclusive.into_iter().filter(|&is_set| is_set).count() > 1 {
            "GT, LT, and/or NX options at the same time are not compatible"
        } else if self.increments && pairs > 1 {
            "INCR option supports a single increment-element pair"
        } else {
            return Ok(());
        }))
    }

    /// The score that a member gets, unless a condition stops that.
    fn new_score(self, old: Option<f64>, given: f64) -> Option<f64> {
        let Some(old) = old else {
            return (!self.only_existing).then_some(given);
        };
        let new = if self.increments { old + given } else { given };
        let is_stopped = self.only_greater && new <= old || self.only_less && new >= old;
        (!self.only_new && !is_stopped).then_some(new)
    }

    fn run(self, db: &mut Writer, out: &mut Answer, args: Args) -> Result {
        let mut words = &args[2..];
        let options = self.parse(&mut words);
        let (pairs @ [_, ..], []) = words.as_chunks::<2>() else {
            return Err(Error::Syntax);
        };
        options.check(pairs.len())?;
        let scores = pairs.iter().map(|[text, _]| score(text).ok_or(NOT_A_FLOAT));
        let scores = scores.collect::<Result<SmallVec<[f64; 8]>>>()?;
        let event = if options.increments { "zincr" } else { "zadd" };
        let (mut added, mut updated, mut last) = (0, 0, None);
        db.edit(args[1], event, |set: &mut SortedSet| {
            for (&[_, member], given) in pairs.iter().zip(scores) {
                set.update(member, |old| {
                    last = options.new_score(old, given);
                    added += usize::from(last.is_some() && old.is_none());
                    updated += usize::from(last.zip(old).is_some_and(|(new, old)| new != old));
                    last.filter(|new| !new.is_nan())
                });
            }
            match last.is_some_and(f64::is_nan) {
                true => Err(Error::Refused("resulting score is not a number (NaN)")),
                false => Ok(added + updated > 0),
            }
        })?;
        match options {
            _ if options.increments => out.score_or_null(last),
            _ if options.counts_updates => out.count(added + updated),
            _ => out.count(added),
        }
        Ok(())
    }
}

pub fn zadd(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    Add::default().run(db, out, args)
}

pub fn zadd_needs(args: Args) -> OptionNeeds {
    let options = Add::default().parse(&mut args.get(2..).unwrap_or_default());
    OptionNeeds {
        reveals: options.increments,
        ..OptionNeeds::default()
    }
}

pub fn zincrby(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let options = Add {
        increments: true,
        ..Add::default()
    };
    options.run(db, out, args)
}

pub fn zrem(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    db.edit(args[1], "zrem", |set: &mut SortedSet| {
        let count = args[2..].iter().filter(|member| set.remove(member)).count();
        out.count(count);
        Ok(count > 0)
    })?;
    Ok(())
}

pub fn zscore(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    let set = db.collection::<SortedSet>(args[1])?;
    for member in &args[2..] {
        out.score_or_null(set.and_then(|set| set.score(member)));
    }
    Ok(())
}

pub fn zmscore(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    out.array(args.len() - 2);
    zscore(db, out, args)
}

/// `ZRANK` and `ZREVRANK`.
pub fn zrank(db: &mut Reader, out: &mut Answer, args: Args, from: End) -> Result {
    let with_score = match args[3..] {
        [] => false,
        [word] if word.eq_ignore_ascii_case(b"WITHSCORE") => true,
        [_] => return Err(Error::Syntax),
        _ => return Err(Error::Arity(["zrank", "zrevrank"][from as usize])),
    };
    let found = db.collection::<SortedSet>(args[1])?.and_then(|set| {
        let score = set.score(args[2])?;
        let rank = set.rank(score, args[2]);
        Some(([rank, set.len() - 1 - rank][from as usize], score))
    });
    match found {
        Some((rank, score)) if with_score => {
            out.array(2);
            out.count(rank);
            out.score(score);
        }
        Some((rank, _)) => out.count(rank),
        None if with_score => out.null_array(),
        None => out.null(),
    }
    Ok(())
}
