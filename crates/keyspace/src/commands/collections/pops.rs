//! Taking elements off an end of a list or a sorted set.

use std::ops::Range;

use super::args::{self, MUST_BE_POSITIVE};
use super::lists::{push_event, reply_with_range};
use super::reply_with_members;
use crate::collection::{Collection, Element, End};
use crate::commands::Args;
use crate::commands::args::{Keyword, positive};
use crate::error::Result;
use crate::writer::Writer;
use crate::{Answer, Error, List, SortedSet};

/// A collection that has ends.
pub trait Queue: Collection {
    /// What commands call its front and its back.
    const ENDS: [&[u8]; 2];
    const POP_EVENTS: [&str; 2];

    fn remove_run(&mut self, range: Range<usize>);
    /// The elements as `LMPOP` and `ZMPOP` give them.
    fn reply_with_run(&self, out: &mut Answer, range: Range<usize>, from: End);

    fn parse_end(word: &[u8]) -> Result<End> {
        match Self::ENDS.map(|name| name.eq_ignore_ascii_case(word)) {
            [true, _] => Ok(End::Front),
            [_, true] => Ok(End::Back),
            _ => Err(Error::Syntax),
        }
    }
}

impl Queue for List {
    const ENDS: [&[u8]; 2] = [b"LEFT", b"RIGHT"];
    const POP_EVENTS: [&str; 2] = ["lpop", "rpop"];

    fn remove_run(&mut self, range: Range<usize>) {
        self.remove(range);
    }

    fn reply_with_run(&self, out: &mut Answer, range: Range<usize>, from: End) {
        reply_with_range(out, self, range, from);
    }
}

impl Queue for SortedSet {
    const ENDS: [&[u8]; 2] = [b"MIN", b"MAX"];
    const POP_EVENTS: [&str; 2] = ["zpopmin", "zpopmax"];

    fn remove_run(&mut self, range: Range<usize>) {
        self.remove_range(range);
    }

    fn reply_with_run(&self, out: &mut Answer, range: Range<usize>, from: End) {
        out.array(range.len());
        for (score, member) in self.range(range, from) {
            out.stored_array(2);
            out.data(&member);
            out.score(score);
        }
    }
}

/// Removes up to `count` elements from an end, once `reply` has seen their places. For an absent
/// key it sees an empty collection.
#[inline]
pub fn pop<Q: Queue>(
    db: &mut Writer,
    out: &mut Answer,
    key: &[u8],
    (end, count): (End, usize),
    reply: impl FnOnce(&mut Answer, &Q, Range<usize>),
) -> Result {
    db.edit(key, Q::POP_EVENTS[end as usize], |queue: &mut Q| {
        let range = end.take(0..queue.count(), count);
        out.before_removal(|out| reply(out, queue, range.clone()))?;
        queue.remove_run(range.clone());
        Ok(!range.is_empty())
    })?;
    Ok(())
}

/// The count after the key, if there is one.
fn optional_count(args: Args, too_many: Error) -> Result<Option<usize>> {
    match args[2..] {
        [] => Ok(None),
        [count] => args::count(count, MUST_BE_POSITIVE).map(Some),
        _ => Err(too_many),
    }
}

/// `LPOP` and `RPOP`.
pub fn list_pop(db: &mut Writer, out: &mut Answer, args: Args, end: End) -> Result {
    let count = optional_count(args, Error::Arity(db.command))?;
    let reply = |out: &mut Answer, list: &List, mut range: Range<usize>| match count {
        Some(_) if list.is_empty() => out.null_array(),
        Some(_) => reply_with_range(out, list, range, end),
        None => out.data_or_null(range.next().map(|at| list.get(at).bytes())),
    };
    pop(db, out, args[1], (end, count.unwrap_or(1)), reply)
}

/// `ZPOPMIN` and `ZPOPMAX`.
pub fn sorted_pop(db: &mut Writer, out: &mut Answer, args: Args, end: End) -> Result {
    let count = optional_count(args, Error::Syntax)?;
    let reply = |out: &mut Answer, set: &SortedSet, range: Range<usize>| match count {
        None if !range.is_empty() => {
            let (score, member) = set.get(range.start);
            out.array(2);
            out.data(member);
            out.score(score);
        }
        _ => reply_with_members(out, set.range(range, end), true),
    };
    pop(db, out, args[1], (end, count.unwrap_or(1)), reply)
}

/// The first of `keys` that exists.
pub fn first_present<'a, Q: Queue>(db: &Writer, keys: Args<'a>) -> Result<Option<&'a [u8]>> {
    for key in keys {
        if db.collection::<Q>(key)?.is_some() {
            return Ok(Some(key));
        }
    }
    Ok(None)
}

/// The arguments of `LMPOP` or `ZMPOP`.
pub struct MultiPop<'a> {
    pub keys: Args<'a>,
    pub end: End,
    pub count: usize,
}

impl<'a> MultiPop<'a> {
    /// `words` start with the number of keys.
    pub fn parse<Q: Queue>(words: Args<'a>) -> Result<Self> {
        let keys = positive(words[0], "numkeys should be greater than 0")?;
        let Some((keys, [end, options @ ..])) = words[1..].split_at_checked(keys) else {
            return Err(Error::Syntax);
        };
        let end = Q::parse_end(end)?;
        let (count, rest) = match options {
            [word, count, rest @ ..] if Keyword::new(word).get() == b"COUNT" => {
                (positive(count, "count should be greater than 0")?, rest)
            }
            rest => (1, rest),
        };
        match rest {
            [] => Ok(Self { keys, end, count }),
            _ => Err(Error::Syntax),
        }
    }

    pub fn run<Q: Queue>(&self, db: &mut Writer, out: &mut Answer) -> Result {
        let Some(key) = first_present::<Q>(db, self.keys)? else {
            out.null_array();
            return Ok(());
        };
        let reply = |out: &mut Answer, queue: &Q, range| {
            out.array(2);
            out.bulk(key);
            queue.reply_with_run(out, range, self.end);
        };
        pop(db, out, key, (self.end, self.count), reply)
    }
}

/// `LMPOP` and `ZMPOP`.
pub fn multi_pop<Q: Queue>(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    MultiPop::parse::<Q>(&args[1..])?.run::<Q>(db, out)
}

pub fn lmove(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let ends = [List::parse_end(args[3])?, List::parse_end(args[4])?];
    move_element(db, out, args, ends)
}

/// Moves an element from an end of the list `args[1]` to an end of `args[2]`.
pub fn move_element(db: &mut Writer, out: &mut Answer, args: Args, [from, to]: [End; 2]) -> Result {
    let Some(source) = db.collection::<List>(args[1])? else {
        out.null();
        return Ok(());
    };
    db.check_room_to_consume()?;
    let element = source.get(from.take(0..source.len(), 1).start).to_blob();
    // The push comes first, as Redis's events do, and so a list of one can be rotated.
    db.edit(args[2], push_event(to), |target: &mut List| {
        target.push(to, Element::Shared(&element));
        Ok(true)
    })?;
    pop::<List>(db, out, args[1], (from, 1), |_, _, _| {})?;
    out.data(&element);
    Ok(())
}
