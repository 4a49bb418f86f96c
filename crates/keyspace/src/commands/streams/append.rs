//! Adding entries, trimming, and the settings that govern the next entry.

use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::NO_SUCH_KEY;
use super::args::{id, not_negative, references};
use crate::commands::args::{Keyword, integer};
use crate::error::Result;
use crate::stream::{Stream, Threshold, Trim};
use crate::writer::{StreamEffects, Writer};
use crate::{Answer, Args, Error, StreamId};

/// How many of one millisecond's appends look for expired producers. More would find no more.
const SWEEPS_PER_MS: u64 = 32;

#[derive(Clone, Copy, Default)]
enum NewId {
    #[default]
    FromClock,
    /// The next of this millisecond.
    In(u64),
    Exactly(StreamId),
}

/// Those of `XADD`, of which `XTRIM` has a part.
#[derive(Default)]
struct Options<'a> {
    trim: Option<Trim>,
    must_exist: bool,
    /// A producer, and its name for the entry unless the fields stand for that.
    producer: Option<(&'a [u8], Option<&'a [u8]>)>,
    id: NewId,
    fields: Args<'a>,
}

impl<'a> Options<'a> {
    #[inline]
    fn parse(mut rest: Args<'a>, is_append: bool) -> Result<Self> {
        let mut options = Self::default();
        let (mut threshold, mut is_approximate, mut limit, mut policy) = (None, false, None, None);
        while let [word, after @ ..] = rest {
            if is_append && *word == b"*" {
                options.fields = after;
                break;
            }
            rest = match (Keyword::new(word).get(), after) {
                (keyword @ (b"MAXLEN" | b"MINID"), [_, ..]) => {
                    if threshold.is_some() {
                        return Err(Error::Refused(
                            "syntax error, MAXLEN and MINID options at the same time are not compatible",
                        ));
                    }
                    let has_sign = matches!(after, [b"~" | b"=", _, ..]);
                    is_approximate = has_sign && after[0] == b"~";
                    let value = after[usize::from(has_sign)];
                    threshold = Some(match keyword {
                        b"MINID" => Threshold::MinId(id(value)?),
                        _ => Threshold::MaxLen(not_negative(
                            integer(value)?,
                            "The MAXLEN argument must be >= 0.",
                        )?),
                    });
                    &after[1 + usize::from(has_sign)..]
                }
                (b"LIMIT", [value, after @ ..]) => {
                    let complaint = "The LIMIT argument must be >= 0.";
                    limit = Some(not_negative(integer(value)?, complaint)?);
                    after
                }
                (keyword, _) if policy.is_none() && references(keyword).is_some() => {
                    policy = references(keyword);
                    after
                }
                _ if !is_append => return Err(Error::Syntax),
                (b"NOMKSTREAM", _) => {
                    options.must_exist = true;
                    after
                }
                (b"IDMPAUTO", [producer, after @ ..]) => {
                    options.set_producer(producer, None)?;
                    after
                }
                (b"IDMP", [producer, name, after @ ..]) => {
                    options.set_producer(producer, Some(name))?;
                    after
                }
                _ => {
                    options.set_id(word)?;
                    options.fields = after;
                    break;
                }
            };
        }
        let complaint = match (threshold, limit) {
            (None, Some(1..)) => {
                "syntax error, LIMIT cannot be used without specifying a trimming strategy"
            }
            (None, _) if !is_append => {
                "syntax error, XTRIM must be called with a trimming strategy"
            }
            (_, Some(_)) if !is_approximate => {
                "syntax error, LIMIT cannot be used without the special ~ option"
            }
            _ => {
                options.trim = threshold.map(|threshold| Trim {
                    threshold,
                    is_approximate,
                    limit: match limit {
                        None if is_approximate => Trim::DEFAULT_LIMIT,
                        None | Some(0) => u64::MAX,
                        Some(limit) => limit,
                    },
                    references: policy.unwrap_or_default(),
                });
                return Ok(options);
            }
        };
        Err(Error::Refused(complaint))
    }

    fn set_producer(&mut self, producer: &'a [u8], name: Option<&'a [u8]>) -> Result {
        Err(Error::Refused(match (producer, name) {
            _ if self.producer.is_some() => "syntax error, IDMP/IDMPAUTO specified multiple times",
            ([], None) => "syntax error, IDMPAUTO requires a non-empty producer ID",
            ([], Some(_)) => "syntax error, IDMP requires a non-empty producer ID",
            (_, Some([])) => "syntax error, IDMP requires a non-empty idempotent ID",
            _ => {
                self.producer = Some((producer, name));
                return Ok(());
            }
        }))
    }

