//! How much a command does beyond what its words and its reply show, for a script's limit.

use belfry_resp::parse_integer;

use super::{Args, Command};
use crate::Table;

/// What it counts as to look at one key of a listing.
const LISTED_KEY_BYTES: usize = 256;
/// The most that a short write copies of a long string: two chunks, and part of their list.
const PATCH_BYTES: usize = 20 << 10;

impl Command {
    /// The most bytes of a string, as it is now in `entries`, that the command has copied. Its change
    /// keeps them. The true figure depends on the string's past, which differs between nodes.
    pub fn copied_bytes(&self, entries: &Table, args: Args) -> usize {
        let size = || entries.get(args[1]).map_or(0, |entry| entry.size());
        match self.name {
            "bitfield" if args.len() > 6 => size(),
            "append" | "setrange" | "setbit" | "bitfield" => size().min(PATCH_BYTES),
            _ => 0,
        }
    }

    /// The most stored bytes that it may go through in `entries`. What removes things is not counted,
    /// since adding them was. All nodes of all releases must count alike.
    pub fn scanned_bytes(&self, entries: &Table, args: Args) -> usize {
        let values = || -> usize {
            let found = self.keys(args).filter_map(|key| entries.get(key));
            found.map(|entry| entry.size()).sum()
        };
        let page = || {
            let counts = args
                .windows(2)
                .filter(|pair| pair[0].eq_ignore_ascii_case(b"count"));
            let count = counts.filter_map(|pair| parse_integer(pair[1])).max();
            (count.unwrap_or(10).max(0) as usize).saturating_mul(LISTED_KEY_BYTES)
        };
        match self.name {
            "keys" | "randomkey" => entries.len() * LISTED_KEY_BYTES,
            "scan" => page().min(entries.len() * LISTED_KEY_BYTES),
            "hscan" | "sscan" | "zscan" => page().min(values()),
            "digest" | "linsert" | "lpos" | "lrem" | "xinfo|stream" | "xinfo|groups"
            | "xinfo|consumers" | "xpending" | "xautoclaim" => values(),
            // These join a string's chunks, to compare, hash or parse it.
            "incr" | "decr" | "incrby" | "decrby" | "incrbyfloat" | "delex" => 4 * values(),
            "set" if self.reveals(args) => 4 * values(),
            "hincrby" | "hincrbyfloat" => {
                let hash = entries
                    .get(args[1])
                    .and_then(|entry| entry.value.hash().ok());
                4 * hash
                    .and_then(|hash| hash.get(args[2]))
                    .map_or(0, |field| field.value.len())
            }
            // Each member costs a look-up or an insertion.
            "sdiff" | "sdiffstore" | "sinter" | "sintercard" | "sinterstore" | "sunion"
            | "sunionstore" | "zdiff" | "zdiffstore" | "zinter" | "zintercard" | "zinterstore"
            | "zunion" | "zunionstore" | "zrangestore" => 4 * values(),
            _ => 0,
        }
    }
}
