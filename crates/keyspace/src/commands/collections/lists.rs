//! List commands, but for pops and moves.

use std::ops::Range;

use super::args::{Indexes, limit, signed_count};
use crate::collection::{Collection, Element, End};
use crate::commands::Args;
use crate::commands::args::{Keyword, integer};
use crate::error::Result;
use crate::writer::Writer;
use crate::{Answer, Error, List, Reader};

pub fn push_event(end: End) -> &'static str {
    match end {
        End::Front => "lpush",
        End::Back => "rpush",
    }
}

/// Without `creates`, only to a list that exists.
pub fn push(db: &mut Writer, out: &mut Answer, args: Args, end: End, creates: bool) -> Result {
    out.count(db.edit(args[1], push_event(end), |list: &mut List| {
        let goes_ahead = creates || !list.is_empty();
        if goes_ahead {
            (args[2..].iter()).for_each(|element| list.push(end, Element::Borrowed(element)));
        }
        Ok(goes_ahead)
    })?);
    Ok(())
}

pub fn reply_with_range(out: &mut Answer, list: &List, range: Range<usize>, from: End) {
    out.array(range.len());
    list.range(range, from)
        .for_each(|element| out.data(element));
}

pub fn lrange(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    let indexes = Indexes::parse(args[2], args[3])?;
    match db.collection::<List>(args[1])? {
        Some(list) => {
            let range = indexes.within(list.len());
            db.visit(list.size_of(range.len()), || {
                reply_with_range(out, list, range, End::Front)
            });
        }
        None => out.array(0),
    }
    Ok(())
}

/// The place that `index` names, if the list has it.
fn place(list: &List, index: &[u8]) -> Result<Option<usize>> {
    let index = integer(index)?;
    Ok(Indexes(index, index).within(list.len()).next())
}

pub fn lindex(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    out.data_or_null(match db.collection::<List>(args[1])? {
        Some(list) => place(list, args[2])?.map(|at| list.get(at).bytes()),
        None => None,
    });
    Ok(())
}

pub fn lset(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    db.edit(args[1], "lset", |list: &mut List| {
        if list.is_empty() {
            return Err(Error::Refused("no such key"));
        }
        let at = place(list, args[2])?.ok_or(Error::Refused("index out of range"))?;
        list.remove(at..at + 1);
        list.insert(at, Element::Borrowed(args[3]));
        Ok(true)
    })?;
    out.ok();
    Ok(())
}

pub fn linsert(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let offset = match Keyword::new(args[2]).get() {
        b"BEFORE" => 0,
        b"AFTER" => 1,
        _ => return Err(Error::Syntax),
    };
    let mut pivot = None;
    let len = db.edit(args[1], "linsert", |list: &mut List| {
        pivot = list.positions(args[3], End::Front, usize::MAX).next();
        if let Some(at) = pivot {
            list.insert(at + offset, Element::Borrowed(args[4]));
        }
        Ok(pivot.is_some())
    })?;
    match pivot {
        None if len > 0 => out.integer(-1),
        _ => out.count(len),
    }
    Ok(())
}

pub fn ltrim(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let indexes = Indexes::parse(args[2], args[3])?;
    db.edit(args[1], "ltrim", |list: &mut List| {
        let kept = indexes.within(list.len());
        list.remove(kept.end..list.len());
        list.remove(0..kept.start);
        Ok(true)
    })?;
    out.ok();
    Ok(())
}

/// A negative count is one from the right.
fn end_of(count: i64) -> End {
    if count < 0 { End::Back } else { End::Front }
}

pub fn lrem(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let count = signed_count(args[2])?;
    let most = match count {
        0 => usize::MAX,
        _ => count.unsigned_abs() as usize,
    };
    db.edit(args[1], "lrem", |list: &mut List| {
        let found = list.positions(args[3], end_of(count), usize::MAX);
        let mut found = Vec::from_iter(found.take(most));
        found.sort_unstable();
        for run in found.chunk_by(|at, next| at + 1 == *next).rev() {
            list.remove(run[0]..run[0] + run.len());
        }
        out.count(found.len());
        Ok(!found.is_empty())
    })?;
    Ok(())
}

pub fn lpos(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    const ZERO_RANK: &str = "RANK can't be zero: use 1 to start from the first match, 2 from the \
        second ... or use negative to start from the end of the list";
    let (mut rank, mut count, mut within) = (1, None, usize::MAX);
    for option in args[3..].chunks(2) {
        match (Keyword::new(option[0]).get(), option.get(1)) {
            (b"RANK", Some(text)) => match signed_count(text)? {
                0 => return Err(Error::Refused(ZERO_RANK)),
                number => rank = number,
            },
            (b"COUNT", Some(text)) => count = Some(limit(text, "COUNT can't be negative")?),
            (b"MAXLEN", Some(text)) => within = limit(text, "MAXLEN can't be negative")?,
            _ => return Err(Error::Syntax),
        }
    }
    let found = db.collection::<List>(args[1])?.map_or(Vec::new(), |list| {
        let found = list.positions(args[2], end_of(rank), within);
        let wanted = found
            .skip(rank.unsigned_abs() as usize - 1)
            .take(count.unwrap_or(1));
        db.visit(list.size_of(within.min(list.len())), || wanted.collect())
    });
    if count.is_some() {
        out.array(found.len());
    } else if found.is_empty() {
        out.null();
    }
    found.into_iter().for_each(|at| out.stored_index(at));
    Ok(())
}