    fn set_id(&mut self, word: &[u8]) -> Result {
        self.id = match word.strip_suffix(b"-*") {
            Some(ms) if !ms.contains(&b'-') => NewId::In(id(ms)?.ms),
            _ => NewId::Exactly(id(word)?),
        };
        match self.producer {
            Some(_) => Err(Error::Refused(
                "syntax error, IDMP/IDMPAUTO can be used only with auto-generated IDs",
            )),
            None => Ok(()),
        }
    }
}

impl NewId {
    #[inline]
    fn after(self, last: StreamId, now: u64) -> Result<StreamId> {
        let next = last.next().ok_or(Error::Refused(
            "The stream has exhausted the last possible ID, unable to add more items",
        ))?;
        let id = match self {
            Self::FromClock => next.max(StreamId::new(now, 0)),
            Self::In(ms) if ms == next.ms => next,
            Self::In(ms) => StreamId::new(ms, 0),
            Self::Exactly(id) => id,
        };
        (id > last).then_some(id).ok_or(Error::Refused(
            "The ID specified in XADD is equal or smaller than the target stream top item",
        ))
    }
}

pub fn xadd(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let (key, call) = (args[1], db.call);
    let options = Options::parse(&args[2..], true)?;
    if options.fields.is_empty() || options.fields.len() % 2 == 1 {
        return Err(Error::Arity("xadd"));
    }
    if let NewId::Exactly(StreamId::MIN) = options.id {
        return Err(Error::Refused(
            "The ID specified in XADD must be greater than 0-0",
        ));
    }
    let size: usize = options.fields.iter().map(|word| word.len()).sum();
    if size > call.limits.value_bytes as usize {
        return Err(Error::EntryTooLarge(call.limits.value_bytes));
    }
    if let Some((producer, name)) = options.producer {
        call.limits
            .check_names(name.into_iter().chain([producer]))?;
    }
    if call.limits.disk_low {
        return Err(Error::DiskLow);
    }
    let add = |stream: &mut Stream, effects: &mut StreamEffects| {
        append(stream, effects, &options, call.now)
    };
    let mut added = db.edit_stream(key, add)?;
    if added.is_none() && !options.must_exist {
        db.create_stream(key);
        added = db.edit_stream(key, add)?;
    }
    match added {
        Some(id) => out.stream_id(id),
        None => out.null(),
    }
    Ok(())
}

#[inline]
fn append(
    stream: &mut Stream,
    effects: &mut StreamEffects,
    options: &Options,
    now: u64,
) -> Result<StreamId> {
    let digest;
    let producer = match options.producer {
        Some((producer, Some(name))) => Some((producer, name)),
        Some((producer, None)) => {
            digest = digest_of(options.fields);
            Some((producer, &digest[..]))
        }
        None => None,
    };
    if let (Some((producer, name)), Some(producers)) = (producer, &mut stream.producers)
        && let Some(id) = producers.find(producer, name, now)
    {
        producers.duplicates += 1;
        return Ok(id);
    }
    let id = options.id.after(stream.last_id, now)?;
    (stream.entries).push(id, options.fields, |bytes| effects.seal(bytes));
    let is_early_in_millisecond = id.ms != stream.last_id.ms || id.seq < SWEEPS_PER_MS;
    (stream.last_id, stream.entries_added) = (id, stream.entries_added + 1);
    if let Some((producer, name)) = producer {
        (stream.producers.get_or_insert_default()).record(producer, name, id, now);
    }
    // Each append that can add a producer sweeps, so that sweeping keeps up with them.
    if (is_early_in_millisecond || producer.is_some())
        && let Some(producers) = &mut stream.producers
    {
        producers.sweep(now);
    }
    effects.changed("xadd");
    effects.wake_readers();
    if let Some(trim) = options.trim {
        apply_trim(stream, effects, trim);
    }
    Ok(id)
}

/// The same for the same pairs in any order. It is stored, so it must never change.
fn digest_of(fields: Args) -> [u8; 16] {
    let pairs = fields.chunks_exact(2);
    let hashes = pairs.map(|pair| xxh3_128_with_seed(pair[1], xxh3_64(pair[0])));
    hashes.fold(0, u128::wrapping_add).to_le_bytes()
}

