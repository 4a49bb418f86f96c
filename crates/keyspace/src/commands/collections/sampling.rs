//! Commands that scan or sample the members of sets and sorted sets.

use belfry_resp::DoubleText;

use super::args::{self, MUST_BE_POSITIVE, signed_count};
use super::reply_with_members;
use crate::collection::Collection;
use crate::commands::Args;
use crate::commands::listing::{Scan, Scanned, check_sample_count, sample};
use crate::error::Result;
use crate::writer::Writer;
use crate::{Answer, Error, Reader, Set, SortedSet};

/// `reply` gets the members of a `page` that match.
fn scan<'k, C: Collection, V>(
    db: &mut Reader<'k>,
    out: &mut Answer,
    args: Args,
    page: impl FnOnce(&'k C, u64, usize) -> (Vec<(V, &'k [u8])>, u64),
    reply: impl FnOnce(&mut Answer, Vec<(V, &'k [u8])>),
) -> Result {
    let mut scan = Scan::new(args[2])?;
    let collection = db.collection::<C>(args[1])?;
    if collection.is_some() {
        scan.read_options(&args[3..], Scanned::Members)?;
    }
    let bytes = collection.map_or(0, |all| all.size_of(scan.count.min(all.count())));
    db.visit(bytes, || {
        let page = |cursor, count| collection.map(|all| page(all, cursor, count));
        let members = scan.advance(page, |(_, member)| member, out);
        reply(out, members);
    });
    Ok(())
}

pub fn sscan(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    scan(db, out, args, Set::page, |out, members| {
        out.array(members.len());
        members.iter().for_each(|((), member)| out.data(member));
    })
}

pub fn zscan(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    scan(db, out, args, SortedSet::page, |out, members| {
        out.array(members.len() * 2);
        for (score, member) in members {
            out.data(member);
            out.data(DoubleText::new(score).as_bytes());
        }
    })
}

pub fn srandmember(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    if args.len() > 3 {
        return Err(Error::Syntax);
    }
    random_members(db, out, args, |set: &Set, at| (0.0, set.get(at)))
}

pub fn zrandmember(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    random_members(db, out, args, SortedSet::get)
}

fn random_members<'k, C: Collection>(
    db: &mut Reader<'k>,
    out: &mut Answer,
    args: Args,
    get: impl Fn(&'k C, usize) -> (f64, &'k [u8]),
) -> Result {
    let mut random = db.random(out.returned());
    let Some(count) = args.get(2) else {
        let all = db.collection::<C>(args[1])?;
        out.data_or_null(all.map(|all| get(all, random.usize(..all.count())).1));
        return Ok(());
    };
    let count = signed_count(count)?;
    let with_scores = match args[3..] {
        [] => false,
        [word] if word.eq_ignore_ascii_case(b"WITHSCORES") => true,
        _ => return Err(Error::Syntax),
    };
    check_sample_count(count)?;
    match db.collection::<C>(args[1])? {
        Some(all) => db.visit(
            all.size_of(count.min(all.count() as i64).unsigned_abs() as usize),
            || {
                let places = sample(&mut random, all.count(), count).into_iter();
                reply_with_members(out, places.map(|at| get(all, at)), with_scores);
            },
        ),
        None => out.array(0),
    }
    Ok(())
}

pub fn spop(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let count = match args[2..] {
        [] => None,
        [count] => Some(args::count(count, MUST_BE_POSITIVE)?),
        _ => return Err(Error::Syntax),
    };
    let mut random = db.random();
    db.edit(args[1], "spop", |set: &mut Set| {
        let mut places = sample(&mut random, set.len(), count.unwrap_or(1) as i64);
        out.before_removal(|out| match count {
            Some(_) => {
                out.set(places.len());
                places.iter().for_each(|&at| out.data(set.get(at)));
            }
            None => out.data_or_null(places.first().map(|&at| set.get(at))),
        })?;
        places.sort_unstable();
        places.iter().rev().for_each(|&at| set.remove_at(at));
        Ok(!places.is_empty())
    })?;
    Ok(())
}
