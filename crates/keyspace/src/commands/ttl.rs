//! The deadlines of keys.

use super::Args;
use super::args::{Keyword, Unit, integer};
use crate::error::Result;
use crate::writer::Writer;
use crate::{Answer, Error, NEVER, Reader};

/// The replies for a key or field that is not there, and for one without a deadline.
pub const MISSING: i64 = -2;
pub const PERSISTENT: i64 = -1;

/// When a deadline may be replaced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Unset,
    Set,
    Later,
    Earlier,
}

impl Condition {
    pub fn of_option(keyword: &[u8]) -> Option<Self> {
        match keyword {
            b"NX" => Some(Self::Unset),
            b"XX" => Some(Self::Set),
            b"GT" => Some(Self::Later),
            b"LT" => Some(Self::Earlier),
            _ => None,
        }
    }

    pub fn holds(self, old: u64, new: u64) -> bool {
        match self {
            Self::Unset => old == NEVER,
            Self::Set => old != NEVER,
            Self::Later => new > old,
            Self::Earlier => new < old,
        }
    }
}

pub fn expire(db: &mut Writer, out: &mut Answer, args: Args, unit: Unit) -> Result {
    let conditions = args[3..].iter().map(|word| {
        Condition::of_option(Keyword::new(word).get())
            .ok_or_else(|| Error::bad_word("Unsupported option", word))
    });
    let conditions = conditions.collect::<Result<Vec<_>>>()?;
    let has = |condition| conditions.contains(&condition);
    if has(Condition::Unset) && conditions.iter().any(|&other| other != Condition::Unset) {
        let complaint = "NX and XX, GT or LT options at the same time are not compatible";
        return Err(Error::Refused(complaint));
    }
    if has(Condition::Later) && has(Condition::Earlier) {
        let complaint = "GT and LT options at the same time are not compatible";
        return Err(Error::Refused(complaint));
    }
    let deadline = unit.deadline(integer(args[2])?, db.call.now);
    let deadline = deadline.ok_or(Error::ExpireTime(db.command))?;

    let goes_ahead = (db.entry(args[1]))
        .is_some_and(|entry| conditions.iter().all(|c| c.holds(entry.deadline, deadline)));
    if goes_ahead {
        db.set_deadline(args[1], deadline);
    }
    out.flag(goes_ahead);
    Ok(())
}

pub fn persist(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let expires = db.entry(args[1]).is_some_and(|e| e.deadline != NEVER);
    if expires {
        db.set_deadline(args[1], NEVER);
    }
    out.flag(expires);
    Ok(())
}

pub fn ttl(db: &mut Reader, out: &mut Answer, args: Args, unit: Unit) -> Result {
    let deadline = db.entry(args[1]).map(|entry| entry.deadline);
    out.integer(time_left(deadline, unit, db.now, unit.millis() / 2));
    Ok(())
}

/// A deadline in `unit`, to which `rounding` milliseconds are added before the rest is cut off.
pub fn time_left(deadline: Option<u64>, unit: Unit, now: u64, rounding: u64) -> i64 {
    match deadline {
        None => MISSING,
        Some(NEVER) => PERSISTENT,
        Some(deadline) => ((deadline - unit.origin(now) + rounding) / unit.millis()) as i64,
    }
}
