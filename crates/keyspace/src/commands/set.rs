//! `SET` and the commands that share its options.

use super::Args;
use super::args::{Keyword, REPEATS_LEVEL, Unit, argument_count, integer};
use super::strings::digest_of;
use crate::error::Result;
use crate::writer::{Put, Writer};
use crate::{Answer, Error, FIRST_LEVEL, NEVER, NotifyFlags, OptionNeeds};

/// The feature level of `DIGEST`, `IFDEQ` and `IFDNE`.
pub const DIGEST_LEVEL: u32 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Condition<'a> {
    Absent,
    Present,
    Equal(&'a [u8]),
    Unequal(&'a [u8]),
    DigestEqual(&'a [u8]),
    DigestUnequal(&'a [u8]),
}

impl Condition<'_> {
    fn holds(self, db: &Writer, key: &[u8]) -> Result<bool> {
        let equals = |wanted| Ok(db.text(key)?.is_some_and(|text| text.bytes() == wanted));
        let has_digest = |wanted: &[u8]| match db.text(key)? {
            None => Ok(false),
            Some(_) if wanted.len() != 16 => {
                Err(Error::Refused("must be exactly 16 hexadecimal characters"))
            }
            Some(text) => Ok(wanted.eq_ignore_ascii_case(digest_of(&text.bytes()).as_bytes())),
        };
        match self {
            Self::DigestEqual(wanted) => has_digest(wanted),
            Self::DigestUnequal(unwanted) => has_digest(unwanted).map(|equal| !equal),
            Self::Absent => Ok(db.entry(key).is_none()),
            Self::Present => Ok(db.entry(key).is_some()),
            Self::Equal(wanted) => equals(wanted),
            Self::Unequal(unwanted) => equals(unwanted).map(|equal| !equal),
        }
    }
}

#[derive(Clone, Copy)]
enum Expiry<'a> {
    At(Unit, &'a [u8]),
    Keep,
    Persist,
}

#[derive(Default)]
struct Options<'a> {
    condition: Option<Condition<'a>>,
    expiry: Option<Expiry<'a>>,
    get: bool,
}

impl<'a> Options<'a> {
    /// Reads the units of time, and the `allowed` keywords. An option may be repeated, but not
    /// contradicted.
    fn parse(words: &[&'a [u8]], allowed: &[&str]) -> Result<Self> {
        let mut options = Self::default();
        let (mut condition_word, mut expiry_word) = (None, None);
        let mut words = words.iter().copied();
        while let Some(word) = words.next() {
            let keyword = Keyword::new(word);
            let keyword = keyword.get();
            let unit = Unit::of_option(keyword);
            if unit.is_none() && !allowed.iter().any(|known| known.as_bytes() == keyword) {
                return Err(Error::Syntax);
            }
            let mut value = || words.next().ok_or(Error::Syntax);
            let (condition, expiry) = match (keyword, unit) {
                (_, Some(unit)) => (None, Some(Expiry::At(unit, value()?))),
                (b"KEEPTTL", _) => (None, Some(Expiry::Keep)),
                (b"PERSIST", _) => (None, Some(Expiry::Persist)),
                (b"NX", _) => (Some(Condition::Absent), None),
                (b"XX", _) => (Some(Condition::Present), None),
                (b"IFEQ", _) => (Some(Condition::Equal(value()?)), None),
                (b"IFNE", _) => (Some(Condition::Unequal(value()?)), None),
                (b"IFDEQ", _) => (Some(Condition::DigestEqual(value()?)), None),
                (b"IFDNE", _) => (Some(Condition::DigestUnequal(value()?)), None),
                _ => {
                    options.get = true;
                    continue;
                }
            };
            let earlier = match condition {
                Some(_) => condition_word.replace(word),
                None => expiry_word.replace(word),
            };
            if earlier.is_some_and(|earlier| !earlier.eq_ignore_ascii_case(word)) {
                return Err(Error::Syntax);
            }
            options.condition = condition.or(options.condition);
            options.expiry = expiry.or(options.expiry);
        }
        Ok(options)
    }

    /// The deadline of a key that is set with these options; `None` keeps the old one.
    fn deadline(&self, db: &Writer) -> Result<Option<u64>> {
        match self.expiry {
            Some(Expiry::At(unit, time)) => Some(integer(time)?)
                .filter(|&time| time > 0)
                .and_then(|time| unit.deadline(time, db.call.now))
                .map(Some)
                .ok_or(Error::ExpireTime(db.command)),
            Some(Expiry::Keep) => Ok(None),
            Some(Expiry::Persist) | None => Ok(Some(NEVER)),
        }
    }
}

fn set_options<'a>(args: &[&'a [u8]], level: u32) -> Result<Options<'a>> {
    let allowed: &[_] = match level {
        ..DIGEST_LEVEL => &["NX", "XX", "IFEQ", "IFNE", "GET", "KEEPTTL"],
        _ => &[
            "NX", "XX", "IFEQ", "IFNE", "GET", "KEEPTTL", "IFDEQ", "IFDNE",
        ],
    };
    Options::parse(args.get(3..).unwrap_or_default(), allowed)
}

pub fn set_needs(args: Args) -> OptionNeeds {
    use Condition::{Absent, DigestEqual, DigestUnequal, Present};
    let options = set_options(args, DIGEST_LEVEL).unwrap_or_default();
    OptionNeeds {
        level: match options.condition {
            Some(DigestEqual(_) | DigestUnequal(_)) => DIGEST_LEVEL,
            _ => FIRST_LEVEL,
        },
        reveals: options.get || !matches!(options.condition, None | Some(Absent | Present)),
    }
}

pub fn set(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let options = set_options(args, db.call.level)?;
    set_with(db, out, args[1], args[2], options)
}

