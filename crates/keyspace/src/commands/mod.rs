//! The keyspace's rows of the command table.

mod args;
mod field_ttl;
mod hashes;
mod keys;
mod listing;
mod set;
mod strings;
mod ttl;

use std::sync::LazyLock;

use args::Unit::{Millis, Seconds, UnixMillis, UnixSeconds};
pub use args::parse_database;
use args::{Keyword, integer};
use belfry_resp::parse_integer;
use hashes::Parts;

use crate::error::Result;
use crate::writer::Writer;
use crate::{Answer, Error, Limits, Reader};

/// A command's name and arguments.
pub(crate) type Args<'a> = &'a [&'a [u8]];

type Read = fn(&mut Reader, &mut Answer, Args) -> Result;
type Write = fn(&mut Writer, &mut Answer, Args) -> Result;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Handler {
    Read(Read),
    Write(Write),
    /// A write that is refused when the keyspace is full.
    Grow(Write),
}

/// Where a command's keys are among its arguments.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyPositions {
    /// It names none, and concerns a whole database.
    None,
    First,
    FirstTwo,
    All,
    /// Keys and values in turn.
    Pairs,
    /// A count, and that many keys and values in turn.
    CountedPairs,
}

impl KeyPositions {
    /// The first key, the last, and the step between them, as `COMMAND` reports them.
    pub fn range(self) -> [i64; 3] {
        match self {
            Self::None | Self::CountedPairs => [0, 0, 0],
            Self::First => [1, 1, 1],
            Self::FirstTwo => [1, 2, 1],
            Self::All => [1, -1, 1],
            Self::Pairs => [1, -1, 2],
        }
    }
}

#[derive(Debug)]
pub struct Command {
    /// In lower case.
    pub name: &'static str,
    /// The number of words with the name; if negative, the least number.
    pub arity: i32,
    pub positions: KeyPositions,
    also_reads: bool,
    /// Its reply may differ from node to node.
    pub unpredictable: bool,
    pub(crate) handler: Handler,
}

impl Command {
    /// Finds a command by its name in any case.
    pub fn named(name: &[u8]) -> Option<&'static Self> {
        fn packed(name: &[u8]) -> Option<u128> {
            let mut letters = [name.len() as u8; 16];
            letters[1..].get_mut(..name.len())?.copy_from_slice(name);
            letters.make_ascii_lowercase();
            Some(u128::from_ne_bytes(letters))
        }
        static BY_NAME: LazyLock<foldhash::HashMap<Option<u128>, &Command>> =
            LazyLock::new(|| (COMMANDS.iter().map(|c| (packed(c.name.as_bytes()), c))).collect());
        BY_NAME.get(&packed(name)).copied()
    }

    pub fn writes(&self) -> bool {
        !matches!(self.handler, Handler::Read(_))
    }

    /// Whether it is refused when the keyspace is full.
    pub fn grows(&self) -> bool {
        matches!(self.handler, Handler::Grow(_))
    }

    /// Whether it picks from all the keys of a database.
    pub fn lists_keys(&self) -> bool {
        self.unpredictable && self.positions == KeyPositions::None
    }

    /// Whether its reply or its effect tells what its keys held.
    pub fn reveals(&self, args: Args) -> bool {
        let peeks = |word: &&[u8]| matches!(Keyword::new(word).get(), b"GET" | b"IFEQ" | b"IFNE");
        !self.writes() || self.also_reads || self.name == "set" && args.iter().skip(3).any(peeks)
    }

    pub(crate) fn check(&self, args: Args, limits: Limits) -> Result {
        let arity = self.arity.unsigned_abs() as usize;
        if args.len() < arity || self.arity > 0 && args.len() > arity {
            return Err(Error::Arity(self.name));
        }
        limits.check_names(self.keys(args))
    }

    pub fn keys<'a>(&self, args: &[&'a [u8]]) -> impl Iterator<Item = &'a [u8]> {
        let (first, step, count) = match self.positions {
            KeyPositions::None => (1, 1, 0),
            KeyPositions::First => (1, 1, 1),
            KeyPositions::FirstTwo => (1, 1, 2),
            KeyPositions::All => (1, 1, usize::MAX),
            KeyPositions::Pairs => (1, 2, usize::MAX),
            KeyPositions::CountedPairs => {
                let count = args.get(1).and_then(|count| parse_integer(count));
                (2, 2, count.unwrap_or(0).max(0) as usize)
            }
        };
        args.iter().copied().skip(first).step_by(step).take(count)
    }

    const fn new(name: &'static str, arity: i32, handler: Handler) -> Self {
        Self {
            name,
            arity,
            positions: KeyPositions::First,
            also_reads: false,
            unpredictable: false,
            handler,
        }
    }

    const fn at(self, positions: KeyPositions) -> Self {
        Self { positions, ..self }
    }

    const fn reading(mut self) -> Self {
        self.also_reads = true;
        self
    }

    const fn varying(mut self) -> Self {
        self.unpredictable = true;
        self
    }
}

const fn read(name: &'static str, arity: i32, handler: Read) -> Command {
    Command::new(name, arity, Handler::Read(handler))
}

const fn write(name: &'static str, arity: i32, handler: Write) -> Command {
    Command::new(name, arity, Handler::Write(handler))
}

const fn grow(name: &'static str, arity: i32, handler: Write) -> Command {
    Command::new(name, arity, Handler::Grow(handler))
}

