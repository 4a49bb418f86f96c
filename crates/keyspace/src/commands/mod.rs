//! The keyspace's rows of the command table.

mod args;
mod bitfield;
mod collections;
mod field_ttl;
mod hashes;
mod keys;
mod listing;
mod set;
mod streams;
mod strings;
mod ttl;
mod work;

use std::sync::LazyLock;

use args::Unit::{Millis, Seconds, UnixMillis, UnixSeconds};
use args::integer;
pub use args::parse_database;
pub use collections::COLLECTION_LEVEL;
use collections::algebra::Operation::{Difference, Intersection, Union};
pub use collections::blocking::BlockingPop;
use collections::ranges::By;
use collections::{algebra, blocking, length, lists, pops, ranges, sampling, sets, sorted_sets};
use hashes::Parts;
pub use streams::STREAM_LEVEL;
pub use streams::read::{StreamRead, parse_timeout_ms};
use streams::{append, claim, delete, groups, info, pending, read as reads};

use crate::collection::End::{Back, Front};
pub(crate) use crate::descriptor::Args;
use crate::error::Result;
use crate::flags::{BLOCKS, GROWS, READS, REVEALS, UNPREDICTABLE, WRITES};
use crate::writer::Writer;
use crate::{
    Answer, Descriptor, KeyExtent, KeySpec, KeyStart, Limits, List, NameIndex, Reader, Set,
    SortedSet,
};

type Read = fn(&mut Reader, &mut Answer, Args) -> Result;
type Write = fn(&mut Writer, &mut Answer, Args) -> Result;

/// A key command.
pub type Command = Descriptor<KeyHandler>;

#[derive(Debug, Clone, Copy)]
pub struct KeyHandler(pub(crate) Handler);

#[derive(Debug, Clone, Copy)]
pub(crate) enum Handler {
    Read(Read),
    Write(Write),
}

static BY_NAME: LazyLock<NameIndex<&Command>> =
    LazyLock::new(|| NameIndex::new(COMMANDS.iter().map(|row| (row.name, row))));

impl Command {
    /// Finds a command by its name in any case.
    #[inline]
    pub fn named(name: &[u8]) -> Option<&'static Self> {
        BY_NAME.get(&[name])
    }

    /// The command or subcommand that `args` start with.
    #[inline]
    pub fn of(args: Args) -> Option<&'static Self> {
        let name = args.first()?;
        Self::named(name).or_else(|| BY_NAME.get(&[name, b"|", args.get(1)?]))
    }

    pub(crate) fn check(&self, args: Args, limits: Limits) -> Result {
        self.check_arity(args.len())?;
        limits.check_names(self.keys(args))
    }
}

/// It names no key, and concerns a whole database.
const NONE: &[KeySpec] = &[];
const FIRST: &[KeySpec] = &[from_first(KeyExtent::Exactly(1), 1)];
const FIRST_TWO: &[KeySpec] = &[from_first(KeyExtent::Exactly(2), 1)];
const ALL: &[KeySpec] = &[from_first(KeyExtent::AllBut(0), 1)];
const PAIRS: &[KeySpec] = &[from_first(KeyExtent::AllBut(0), 2)];
const ALL_BUT_LAST: &[KeySpec] = &[from_first(KeyExtent::AllBut(1), 1)];
const COUNTED: &[KeySpec] = &[from_first(KeyExtent::Counted, 1)];
const SECOND_COUNTED: &[KeySpec] = &[KeySpec::new(KeyStart::At(2), KeyExtent::Counted, 1)];
const FIRST_AND_COUNTED: &[KeySpec] = &[FIRST[0], SECOND_COUNTED[0]];
const COUNTED_PAIRS: &[KeySpec] = &[from_first(KeyExtent::Counted, 2)];
const AFTER_SUBCOMMAND: &[KeySpec] = &[KeySpec::new(KeyStart::At(2), KeyExtent::Exactly(1), 1)];
pub(crate) const AFTER_STREAMS: &[KeySpec] = &[KeySpec::new(
    KeyStart::AfterKeyword("STREAMS", reads::first_key),
    KeyExtent::Half,
    1,
)];

const fn from_first(extent: KeyExtent, step: usize) -> KeySpec {
    KeySpec::new(KeyStart::At(1), extent, step)
}

const fn read(name: &'static str, arity: i32, handler: Read) -> Command {
    Command::new(name, arity, READS, KeyHandler(Handler::Read(handler))).with_keys(FIRST)
}

const fn write(name: &'static str, arity: i32, handler: Write) -> Command {
    Command::new(name, arity, WRITES, KeyHandler(Handler::Write(handler))).with_keys(FIRST)
}

const fn grow(name: &'static str, arity: i32, handler: Write) -> Command {
    write(name, arity, handler).with_flags(GROWS)
}

