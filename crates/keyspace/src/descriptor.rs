//! What is known of a command without running it. Dispatch, permissions, transactions and `COMMAND`
//! all read this one description.

use std::ops::Range;

use belfry_resp::parse_integer;
use foldhash::HashMap;

use crate::Error;

/// A command's name and arguments.
pub type Args<'a> = &'a [&'a [u8]];

/// The feature level of the first release.
pub const FIRST_LEVEL: u32 = 1;

pub mod flags {
    pub type Flags = u16;

    pub const READS: Flags = 1 << 0;
    pub const WRITES: Flags = 1 << 1;
    /// Refused when the keyspace is full.
    pub const GROWS: Flags = 1 << 2;
    /// A write whose reply or effect tells what its keys held.
    pub const REVEALS: Flags = 1 << 3;
    /// Its reply may differ from node to node.
    pub const UNPREDICTABLE: Flags = 1 << 4;
    pub const PUBSUB: Flags = 1 << 5;
    pub const ADMIN: Flags = 1 << 6;
    /// Allowed before authentication.
    pub const NO_AUTH: Flags = 1 << 7;
    /// Allowed in RESP2's subscriber mode.
    pub const WHILE_SUBSCRIBED: Flags = 1 << 8;
    /// Runs at once inside `MULTI`.
    pub const NEVER_QUEUED: Flags = 1 << 9;
    /// Answers with pushes, which `CLIENT REPLY` does not silence.
    pub const CONFIRMS: Flags = 1 << 10;
    /// It neither sees nor changes what later commands do, so they need not wait for it.
    pub const INDEPENDENT: Flags = 1 << 11;
    /// It may be asked to wait for something to read.
    pub const BLOCKS: Flags = 1 << 12;
}

/// Where some of a command's keys are among its words.
#[derive(Debug, Clone, Copy)]
pub struct KeySpec {
    pub start: KeyStart,
    pub extent: KeyExtent,
    /// From one key to the next.
    pub step: usize,
}

#[derive(Debug, Clone, Copy)]
pub enum KeyStart {
    At(usize),
    /// The function finds the place, past options whose values could pass for the keyword.
    AfterKeyword(&'static str, fn(Args) -> usize),
}

#[derive(Debug, Clone, Copy)]
pub enum KeyExtent {
    Exactly(usize),
    /// To the end, but for this many last words.
    AllBut(usize),
    /// The first half of the remaining words.
    Half,
    /// The first word says how many keys follow it.
    Counted,
}

impl KeySpec {
    pub const fn new(start: KeyStart, extent: KeyExtent, step: usize) -> Self {
        Self {
            start,
            extent,
            step,
        }
    }

    /// The words from the first key to the last.
    #[inline]
    fn span(&self, args: Args) -> Range<usize> {
        let first = match self.start {
            KeyStart::At(first) => first,
            KeyStart::AfterKeyword(_, find) => find(args),
        };
        let left = args.len().saturating_sub(first);
        let (first, words) = match self.extent {
            KeyExtent::Exactly(count) => (first, count * self.step),
            KeyExtent::AllBut(last) => (first, left.saturating_sub(last)),
            KeyExtent::Half => (first, left / 2),
            KeyExtent::Counted => {
                let count = args.get(first).and_then(|count| parse_integer(count));
                let count = (count.unwrap_or(0).max(0) as usize).min(left);
                (first + 1, count * self.step)
            }
        };
        first..args.len().min(first + words)
    }
}

/// A command. `H` is its handler, whose type depends on what the command works on.
#[derive(Debug, Clone, Copy)]
pub struct Descriptor<H> {
    /// In lower case; `group|name` for a subcommand.
    pub name: &'static str,
    /// The number of words with the name; if negative, the least number.
    pub arity: i32,
    pub flags: flags::Flags,
    pub key_specs: &'static [KeySpec],
    /// The feature level from which a cluster may run it.
    pub level: u32,
    /// What its options add to the above, if they can.
    pub options: Option<fn(Args) -> OptionNeeds>,
    pub handler: H,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct OptionNeeds {
    pub level: u32,
    pub reveals: bool,
}

impl<H> Descriptor<H> {
    pub const fn new(name: &'static str, arity: i32, flags: flags::Flags, handler: H) -> Self {
        Self {
            name,
            arity,
            flags,
            key_specs: &[],
            level: FIRST_LEVEL,
            options: None,
            handler,
        }
    }

    pub const fn with_keys(mut self, key_specs: &'static [KeySpec]) -> Self {
        self.key_specs = key_specs;
        self
    }

    pub const fn with_flags(mut self, flags: flags::Flags) -> Self {
        self.flags |= flags;
        self
    }

    pub const fn with_options(mut self, options: fn(Args) -> OptionNeeds) -> Self {
        self.options = Some(options);
        self
    }

    pub const fn since_level(mut self, level: u32) -> Self {
        self.level = level;
        self
    }

    /// The same command, as a row of another table.
    pub fn with_handler<T>(&self, handler: T) -> Descriptor<T> {
        Descriptor {
            name: self.name,
            arity: self.arity,
            flags: self.flags,
            key_specs: self.key_specs,
            level: self.level,
            options: self.options,
            handler,
        }
    }

    /// Whether it has any of `flags`.
    #[inline]
    pub fn has(&self, flags: flags::Flags) -> bool {
        self.flags & flags != 0
    }

    #[inline]
    pub fn check_arity(&self, words: usize) -> Result<(), Error> {
        let arity = self.arity.unsigned_abs() as usize;
        match words == arity || (self.arity < 0 && words > arity) {
            true => Ok(()),
            false => Err(Error::Arity(self.name)),
        }
    }

    #[inline]
    pub fn keys<'a>(&self, args: &[&'a [u8]]) -> impl Iterator<Item = &'a [u8]> {
        (self.key_specs.iter())
            .flat_map(move |spec| spec.span(args).step_by(spec.step).map(move |at| args[at]))
    }

    #[inline]
    pub fn writes(&self) -> bool {
        self.has(flags::WRITES)
    }

    /// Whether it picks from all the keys of a database.
    pub fn lists_keys(&self) -> bool {
        self.has(flags::UNPREDICTABLE) && self.key_specs.is_empty()
    }

    /// Whether its reply or its effect tells what its keys held.
    #[inline]
    pub fn reveals(&self, args: Args) -> bool {
        self.has(flags::READS | flags::REVEALS) || self.needs(args).reveals
    }

    /// The feature level that it takes with these arguments.
    #[inline]
    pub fn level_with(&self, args: Args) -> u32 {
        self.level.max(self.needs(args).level)
    }

    #[inline]
    fn needs(&self, args: Args) -> OptionNeeds {
        self.options
            .map(|options| options(args))
            .unwrap_or_default()
    }
}

