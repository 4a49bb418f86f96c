//! The blocking pops and moves. Here they never wait, which is how they run in a transaction or a
//! script; the node runs them again once there is something to take.

use std::time::Duration;

use belfry_resp::DoubleText;

use super::args::float;
use super::pops::{MultiPop, Queue, first_present, move_element, pop};
use crate::collection::End::{self, Back, Front};
use crate::commands::Args;
use crate::commands::args::Keyword;
use crate::error::Result;
use crate::writer::Writer;
use crate::{Answer, CollectionKind, Error, List, Reader, Reply, SortedSet};

/// Redis adds a timeout to the time, and refuses one that then overflows.
const LONGEST_MS: f64 = (i64::MAX - (1 << 41)) as f64;

/// The arguments of any of them.
pub struct BlockingPop<'a> {
    pub kind: CollectionKind,
    /// Those that it takes from.
    pub keys: Args<'a>,
    pub count: usize,
    pub timeout: Option<Duration>,
    end: End,
    form: Form,
}

enum Form {
    One,
    Many,
    MoveTo(End),
}

fn parse_timeout(seconds: &[u8]) -> Result<Option<Duration>> {
    let seconds = float(seconds).ok_or(Error::Refused("timeout is not a float or out of range"))?;
    match (seconds * 1000.0).ceil() {
        0.0 => Ok(None),
        ..0.0 => Err(Error::Refused("timeout is negative")),
        ms @ ..LONGEST_MS => Ok(Some(Duration::from_millis(ms as u64))),
        _ => Err(Error::Refused("timeout is out of range")),
    }
}

impl<'a> BlockingPop<'a> {
    /// Any other command is a syntax error.
    pub fn parse(args: Args<'a>) -> Result<Self> {
        use CollectionKind::{List as Lists, SortedSet as SortedSets};
        let [name, keys @ .., timeout] = args else {
            return Err(Error::Syntax);
        };
        let new = |kind, keys, end, form, count, timeout| {
            let timeout = parse_timeout(timeout)?;
            Ok(Self {
                kind,
                keys,
                count,
                timeout,
                end,
                form,
            })
        };
        let one = |kind, end| new(kind, keys, end, Form::One, 1, timeout);
        let many =
            |kind, MultiPop { keys, end, count }| new(kind, keys, end, Form::Many, count, args[1]);
        let moving = |from, to| new(Lists, &keys[..1], from, Form::MoveTo(to), 1, timeout);
        match (Keyword::new(name).get(), keys) {
            (b"BLPOP", [_, ..]) => one(Lists, Front),
            (b"BRPOP", [_, ..]) => one(Lists, Back),
            (b"BZPOPMIN", [_, ..]) => one(SortedSets, Front),
            (b"BZPOPMAX", [_, ..]) => one(SortedSets, Back),
            (b"BLMPOP", [_, ..]) => many(Lists, MultiPop::parse::<List>(&args[2..])?),
            (b"BZMPOP", [_, ..]) => many(SortedSets, MultiPop::parse::<SortedSet>(&args[2..])?),
            (b"BRPOPLPUSH", [_, _]) => moving(Back, Front),
            (b"BLMOVE", [_, _, from, to]) => moving(List::parse_end(from)?, List::parse_end(to)?),
            _ => Err(Error::Syntax),
        }
    }

    /// How many elements it could take from `key`.
    pub fn available(&self, db: &mut Reader, key: &[u8]) -> Result<usize> {
        Ok(match self.kind {
            CollectionKind::List => db.collection(key)?.map_or(0, List::len),
            _ => db.collection(key)?.map_or(0, SortedSet::len),
        })
    }

    /// The words of the command that restores the elements in its `answer`, if that is their last copy.
    pub fn undoing(&self, answer: &Answer) -> Option<Vec<Vec<u8>>> {
        let command = match (&self.form, self.kind, self.end) {
            (Form::MoveTo(_), ..) => return None,
            (_, CollectionKind::List, Front) => "LPUSH",
            (_, CollectionKind::List, Back) => "RPUSH",
            _ => "ZADD",
        };
        let mut words = answer.replies().filter_map(|reply| match reply {
            Reply::Data(data) => Some(data.to_vec()),
            Reply::Double(score) => Some(DoubleText::new(score).as_bytes().to_vec()),
            _ => None,
        });
        let mut undoing = vec![command.into(), words.next()?];
        // A member that has been added again keeps its new score.
        undoing.extend((command == "ZADD").then(|| "NX".into()));
        // Backwards, the first element is pushed last, and each score comes before its member.
        undoing.extend(Vec::from_iter(words).into_iter().rev());
        Some(undoing)
    }

    fn pop_from<Q: Queue>(
        &self,
        db: &mut Writer,
        out: &mut Answer,
        reply: impl FnOnce(&mut Answer, &[u8], &Q, usize),
    ) -> Result {
        let Self {
            keys, end, count, ..
        } = *self;
        if matches!(self.form, Form::Many) {
            return MultiPop { keys, end, count }.run::<Q>(db, out);
        }
        let Some(key) = first_present::<Q>(db, keys)? else {
            out.null_array();
            return Ok(());
        };
        pop(db, out, key, (end, 1), |out, queue, range| {
            reply(out, key, queue, range.start);
        })
    }
}

pub fn run(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let pop = BlockingPop::parse(args)?;
    match (&pop.form, pop.kind) {
        (&Form::MoveTo(to), _) => move_element(db, out, args, [pop.end, to]),
        (_, CollectionKind::List) => pop.pop_from(db, out, |out, key, list: &List, at| {
            out.array(2);
            out.bulk(key);
            out.data(list.get(at).bytes());
        }),
        _ => pop.pop_from(db, out, |out, key, set: &SortedSet, at| {
            let (score, member) = set.get(at);
            out.array(3);
            out.bulk(key);
            out.data(member);
            out.score(score);
        }),
    }
}