const fn stream(command: Command) -> Command {
    command.since_level(STREAM_LEVEL)
}

const fn collection(command: Command) -> Command {
    command.since_level(COLLECTION_LEVEL)
}

const fn blocking_pop(name: &'static str, arity: i32, keys: &'static [KeySpec]) -> Command {
    let command = collection(write(name, arity, blocking::run));
    command.with_keys(keys).with_flags(BLOCKS | REVEALS)
}

#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    read("get", 2, strings::get),
    read("mget", -2, strings::mget).with_keys(ALL),
    read("strlen", 2, strings::strlen),
    read("digest", 2, strings::digest).since_level(set::DIGEST_LEVEL),
    read("getrange", 4, strings::getrange),
    read("substr", 4, strings::getrange),
    grow("append", 3, strings::append),
    grow("setrange", 4, strings::setrange),
    grow("bitfield", -2, bitfield::bitfield).with_flags(REVEALS).since_level(bitfield::BITFIELD_LEVEL),
    read("bitfield_ro", -2, bitfield::bitfield_ro).since_level(bitfield::BITFIELD_LEVEL),
    grow("incr", 2, |db, out, args| strings::incrby(db, out, args[1], 1)).with_flags(REVEALS),
    grow("decr", 2, |db, out, args| strings::incrby(db, out, args[1], -1)).with_flags(REVEALS),
    grow("incrby", 3, |db, out, args| strings::incrby(db, out, args[1], integer(args[2])?)).with_flags(REVEALS),
    grow("decrby", 3, strings::decrby).with_flags(REVEALS),
    grow("incrbyfloat", 3, strings::incrbyfloat).with_flags(REVEALS),

    grow("set", -3, set::set).with_options(set::set_needs),
    grow("setnx", 3, set::msetnx),
    grow("setex", 4, |db, out, args| set::setex(db, out, args, Seconds)),
    grow("psetex", 4, |db, out, args| set::setex(db, out, args, Millis)),
    grow("getset", 3, set::getset).with_flags(REVEALS),
    grow("mset", -3, set::mset).with_keys(PAIRS),
    grow("msetnx", -3, set::msetnx).with_keys(PAIRS),
    grow("msetex", -4, set::msetex).with_keys(COUNTED_PAIRS),
    write("getex", -2, set::getex).with_flags(REVEALS),
    write("getdel", 2, set::getdel).with_flags(REVEALS),
    write("delex", -2, set::delex).with_options(set::delex_needs),

    read("exists", -2, keys::exists).with_keys(ALL),
    read("touch", -2, keys::exists).with_keys(ALL),
    read("type", 2, keys::type_of),
    read("dbsize", 1, keys::dbsize).with_keys(NONE),
    read("memory|usage", -3, keys::memory_usage).with_keys(AFTER_SUBCOMMAND).since_level(COLLECTION_LEVEL),
    write("del", -2, keys::del).with_keys(ALL),
    write("unlink", -2, keys::del).with_keys(ALL),
    write("rename", 3, keys::rename).with_keys(FIRST_TWO).with_flags(REVEALS),
    write("renamenx", 3, keys::renamenx).with_keys(FIRST_TWO).with_flags(REVEALS),
    grow("copy", -3, keys::copy).with_keys(FIRST_TWO).with_flags(REVEALS),
    write("move", 3, keys::move_key).with_flags(REVEALS),
    write("flushdb", -1, keys::flushdb).with_keys(NONE),
    write("flushall", -1, keys::flushall).with_keys(NONE),
    write("swapdb", 3, keys::swapdb).with_keys(NONE),

    read("keys", 2, listing::keys).with_keys(NONE).with_flags(UNPREDICTABLE),
    read("scan", -2, listing::scan).with_keys(NONE).with_flags(UNPREDICTABLE),
    read("randomkey", 1, listing::randomkey).with_keys(NONE).with_flags(UNPREDICTABLE),
    read("hscan", -3, listing::hscan).with_flags(UNPREDICTABLE),
    read("hrandfield", -2, listing::hrandfield).with_flags(UNPREDICTABLE),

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
    grow("hincrby", 4, hashes::hincrby).with_flags(REVEALS),
    grow("hincrbyfloat", 4, hashes::hincrbyfloat).with_flags(REVEALS),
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
    write("hgetex", -5, field_ttl::hgetex).with_flags(REVEALS),
    write("hgetdel", -5, field_ttl::hgetdel).with_flags(REVEALS),
    grow("hsetex", -6, field_ttl::hsetex),

    collection(read("llen", 2, length::<List>)),
    collection(read("lindex", 3, lists::lindex)),
    collection(read("lrange", 4, lists::lrange)),
    collection(read("lpos", -3, lists::lpos)),
    collection(grow("lpush", -3, |db, out, args| lists::push(db, out, args, Front, true))),
    collection(grow("rpush", -3, |db, out, args| lists::push(db, out, args, Back, true))),
    collection(grow("lpushx", -3, |db, out, args| lists::push(db, out, args, Front, false))),
    collection(grow("rpushx", -3, |db, out, args| lists::push(db, out, args, Back, false))),
    collection(grow("linsert", 5, lists::linsert)),
    collection(grow("lset", 4, lists::lset)),
    collection(write("lrem", 4, lists::lrem)),
    collection(write("ltrim", 4, lists::ltrim)),
    collection(write("lpop", -2, |db, out, args| pops::list_pop(db, out, args, Front))).with_flags(REVEALS),
    collection(write("rpop", -2, |db, out, args| pops::list_pop(db, out, args, Back))).with_flags(REVEALS),
    collection(write("lmpop", -4, pops::multi_pop::<List>)).with_keys(COUNTED).with_flags(REVEALS),
    collection(write("lmove", 5, pops::lmove)).with_keys(FIRST_TWO).with_flags(REVEALS),
    collection(write("rpoplpush", 3, |db, out, args| pops::move_element(db, out, args, [Back, Front]))).with_keys(FIRST_TWO).with_flags(REVEALS),

    collection(read("scard", 2, length::<Set>)),
    collection(read("sismember", 3, sets::sismember)),
    collection(read("smismember", -3, sets::smismember)),
    collection(read("smembers", 2, sets::smembers)),
    collection(read("sscan", -3, sampling::sscan)).with_flags(UNPREDICTABLE),
    collection(read("srandmember", -2, sampling::srandmember)).with_flags(UNPREDICTABLE),
    collection(grow("sadd", -3, sets::sadd)),
    collection(write("srem", -3, sets::srem)),
    collection(write("spop", -2, sampling::spop)).with_flags(REVEALS),
    collection(write("smove", 4, sets::smove)).with_keys(FIRST_TWO).with_flags(REVEALS),
    collection(read("sunion", -2, |db, out, args| algebra::of_sets(db, out, args, Union))).with_keys(ALL),
    collection(read("sinter", -2, |db, out, args| algebra::of_sets(db, out, args, Intersection))).with_keys(ALL),
    collection(read("sdiff", -2, |db, out, args| algebra::of_sets(db, out, args, Difference))).with_keys(ALL),
    collection(read("sintercard", -3, algebra::sintercard)).with_keys(COUNTED),
    collection(grow("sunionstore", -3, |db, out, args| algebra::store_set(db, out, args, Union))).with_keys(ALL).with_flags(REVEALS),
    collection(grow("sinterstore", -3, |db, out, args| algebra::store_set(db, out, args, Intersection))).with_keys(ALL).with_flags(REVEALS),
    collection(grow("sdiffstore", -3, |db, out, args| algebra::store_set(db, out, args, Difference))).with_keys(ALL).with_flags(REVEALS),

    collection(read("zcard", 2, length::<SortedSet>)),
    collection(read("zscore", 3, sorted_sets::zscore)),
    collection(read("zmscore", -3, sorted_sets::zmscore)),
    collection(read("zrank", -3, |db, out, args| sorted_sets::zrank(db, out, args, Front))),
    collection(read("zrevrank", -3, |db, out, args| sorted_sets::zrank(db, out, args, Back))),
    collection(read("zscan", -3, sampling::zscan)).with_flags(UNPREDICTABLE),
    collection(read("zrandmember", -2, sampling::zrandmember)).with_flags(UNPREDICTABLE),
    collection(grow("zadd", -4, sorted_sets::zadd)).with_options(sorted_sets::zadd_needs),
    collection(grow("zincrby", 4, sorted_sets::zincrby)).with_flags(REVEALS),
    collection(write("zrem", -3, sorted_sets::zrem)),
    collection(write("zpopmin", -2, |db, out, args| pops::sorted_pop(db, out, args, Front))).with_flags(REVEALS),
    collection(write("zpopmax", -2, |db, out, args| pops::sorted_pop(db, out, args, Back))).with_flags(REVEALS),
    collection(write("zmpop", -4, pops::multi_pop::<SortedSet>)).with_keys(COUNTED).with_flags(REVEALS),
    collection(read("zcount", 4, |db, out, args| ranges::count(db, out, args, By::Score))),
    collection(read("zlexcount", 4, |db, out, args| ranges::count(db, out, args, By::Name))),
    collection(read("zrange", -4, |db, out, args| ranges::zrange(db, out, args, None))),
    collection(read("zrevrange", -4, |db, out, args| ranges::zrange(db, out, args, Some((By::Rank, Back))))),
    collection(read("zrangebyscore", -4, |db, out, args| ranges::zrange(db, out, args, Some((By::Score, Front))))),
    collection(read("zrevrangebyscore", -4, |db, out, args| ranges::zrange(db, out, args, Some((By::Score, Back))))),
    collection(read("zrangebylex", -4, |db, out, args| ranges::zrange(db, out, args, Some((By::Name, Front))))),
    collection(read("zrevrangebylex", -4, |db, out, args| ranges::zrange(db, out, args, Some((By::Name, Back))))),
    collection(grow("zrangestore", -5, ranges::zrangestore)).with_keys(FIRST_TWO).with_flags(REVEALS),
    collection(write("zremrangebyrank", 4, |db, out, args| ranges::remove(db, out, args, By::Rank))),
    collection(write("zremrangebyscore", 4, |db, out, args| ranges::remove(db, out, args, By::Score))),
    collection(write("zremrangebylex", 4, |db, out, args| ranges::remove(db, out, args, By::Name))),
    collection(read("zunion", -3, |db, out, args| algebra::of_sorted(db, out, args, Union))).with_keys(COUNTED),
    collection(read("zinter", -3, |db, out, args| algebra::of_sorted(db, out, args, Intersection))).with_keys(COUNTED),
    collection(read("zdiff", -3, |db, out, args| algebra::of_sorted(db, out, args, Difference))).with_keys(COUNTED),
    collection(read("zintercard", -3, algebra::zintercard)).with_keys(COUNTED),
    collection(grow("zunionstore", -4, |db, out, args| algebra::store_sorted(db, out, args, Union))).with_keys(FIRST_AND_COUNTED).with_flags(REVEALS),
    collection(grow("zinterstore", -4, |db, out, args| algebra::store_sorted(db, out, args, Intersection))).with_keys(FIRST_AND_COUNTED).with_flags(REVEALS),
    collection(grow("zdiffstore", -4, |db, out, args| algebra::store_sorted(db, out, args, Difference))).with_keys(FIRST_AND_COUNTED).with_flags(REVEALS),

    blocking_pop("blpop", -3, ALL_BUT_LAST),
    blocking_pop("brpop", -3, ALL_BUT_LAST),
    blocking_pop("blmpop", -5, SECOND_COUNTED),
    blocking_pop("blmove", 6, FIRST_TWO),
    blocking_pop("brpoplpush", 4, FIRST_TWO),
    blocking_pop("bzpopmin", -3, ALL_BUT_LAST),
    blocking_pop("bzpopmax", -3, ALL_BUT_LAST),
    blocking_pop("bzmpop", -5, SECOND_COUNTED),

    stream(grow("xadd", -5, append::xadd)),
    stream(write("xtrim", -4, append::xtrim)),
    stream(grow("xsetid", -3, append::xsetid)),
    stream(write("xcfgset", -2, append::xcfgset)),
    stream(grow("xidmprecord", 5, append::xidmprecord)),
    stream(write("xdel", -3, delete::xdel)),
    stream(write("xdelex", -5, delete::xdelex)),
    stream(write("xackdel", -6, delete::xackdel)),
    stream(read("xlen", 2, reads::xlen)),
    stream(read("xrange", -4, |db, out, args| reads::xrange(db, out, args, false))),
    stream(read("xrevrange", -4, |db, out, args| reads::xrange(db, out, args, true))),
    stream(read("xread", -4, reads::xread)).with_keys(AFTER_STREAMS).with_flags(BLOCKS),
    stream(write("xreadgroup", -7, reads::xreadgroup)).with_keys(AFTER_STREAMS).with_flags(BLOCKS | REVEALS),
    stream(write("xack", -4, pending::xack)),
    stream(write("xnack", -7, pending::xnack)),
    stream(read("xpending", -3, pending::xpending)),
    stream(write("xclaim", -6, claim::xclaim)).with_flags(REVEALS),
    stream(write("xautoclaim", -6, claim::xautoclaim)).with_flags(REVEALS),
    stream(grow("xgroup|create", -5, groups::create)).with_keys(AFTER_SUBCOMMAND),
    stream(write("xgroup|setid", -5, groups::setid)).with_keys(AFTER_SUBCOMMAND),
    stream(write("xgroup|destroy", 4, groups::destroy)).with_keys(AFTER_SUBCOMMAND),
    stream(grow("xgroup|createconsumer", 5, groups::create_consumer)).with_keys(AFTER_SUBCOMMAND),
    stream(write("xgroup|delconsumer", 5, groups::delete_consumer)).with_keys(AFTER_SUBCOMMAND),
    stream(read("xinfo|stream", -3, info::stream)).with_keys(AFTER_SUBCOMMAND),
    stream(read("xinfo|groups", 3, info::groups)).with_keys(AFTER_SUBCOMMAND),
    stream(read("xinfo|consumers", 4, info::consumers)).with_keys(AFTER_SUBCOMMAND),
];