/// Finds commands by name, in any case.
pub struct NameIndex<T>(HashMap<FoldedName, T>);

/// A name in lower case, and its length in the last byte.
#[derive(PartialEq, Eq, Hash)]
struct FoldedName(u128, u128);

impl FoldedName {
    /// `None` if the parts together are longer than any command's name.
    #[inline]
    fn new(parts: &[&[u8]]) -> Option<Self> {
        let mut halves = [[0; 16]; 2];
        let (length, letters) = halves.as_flattened_mut().split_last_mut()?;
        for part in parts {
            let room = &mut letters[usize::from(*length)..];
            room.get_mut(..part.len())?.copy_from_slice(part);
            *length += part.len() as u8;
        }
        let [first, second] = halves.map(|mut half| {
            half.make_ascii_lowercase();
            u128::from_ne_bytes(half)
        });
        Some(Self(first, second))
    }
}

impl<T: Copy> NameIndex<T> {
    pub fn new(rows: impl IntoIterator<Item = (&'static str, T)>) -> Self {
        let fold = |name: &str| FoldedName::new(&[name.as_bytes()]).expect("a name of 31 bytes");
        Self(
            rows.into_iter()
                .map(|(name, row)| (fold(name), row))
                .collect(),
        )
    }

    /// The row whose name is `parts`, joined.
    #[inline]
    pub fn get(&self, parts: &[&[u8]]) -> Option<T> {
        self.0.get(&FoldedName::new(parts)?).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::KeyExtent::{AllBut, Counted, Exactly};
    use super::KeyStart::At;
    use super::*;

    #[test]
    fn key_specs_describe_blocking_pops_stream_reads_and_scripts() {
        const BLPOP: &[KeySpec] = &[KeySpec::new(At(1), AllBut(1), 1)];
        const XREAD: &[KeySpec] = crate::commands::AFTER_STREAMS;
        const EVAL: &[KeySpec] = &[KeySpec::new(At(2), Counted, 1)];
        const UNION: &[KeySpec] = &[KeySpec::new(At(1), Exactly(1), 1), EVAL[0]];
        for (specs, line, expected) in [
            (BLPOP, "BLPOP a b 0", "a b"),
            (BLPOP, "BLPOP", ""),
            (XREAD, "XREAD COUNT 5 STREAMS a streams 0 0", "a streams"),
            (XREAD, "XREAD COUNT 5", ""),
            (
                XREAD,
                "XREADGROUP NOACK NOACK GROUP streams streams STREAMS a >",
                "a",
            ),
            (EVAL, "EVAL script 2 a b argument", "a b"),
            (EVAL, "EVAL script 9223372036854775807 a", "a"),
            (EVAL, "EVAL script -1 a", ""),
            (UNION, "ZUNIONSTORE to 2 a b WEIGHTS 1 2", "to a b"),
        ] {
            let args: Vec<_> = line.split(' ').map(str::as_bytes).collect();
            let command = Descriptor::new("", -1, 0, ()).with_keys(specs);
            let keys: Vec<_> = command.keys(&args).collect();
            assert_eq!(keys.join(&b' '), expected.as_bytes(), "{line}");
        }
    }

    #[test]
    fn long_names_are_told_apart() {
        let index = NameIndex::new([("zremrangebyscore", 1), ("zrevrangebyscore", 2), ("get", 3)]);
        let get = |name: &str| index.get(&[name.as_bytes()]);
        assert_eq!(get("ZREMRANGEBYSCORE"), Some(1));
        assert_eq!(get("zRevRangeByScore"), Some(2));
        for unknown in ["zremrangebyscorf", "get\0", "", &"x".repeat(259)] {
            assert_eq!(get(unknown), None);
        }
    }
}
