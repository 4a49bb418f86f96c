//! List, set and sorted set commands.

pub mod algebra;
mod args;
pub mod blocking;
pub mod lists;
pub mod pops;
pub mod ranges;
pub mod sampling;
pub mod sets;
pub mod sorted_sets;

use std::ops::Deref;

use super::Args;
use crate::collection::Collection;
use crate::error::Result;
use crate::{Answer, Reader};

/// The feature level that brought lists, sets and sorted sets.
pub const COLLECTION_LEVEL: u32 = 2;

/// `LLEN`, `SCARD` and `ZCARD`.
pub fn length<C: Collection>(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    out.count(db.collection(args[1])?.map_or(0, C::count));
    Ok(())
}

/// Replies with members in order, and their scores if `with_scores`.
fn reply_with_members(
    out: &mut Answer,
    members: impl ExactSizeIterator<Item = (f64, impl Deref<Target = [u8]>)>,
    with_scores: bool,
) {
    match with_scores {
        true => out.pairs(members.len()),
        false => out.array(members.len()),
    }
    for (score, member) in members {
        out.data(&member);
        if with_scores {
            out.score(score);
        }
    }
}
