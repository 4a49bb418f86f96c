//! The hash commands that name their fields after `FIELDS`, most of which are about deadlines.

use super::Args;
use super::args::{Keyword, REPEATS_LEVEL, Unit, argument_count, integer, positive};
use super::hashes::{self, field};
use super::ttl::{Condition, MISSING, PERSISTENT, time_left};
use crate::error::Result;
use crate::hash::HashEditor;
use crate::writer::Writer;
use crate::{Answer, Error, FieldsChanged, NEVER, Reader};

/// Redis keeps a field's deadline in 46 bits.
const LAST_DEADLINE: u64 = (1 << 46) - 1;

/// The replies for one field, besides [`MISSING`] and [`PERSISTENT`].
const CONDITION_FAILED: i64 = 0;
const UPDATED: i64 = 1;
const DELETED: i64 = 2;

const FIELDS_TWICE: Error = Error::Refused("FIELDS keyword specified multiple times");
const NO_FIELDS: Error = Error::Refused("missing FIELDS argument");

fn parse_deadline(db: &Writer, unit: Unit, time: &[u8]) -> Result<u64> {
    let time = integer(time)?;
    if time < 0 {
        return Err(Error::Refused("invalid expire time, must be >= 0"));
    }
    let deadline = unit.deadline(time, db.call.now);
    (deadline.filter(|&deadline| deadline <= LAST_DEADLINE)).ok_or(Error::ExpireTime(db.command))
}

/// The names in `command key FIELDS count name...`.
fn only_fields<'a>(args: Args<'a>) -> Result<Args<'a>> {
    if !args[2].eq_ignore_ascii_case(b"FIELDS") {
        let complaint = "Mandatory argument FIELDS is missing or not at the right position";
        return Err(Error::Refused(complaint));
    }
    if positive(args[3], "Number of fields must be a positive integer")? != args.len() - 4 {
        let complaint = "The `numfields` parameter must match the number of arguments";
        return Err(Error::Refused(complaint));
    }
    Ok(&args[4..])
}

/// Takes the count that follows `FIELDS`, and `width` words for each field.
fn take_fields<'a>(words: &mut Args<'a>, width: usize, bad: &'static str) -> Result<Args<'a>> {
    let count = argument_count(words.split_off_first().ok_or(Error::Refused(bad))?, bad)?;
    let fields = words.split_off(..count.saturating_mul(width));
    fields.ok_or(Error::Refused("wrong number of arguments"))
}

pub fn httl(db: &mut Reader, out: &mut Answer, args: Args, unit: Unit) -> Result {
    let hash = db.hash(args[1])?;
    let names = only_fields(args)?;
    out.array(names.len());
    for name in names {
        let deadline = field(hash.as_deref(), name).map(|field| field.deadline);
        out.integer(time_left(deadline, unit, db.now, unit.millis() - 1));
    }
    Ok(())
}

pub fn hexpire(db: &mut Writer, out: &mut Answer, args: Args, unit: Unit) -> Result {
    db.hash(args[1])?;
    let deadline = parse_deadline(db, unit, args[2])?;
    let (mut names, mut condition, mut has_conflict) = (None, None, false);
    let mut words = &args[3..];
    while let Some(word) = words.split_off_first() {
        match Keyword::new(word).get() {
            b"FIELDS" if names.is_some() => return Err(FIELDS_TWICE),
            b"FIELDS" if words.len() < 2 => {
                let complaint = "FIELDS requires at least numfields and one field argument";
                return Err(Error::Refused(complaint));
            }
            b"FIELDS" => {
                let complaint = "Parameter `numFields` should be greater than 0";
                names = Some(take_fields(&mut words, 1, complaint)?);
            }
            keyword => {
                let new = Condition::of_option(keyword);
                let new = new.ok_or_else(|| Error::bad_word("unknown argument:", word))?;
                let conflicts = |old| old != new || db.call.level < REPEATS_LEVEL;
                has_conflict |= condition.replace(new).is_some_and(conflicts);
            }
        }
    }
    let names = names.ok_or(NO_FIELDS)?;
    if has_conflict {
        return Err(Error::Refused("Multiple condition flags specified"));
    }
    reply_with_codes(out, set_deadlines(db, args[1], names, deadline, condition));
    Ok(())
}

pub fn hpersist(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    db.hash(args[1])?;
    let names = only_fields(args)?;
    reply_with_codes(out, set_deadlines(db, args[1], names, NEVER, None));
    Ok(())
}

fn reply_with_codes(out: &mut Answer, codes: Vec<i64>) {
    out.array(codes.len());
    codes.into_iter().for_each(|code| out.integer(code));
}