fn apply_trim(stream: &mut Stream, effects: &mut StreamEffects, trim: Trim) -> u64 {
    let removed = stream.trim(trim, effects.garbage());
    if removed > 0 {
        effects.changed("xtrim");
    }
    removed
}

pub fn xtrim(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let trim = Options::parse(&args[2..], false)?.trim;
    let removed = db.edit_stream(args[1], |stream, effects| {
        Ok(trim.map_or(0, |trim| apply_trim(stream, effects, trim)))
    })?;
    out.integer(removed.unwrap_or(0) as i64);
    Ok(())
}

pub fn xsetid(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let (last_id, mut added, mut max_deleted) = (id(args[2])?, None, StreamId::MIN);
    for option in args[3..].chunks(2) {
        match (Keyword::new(option[0]).get(), option) {
            (b"ENTRIESADDED", [_, value]) => {
                let complaint = "entries_added must be positive";
                added = Some(not_negative(integer(value)?, complaint)?);
            }
            (b"MAXDELETEDID", [_, value]) => max_deleted = id(value)?,
            _ => return Err(Error::Syntax),
        }
        if last_id < max_deleted {
            return Err(Error::Refused(
                "The ID specified in XSETID is smaller than the provided max_deleted_entry_id",
            ));
        }
    }
    let set = db.edit_stream(args[1], |stream, effects| {
        let complaint = if last_id < stream.max_deleted_id {
            "The ID specified in XSETID is smaller than current max_deleted_entry_id"
        } else if stream.entries.last().is_some_and(|top| last_id < top.id) {
            "The ID specified in XSETID is smaller than the target stream top item"
        } else if added.is_some_and(|added| added < stream.len()) {
            "The entries_added specified in XSETID is smaller than the target stream length"
        } else {
            stream.set_last_id(last_id);
            stream.entries_added = added.unwrap_or(stream.entries_added);
            if max_deleted != StreamId::MIN {
                stream.max_deleted_id = max_deleted;
            }
            effects.notify("xsetid");
            return Ok(());
        };
        Err(Error::Refused(complaint))
    })?;
    set.ok_or(NO_SUCH_KEY).map(|()| out.ok())
}

pub fn xcfgset(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    const SETTINGS: [(&str, i64, &str); 2] = [
        ("IDMP-DURATION", 86_400, "seconds"),
        ("IDMP-MAXSIZE", 10_000, "entries"),
    ];
    db.stream(args[1])?.ok_or(NO_SUCH_KEY)?;
    let mut values = [None; 2];
    for option in args[2..].chunks(2) {
        let is_named = |(name, ..): &(&str, _, _)| option[0].eq_ignore_ascii_case(name.as_bytes());
        let (Some(index), [_, value]) = (SETTINGS.iter().position(is_named), option) else {
            return Err(Error::Syntax);
        };
        let (name, most, unit) = SETTINGS[index];
        if values[index].is_some() {
            return Err(Error::Explained(format!("{name} specified multiple times")));
        }
        let value = integer(value)?;
        if !(1..=most).contains(&value) {
            let complaint = format!("{name} must be between 1 and {most} {unit}");
            return Err(Error::Explained(complaint));
        }
        values[index] = Some(value as u64);
    }
    if values == [None; 2] {
        return Err(Error::Refused("At least one parameter must be specified"));
    }
    db.edit_stream(args[1], |stream, _| {
        let producers = stream.producers.get_or_insert_default();
        let duration_s = values[0].unwrap_or(producers.duration_s);
        producers.configure(duration_s, values[1].unwrap_or(producers.max_records));
        Ok(())
    })?;
    out.ok();
    Ok(())
}

pub fn xidmprecord(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let (producer, name, id, now) = (args[2], args[3], id(args[4])?, db.call.now);
    if producer.is_empty() {
        return Err(Error::Refused("producer ID must be non-empty"));
    }
    if name.is_empty() {
        return Err(Error::Refused("idempotent ID must be non-empty"));
    }
    db.call.limits.check_names([producer, name].into_iter())?;
    let recorded = db.edit_stream(args[1], |stream, _| {
        (stream.entries.get(id)).ok_or(Error::Refused("No such message in stream"))?;
        let producers = stream.producers.get_or_insert_default();
        match producers.find(producer, name, now) {
            None => producers.record(producer, name, id, now),
            Some(known) if known == id => {}
            Some(_) => {
                let complaint = "IID already exists for this producer with a different stream ID";
                return Err(Error::Refused(complaint));
            }
        }
        Ok(())
    })?;
    recorded.ok_or(NO_SUCH_KEY).map(|()| out.ok())
}