#[rustfmt::skip]
pub static COMMANDS: &[Command] = {
    use KeyPositions::{All, CountedPairs, FirstTwo, None, Pairs};
    &[
        read("get", 2, strings::get),
        read("mget", -2, strings::mget).at(All),
        read("strlen", 2, strings::strlen),
        read("getrange", 4, strings::getrange),
        read("substr", 4, strings::getrange),
        grow("append", 3, strings::append),
        grow("setrange", 4, strings::setrange),
        grow("incr", 2, |db, out, args| strings::incrby(db, out, args[1], 1)).reading(),
        grow("decr", 2, |db, out, args| strings::incrby(db, out, args[1], -1)).reading(),
        grow("incrby", 3, |db, out, args| strings::incrby(db, out, args[1], integer(args[2])?)).reading(),
        grow("decrby", 3, strings::decrby).reading(),
        grow("incrbyfloat", 3, strings::incrbyfloat).reading(),

        grow("set", -3, set::set),
        grow("setnx", 3, set::msetnx),
        grow("setex", 4, |db, out, args| set::setex(db, out, args, Seconds)),
        grow("psetex", 4, |db, out, args| set::setex(db, out, args, Millis)),
        grow("getset", 3, set::getset).reading(),
        grow("mset", -3, set::mset).at(Pairs),
        grow("msetnx", -3, set::msetnx).at(Pairs),
        grow("msetex", -4, set::msetex).at(CountedPairs),
        write("getex", -2, set::getex).reading(),
        write("getdel", 2, set::getdel).reading(),
        write("delex", -2, set::delex).reading(),

        read("exists", -2, keys::exists).at(All),
        read("touch", -2, keys::exists).at(All),
        read("type", 2, keys::type_of),
        read("dbsize", 1, keys::dbsize).at(None),
        write("del", -2, keys::del).at(All),
        write("unlink", -2, keys::del).at(All),
        write("rename", 3, keys::rename).at(FirstTwo).reading(),
        write("renamenx", 3, keys::renamenx).at(FirstTwo).reading(),
        grow("copy", -3, keys::copy).at(FirstTwo).reading(),
        write("move", 3, keys::move_key).reading(),
        write("flushdb", -1, keys::flushdb).at(None),
        write("flushall", -1, keys::flushall).at(None),
        write("swapdb", 3, keys::swapdb).at(None),

        read("keys", 2, listing::keys).at(None).varying(),
        read("scan", -2, listing::scan).at(None).varying(),
        read("randomkey", 1, listing::randomkey).at(None).varying(),
        read("hscan", -3, listing::hscan).varying(),
        read("hrandfield", -2, listing::hrandfield).varying(),

        read("ttl", 2, |db, out, args| ttl::ttl(db, out, args, Seconds)),
        read("pttl", 2, |db, out, args| ttl::ttl(db, out, args, Millis)),
        read("expiretime", 2, |db, out, args| ttl::ttl(db, out, args, UnixSeconds)),
        read("pexpiretime", 2, |db, out, args| ttl::ttl(db, out, args, UnixMillis)),
        write("expire", -3, |db, out, args| ttl::expire(db, out, args, Seconds)),
        write("pexpire", -3, |db, out, args| ttl::expire(db, out, args, Millis)),
        write("expireat", -3, |db, out, args| ttl::expire(db, out, args, UnixSeconds)),
        write("pexpireat", -3, |db, out, args| ttl::expire(db, out, args, UnixMillis)),
        write("persist", 2, ttl::persist),

        read("hget", 3, hashes::hget),
        read("hmget", -3, hashes::hmget),
        read("hexists", 3, hashes::hexists),
        read("hstrlen", 3, hashes::hstrlen),
        read("hlen", 2, hashes::hlen),
        read("hkeys", 2, |db, out, args| hashes::hgetall(db, out, args, Parts::Names)),
        read("hvals", 2, |db, out, args| hashes::hgetall(db, out, args, Parts::Values)),
        read("hgetall", 2, |db, out, args| hashes::hgetall(db, out, args, Parts::Both)),
        grow("hset", -4, hashes::hset),
        grow("hmset", -4, hashes::hmset),
        grow("hsetnx", 4, hashes::hsetnx),
        grow("hincrby", 4, hashes::hincrby).reading(),
        grow("hincrbyfloat", 4, hashes::hincrbyfloat).reading(),
        write("hdel", -3, hashes::hdel),

        read("httl", -5, |db, out, args| field_ttl::httl(db, out, args, Seconds)),
        read("hpttl", -5, |db, out, args| field_ttl::httl(db, out, args, Millis)),
        read("hexpiretime", -5, |db, out, args| field_ttl::httl(db, out, args, UnixSeconds)),
        read("hpexpiretime", -5, |db, out, args| field_ttl::httl(db, out, args, UnixMillis)),
        write("hexpire", -6, |db, out, args| field_ttl::hexpire(db, out, args, Seconds)),
        write("hpexpire", -6, |db, out, args| field_ttl::hexpire(db, out, args, Millis)),
        write("hexpireat", -6, |db, out, args| field_ttl::hexpire(db, out, args, UnixSeconds)),
        write("hpexpireat", -6, |db, out, args| field_ttl::hexpire(db, out, args, UnixMillis)),
        write("hpersist", -5, field_ttl::hpersist),
        write("hgetex", -5, field_ttl::hgetex).reading(),
        write("hgetdel", -5, field_ttl::hgetdel).reading(),
        grow("hsetex", -6, field_ttl::hsetex),
    ]
};
