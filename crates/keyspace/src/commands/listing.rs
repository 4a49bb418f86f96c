//! Commands that list, scan or sample keys and fields.

use std::collections::BTreeSet;

use belfry_glob::Glob;
use fastrand::Rng;

use super::Args;
use super::args::{Keyword, integer};
use super::hashes::Parts;
use crate::error::Result;
use crate::{Answer, Entry, Error, Reader, Table};

/// Bounds on the work that one number in a command can ask for.
const MAX_SCAN_COUNT: usize = 100_000;
const MAX_REPEATED_SAMPLES: i64 = 1_000_000;

/// A lone star lists everything, although as a glob it does not match the empty name.
fn filter(pattern: &[u8]) -> Result<Option<Glob>> {
    Ok((pattern != b"*").then(|| Glob::new(pattern)).transpose()?)
}

fn passes(filter: Option<&Glob>, name: &[u8]) -> bool {
    filter.is_none_or(|glob| glob.matches(name))
}

fn reply_with_keys(out: &mut Answer, entries: &[Entry]) {
    out.array(entries.len());
    entries.iter().for_each(|entry| out.data(entry.key));
}

pub fn keys(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    let filter = filter(args[1])?;
    let wanted = |entry: &Entry| passes(filter.as_ref(), entry.key) && db.may_list(entry);
    reply_with_keys(out, &Vec::from_iter(db.entries.iter().filter(wanted)));
    Ok(())
}

pub fn randomkey(db: &mut Reader, out: &mut Answer, _: Args) -> Result {
    let count = db.entries.len();
    let start = db.random(out.returned()).usize(..count.max(1));
    let mut entries = (start..count).chain(0..start).map(|at| db.entries.nth(at));
    let found = entries.find(|entry| db.may_list(entry));
    out.data_or_null(found.map(|entry| entry.key));
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scanned {
    Keys,
    Fields,
    Members,
}

pub struct Scan<'a> {
    cursor: u64,
    pub count: usize,
    filter: Option<Glob>,
    type_name: Option<&'a [u8]>,
    parts: Parts,
}

impl<'a> Scan<'a> {
    pub fn new(cursor: &[u8]) -> Result<Self> {
        let cursor = str::from_utf8(cursor).ok().and_then(|t| t.parse().ok());
        Ok(Self {
            cursor: cursor.ok_or(Error::Refused("invalid cursor"))?,
            count: 10,
            filter: None,
            type_name: None,
            parts: Parts::Both,
        })
    }

    pub fn read_options(&mut self, mut words: Args<'a>, of: Scanned) -> Result {
        while let Some(word) = words.split_off_first() {
            let mut value = || words.split_off_first().copied().ok_or(Error::Syntax);
            match Keyword::new(word).get() {
                b"MATCH" => self.filter = filter(value()?)?,
                b"COUNT" => match integer(value()?)? {
                    ..1 => return Err(Error::Syntax),
                    count => self.count = MAX_SCAN_COUNT.min(count as usize),
                },
                b"TYPE" if of == Scanned::Keys => self.type_name = Some(value()?),
                b"NOVALUES" if of == Scanned::Fields => self.parts = Parts::Names,
                b"NOVALUES" => {
                    return Err(Error::Refused("NOVALUES option can only be used in HSCAN"));
                }
                _ => return Err(Error::Syntax),
            }
        }
        Ok(())
    }

    fn advance_in<'t>(&self, table: Option<&'t Table>, out: &mut Answer) -> Vec<Entry<'t>> {
        let page = |cursor, count| table.map(|table| table.page(cursor, count));
        self.advance(page, |entry| entry.key, out)
    }

    /// Starts the reply with the next cursor, and returns the items of the page whose names match.
    pub fn advance<T>(
        &self,
        page: impl FnOnce(u64, usize) -> Option<(Vec<T>, u64)>,
        name: impl Fn(&T) -> &[u8],
        out: &mut Answer,
    ) -> Vec<T> {
        let (mut found, cursor) = page(self.cursor, self.count).unwrap_or_default();
        found.retain(|item| passes(self.filter.as_ref(), name(item)));
        out.array(2);
        out.bulk(itoa::Buffer::new().format(cursor));
        found
    }
}

pub fn scan(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    let mut scan = Scan::new(args[1])?;
    scan.read_options(&args[2..], Scanned::Keys)?;
    let mut entries = scan.advance_in(Some(db.entries), out);
    entries.retain(|entry| {
        let type_name = entry.value.type_name().as_bytes();
        db.may_list(entry) && (scan.type_name).is_none_or(|t| t.eq_ignore_ascii_case(type_name))
    });
    reply_with_keys(out, &entries);
    Ok(())
}

pub fn hscan(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    let mut scan = Scan::new(args[2])?;
    let hash = db.hash(args[1])?;
    if hash.is_some() {
        scan.read_options(&args[3..], Scanned::Fields)?;
    }
    let fields = scan.advance_in(hash.as_ref().map(|hash| hash.fields()), out);
    out.array(fields.len() * scan.parts.per_field());
    (fields.into_iter()).for_each(|field| scan.parts.reply(out, field.into()));
    Ok(())
}

pub fn hrandfield(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    let mut random = db.random(out.returned());
    let Some(count) = args.get(2) else {
        let hash = db.hash(args[1])?;
        let fields = hash.as_ref().map(|hash| hash.fields());
        out.data_or_null(fields.map(|all| all.nth(random.usize(..all.len())).key));
        return Ok(());
    };
    let count = integer(count)?;
    let parts = match args[3..] {
        [] => Parts::Names,
        [word] if word.eq_ignore_ascii_case(b"WITHVALUES") => Parts::Both,
        _ => return Err(Error::Syntax),
    };
    check_sample_count(count)?;
    let Some(hash) = db.hash(args[1])? else {
        out.array(0);
        return Ok(());
    };
    let places = sample(&mut random, hash.fields().len(), count);
    match parts {
        Parts::Both => out.pairs(places.len()),
        _ => out.array(places.len()),
    }
    for place in places {
        parts.reply(out, hash.fields().nth(place).into());
    }
    Ok(())
}

pub fn check_sample_count(count: i64) -> Result {
    match count < -MAX_REPEATED_SAMPLES {
        true => Err(Error::OutOfRange(-MAX_REPEATED_SAMPLES, i64::MAX)),
        false => Ok(()),
    }
}

/// Random places below `length`: distinct ones, or with repeats if `count` is negative.
pub fn sample(random: &mut Rng, length: usize, count: i64) -> Vec<usize> {
    let Ok(count) = usize::try_from(count) else {
        return (count..0).map(|_| random.usize(..length)).collect();
    };
    if count >= length {
        return (0..length).collect();
    }
    // Floyd's algorithm.
    let mut chosen = BTreeSet::new();
    for highest in length - count..length {
        if !chosen.insert(random.usize(..=highest)) {
            chosen.insert(highest);
        }
    }
    let mut places = Vec::from_iter(chosen);
    random.shuffle(&mut places);
    places
}
