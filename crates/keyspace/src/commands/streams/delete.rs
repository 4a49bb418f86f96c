//! Deleting entries by id.

use super::args::{ids, references};
use crate::commands::args::{Keyword, positive};
use crate::error::Result;
use crate::stream::{References, Stream};
use crate::writer::Writer;
use crate::{Answer, Args, Error, StreamId};

/// What `XDELEX` and `XACKDEL` answer for each id.
const NOT_FOUND: i64 = -1;
const DELETED: i64 = 1;
const STILL_REFERENCED: i64 = 2;

pub fn xdel(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let deleted = db.edit_stream(args[1], |stream, effects| {
        let ids = ids(&args[2..])?.into_iter();
        let deleted = ids.filter(|&id| stream.delete(id)).count();
        if deleted > 0 {
            effects.changed("xdel");
        }
        Ok(deleted)
    })?;
    out.count(deleted.unwrap_or(0));
    Ok(())
}

pub fn xdelex(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let exists = db.stream(args[1])?.is_some();
    delete_each(
        db,
        out,
        args[1],
        exists,
        &args[2..],
        |stream, id, policy| match stream.release(id, policy) {
            false => STILL_REFERENCED,
            true if stream.delete(id) => DELETED,
            true => NOT_FOUND,
        },
    )
}

pub fn xackdel(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let (key, group) = (args[1], args[2]);
    db.note_miss(key);
    let exists = db
        .stream(key)?
        .is_some_and(|stream| stream.group(group).is_some());
    delete_each(db, out, key, exists, &args[3..], |stream, id, policy| {
        if stream.edit_group(group, |_, group| group.acknowledge(id)) != Some(true) {
            NOT_FOUND
        } else if stream.release(id, policy) {
            stream.delete(id);
            DELETED
        } else {
            STILL_REFERENCED
        }
    })
}

fn delete_each(
    db: &mut Writer,
    out: &mut Answer,
    key: &[u8],
    exists: bool,
    options: Args,
    delete: impl Fn(&mut Stream, StreamId, References) -> i64,
) -> Result {
    let (policy, words) = parse_options(options)?;
    out.array(words.len());
    if !exists {
        words.iter().for_each(|_| out.integer(NOT_FOUND));
        return Ok(());
    }
    let ids = ids(words)?;
    db.edit_stream(key, |stream, effects| {
        let before = stream.len();
        (ids.iter()).for_each(|&id| out.integer(delete(stream, id, policy)));
        if stream.len() < before {
            effects.changed("xdel");
        }
        Ok(())
    })?;
    Ok(())
}

fn parse_options<'a>(mut rest: Args<'a>) -> Result<(References, Args<'a>)> {
    let (mut policy, mut ids) = (None, None);
    while let [word, after @ ..] = rest {
        rest = match (Keyword::new(word).get(), after) {
            (b"IDS", [count, after @ ..]) => {
                let count = positive(count, "Number of IDs must be a positive integer")?;
                let (words, after) = after.split_at_checked(count).ok_or(Error::Refused(
                    "The `numids` parameter must match the number of arguments",
                ))?;
                ids = Some(words);
                after
            }
            (keyword, _) if policy.is_none() && references(keyword).is_some() => {
                policy = references(keyword);
                after
            }
            _ => return Err(Error::Syntax),
        };
    }
    let ids = ids.ok_or(Error::Refused("IDS option is required"))?;
    Ok((policy.unwrap_or_default(), ids))
}