pub fn setex(db: &mut Writer, out: &mut Answer, args: Args, unit: Unit) -> Result {
    let options = Options {
        expiry: Some(Expiry::At(unit, args[2])),
        ..Options::default()
    };
    set_with(db, out, args[1], args[3], options)
}

pub fn getset(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let options = Options {
        get: true,
        ..Options::default()
    };
    set_with(db, out, args[1], args[2], options)
}

fn set_with(db: &mut Writer, out: &mut Answer, key: &[u8], value: &[u8], with: Options) -> Result {
    let deadline = with.deadline(db)?;
    if with.get {
        reply_with_value(db, out, key)?;
    }
    let goes_ahead = (with.condition).map_or(Ok(true), |condition| condition.holds(db, key))?;
    match deadline {
        _ if !goes_ahead => {}
        Some(deadline) if deadline <= db.call.now => db.set_deadline(key, deadline),
        _ => {
            store(db, key, value, deadline);
            db.notify(NotifyFlags::STRING, "set", key);
            notify_expire(db, key, deadline);
        }
    }
    match (with.get, goes_ahead) {
        (true, _) => {}
        (false, true) => out.ok(),
        (false, false) => out.null(),
    }
    Ok(())
}

fn store(db: &mut Writer, key: &[u8], value: &[u8], deadline: Option<u64>) {
    let old = db.put(key, Put::text(value, deadline), "set");
    db.notify_replaced(key, old, "string");
}

fn notify_expire(db: &mut Writer, key: &[u8], deadline: Option<u64>) {
    if deadline.is_some_and(|deadline| deadline != NEVER) {
        db.notify(NotifyFlags::GENERIC, "expire", key);
    }
}

/// Returns whether the key exists.
fn reply_with_value(db: &mut Writer, out: &mut Answer, key: &[u8]) -> Result<bool> {
    let text = db.text(key)?;
    out.text_or_null(text);
    let exists = text.is_some();
    if !exists {
        db.missed(key);
    }
    Ok(exists)
}

pub fn mset(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    set_all(db, &args[1..], None, Some(NEVER))?;
    out.ok();
    Ok(())
}

/// Also `SETNX`.
pub fn msetnx(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    out.flag(set_all(
        db,
        &args[1..],
        Some(Condition::Absent),
        Some(NEVER),
    )?);
    Ok(())
}

pub fn msetex(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let count = argument_count(args[1], "invalid numkeys value")?;
    let (pairs, words) = (args[2..].split_at_checked(count.saturating_mul(2)))
        .ok_or(Error::Refused("wrong number of key-value pairs"))?;
    let options = Options::parse(words, &["NX", "XX", "KEEPTTL"])?;
    let deadline = options.deadline(db)?;
    out.flag(set_all(db, pairs, options.condition, deadline)?);
    Ok(())
}

/// Sets every key if the condition holds for all of them, and returns whether it did.
fn set_all(
    db: &mut Writer,
    pairs: Args,
    condition: Option<Condition>,
    deadline: Option<u64>,
) -> Result<bool> {
    let (pairs, []) = pairs.as_chunks() else {
        return Err(Error::Arity(db.command));
    };
    for [key, _] in pairs {
        if !condition.map_or(Ok(true), |condition| condition.holds(db, key))? {
            return Ok(false);
        }
    }
    let has_passed = deadline.is_some_and(|deadline| deadline < db.call.now);
    for [key, value] in pairs {
        if has_passed && db.call.level >= REPEATS_LEVEL {
            db.expire(key, usize::MAX);
        }
        store(db, key, value, deadline);
        notify_expire(db, key, deadline);
        db.notify(NotifyFlags::STRING, "set", key);
    }
    Ok(true)
}

pub fn getex(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let (key, options) = (args[1], Options::parse(&args[2..], &["PERSIST"])?);
    if reply_with_value(db, out, key)?
        && options.expiry.is_some()
        && let Some(deadline) = options.deadline(db)?
        && (deadline != NEVER || db.entry(key).is_some_and(|entry| entry.deadline != NEVER))
    {
        db.set_deadline(key, deadline);
    }
    Ok(())
}

pub fn getdel(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    reply_with_value(db, out, args[1])?;
    db.delete(args[1]);
    Ok(())
}

pub fn delex_needs(args: Args) -> OptionNeeds {
    let level = match *args {
        [_, _, word, _] if matches!(Keyword::new(word).get(), b"IFDEQ" | b"IFDNE") => DIGEST_LEVEL,
        _ => FIRST_LEVEL,
    };
    let reveals = true;
    OptionNeeds { level, reveals }
}

pub fn delex(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let has_digests = db.call.level >= DIGEST_LEVEL;
    let goes_ahead = match *args {
        [_, _] => true,
        [_, key, _, _] if db.entry(key).is_none() => {
            db.missed(key);
            false
        }
        [_, key, _, _] if db.text(key).is_err() => {
            let complaint = "Key should be of string type if conditions are specified";
            return Err(Error::Refused(complaint));
        }
        [_, key, word, value] => match Keyword::new(word).get() {
            b"IFEQ" => Condition::Equal(value).holds(db, key)?,
            b"IFNE" => Condition::Unequal(value).holds(db, key)?,
            b"IFDEQ" if has_digests => Condition::DigestEqual(value).holds(db, key)?,
            b"IFDNE" if has_digests => Condition::DigestUnequal(value).holds(db, key)?,
            _ => {
                let complaint = "Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE";
                return Err(Error::Refused(complaint));
            }
        },
        _ => return Err(Error::Arity(db.command)),
    };
    out.flag(goes_ahead && db.delete(args[1]));
    Ok(())
}