/// Returns what became of each field. A deadline that has passed deletes it.
fn set_deadlines(
    db: &mut Writer,
    key: &[u8],
    names: Args,
    deadline: u64,
    condition: Option<Condition>,
) -> Vec<i64> {
    let (event, how) = match deadline {
        NEVER => ("hpersist", FieldsChanged::Deadline),
        _ if deadline <= db.call.now => ("hdel", FieldsChanged::Deleted),
        _ => ("hexpire", FieldsChanged::Deadline),
    };
    let change = |hash: &mut HashEditor, name: &[u8]| {
        let Some(old) = hash.get(name).map(|field| field.deadline) else {
            return MISSING;
        };
        if deadline == NEVER && old == NEVER {
            PERSISTENT
        } else if condition.is_some_and(|condition| !condition.holds(old, deadline)) {
            CONDITION_FAILED
        } else if how == FieldsChanged::Deleted {
            hash.remove(name);
            DELETED
        } else {
            hash.set_deadline(name, deadline);
            UPDATED
        }
    };
    let mut codes = vec![MISSING; names.len()];
    db.edit_hash(key, event, how, |hash| {
        for (name, code) in names.iter().zip(&mut codes) {
            *code = change(hash, name);
        }
    });
    codes
}

pub fn hgetdel(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    db.hash(args[1])?;
    take_values(db, out, args[1], only_fields(args)?)
}

/// Replies with each field's value as it deletes it.
fn take_values(db: &mut Writer, out: &mut Answer, key: &[u8], names: Args) -> Result {
    if db.hash(key)?.is_none() {
        hashes::reply_with_values(out, None, names);
        return Ok(());
    }
    out.array(names.len());
    db.edit_hash(key, "hdel", FieldsChanged::Deleted, |hash| {
        for name in names {
            out.data_or_null(hash.get(name).map(|field| field.value));
            hash.remove(name);
        }
    });
    Ok(())
}

/// What follows the key in `HGETEX` and `HSETEX`.
struct Options<'a> {
    fields: Args<'a>,
    /// `None` leaves the deadlines as they are.
    deadline: Option<u64>,
    /// Whether all the fields must exist, or none may.
    must_exist: Option<bool>,
}

impl<'a> Options<'a> {
    fn parse(db: &Writer, mut words: Args<'a>, setting: bool) -> Result<Self> {
        let (mut fields, mut deadline, mut must_exist) = (None, None, None);
        let (width, default, other_expiry, conflict) = match setting {
            true => (
                2,
                Some(NEVER),
                (&b"KEEPTTL"[..], None),
                "Only one of EX, PX, EXAT, PXAT or KEEPTTL arguments can be specified",
            ),
            false => (
                1,
                None,
                (&b"PERSIST"[..], Some(NEVER)),
                "Only one of EX, PX, EXAT, PXAT or PERSIST arguments can be specified",
            ),
        };
        while let Some(word) = words.split_off_first() {
            let keyword = Keyword::new(word);
            let (keyword, unit) = (keyword.get(), Unit::of_option(keyword.get()));
            if deadline.is_some() && (unit.is_some() || keyword == other_expiry.0) {
                return Err(Error::Refused(conflict));
            }
            match (keyword, unit) {
                (_, Some(unit)) => {
                    let time = words.split_off_first();
                    let time = time.ok_or(Error::Refused("missing expire time"))?;
                    deadline = Some(Some(parse_deadline(db, unit, time)?));
                }
                (b"FIELDS", _) if fields.is_some() => return Err(FIELDS_TWICE),
                (b"FIELDS", _) if words.is_empty() => return Err(Error::Arity(db.command)),
                (b"FIELDS", _) => {
                    fields = Some(take_fields(&mut words, width, "invalid number of fields")?);
                }
                (b"FXX" | b"FNX", _) if setting => {
                    if must_exist.replace(keyword == b"FXX").is_some() {
                        let complaint = "Only one of FXX or FNX arguments can be specified";
                        return Err(Error::Refused(complaint));
                    }
                }
                _ if keyword == other_expiry.0 => deadline = Some(other_expiry.1),
                _ => return Err(Error::bad_word("unknown argument:", word)),
            }
        }
        Ok(Self {
            fields: fields.ok_or(NO_FIELDS)?,
            deadline: deadline.unwrap_or(default),
            must_exist,
        })
    }
}

pub fn hgetex(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let hash = db.hash(args[1])?;
    let options = Options::parse(db, &args[2..], false)?;
    let has_passed = options.deadline.is_some_and(|time| time <= db.call.now);
    if has_passed && db.call.level >= REPEATS_LEVEL {
        return take_values(db, out, args[1], options.fields);
    }
    hashes::reply_with_values(out, hash, options.fields);
    if let Some(deadline) = options.deadline {
        set_deadlines(db, args[1], options.fields, deadline, None);
    }
    Ok(())
}

pub fn hsetex(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let (key, options) = (args[1], Options::parse(db, &args[2..], true)?);
    let names = || options.fields.iter().copied().step_by(2);
    let hash = db.hash(key)?;
    let goes_ahead = (options.must_exist)
        .is_none_or(|wanted| names().all(|name| field(hash, name).is_some() == wanted));
    if goes_ahead {
        hashes::store(db, key, options.fields, options.deadline, "hset")?;
        match options.deadline {
            None | Some(NEVER) => {}
            Some(deadline) if deadline > db.call.now => db.notify_fields("hexpire", key, names()),
            Some(_) if db.call.level < REPEATS_LEVEL => _ = hashes::delete(db, key, names()),
            Some(_) => {
                db.edit_hash(key, "hdel", FieldsChanged::Deleted, |hash| {
                    names().for_each(|name| hash.remove_or_repeat(name));
                });
            }
        }
    }
    out.flag(goes_ahead);
    Ok(())
}
