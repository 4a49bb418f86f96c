//! Reading the commands that concern scripts.

use std::sync::Arc;

use belfry_keyspace::{Args, Error};
use belfry_resp::parse_integer;
use belfry_script::{Input, Limits, Sha};
use parking_lot::RwLock;

use super::ScriptResult;
use super::cache::{Known, ScriptCache};
use crate::steps::names;

pub const SCRIPT_LEVEL: u32 = 2;
const NO_SCRIPT: &str = "NOSCRIPT No matching script. Please use EVAL.";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ScriptCommand {
    Eval {
        by_sha: bool,
        is_read_only: bool,
    },
    Load,
    Exists,
    Flush,
    /// Adds to the cache as `EVAL` does, and runs nothing.
    Remember,
    /// Tells the next script how many receivers its publishes have: triples of whether the channel
    /// is a shard's, its name and the count. It has no reply.
    Receivers,
}

impl ScriptCommand {
    pub(crate) fn of(args: Args<'_>) -> Option<Self> {
        let is = |at: usize, word: &[u8]| args[at].eq_ignore_ascii_case(word);
        let eval = |by_sha, is_read_only| Self::Eval {
            by_sha,
            is_read_only,
        };
        Some(match args.len() {
            3.. if is(0, b"evalsha") => eval(true, false),
            3.. if is(0, b"eval") => eval(false, false),
            3.. if is(0, b"evalsha_ro") => eval(true, true),
            3.. if is(0, b"eval_ro") => eval(false, true),
            3 if is(0, b"script") && is(1, b"load") => Self::Load,
            3.. if is(0, b"script") && is(1, b"exists") => Self::Exists,
            2.. if is(0, b"script") && is(1, b"flush") => Self::Flush,
            2 if is(0, names::REMEMBER_SCRIPT) => Self::Remember,
            4.. if is(0, names::RECEIVERS) => Self::Receivers,
            _ => return None,
        })
    }
}

/// An `EVAL` of any form, whose script has been found.
pub(super) struct Invocation<'a> {
    pub known: Arc<Known>,
    pub is_cached: bool,
    pub is_read_only: bool,
    pub keys: Args<'a>,
    pub arguments: Args<'a>,
}

pub(super) enum Refusal {
    /// This node does not know the name.
    NoScript,
    Error(String),
}

impl From<Refusal> for ScriptResult {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NoScript => Self::error(NO_SCRIPT),
            Refusal::Error(text) => Self::error(format!("ERR {text}")),
        }
    }
}

impl<'a> Invocation<'a> {
    pub(super) fn new(
        cache: &RwLock<ScriptCache>,
        args: Args<'a>,
        by_sha: bool,
        is_read_only: bool,
    ) -> Result<Self, Refusal> {
        let refuse = |text: &str| Refusal::Error(text.to_owned());
        let cached = if by_sha {
            let sha = Sha::parse(args[1]).ok_or(Refusal::NoScript)?;
            cache.read().get(&sha)
        } else {
            let found = cache.read().find(args[1]);
            found.or_else(|| {
                let sha = Sha::of(args[1]);
                cache.read().get(&sha)
            })
        };
        let count =
            parse_integer(args[2]).ok_or_else(|| refuse(&Error::NotAnInteger.to_string()))?;
        let count =
            usize::try_from(count).map_err(|_| refuse("Number of keys can't be negative"))?;
        let (keys, arguments) = (args[3..].split_at_checked(count))
            .ok_or_else(|| refuse("Number of keys can't be greater than number of args"))?;
        let (is_cached, known) = match cached {
            Some(known) => (true, known),
            None if by_sha => return Err(Refusal::NoScript),
            None => (false, Known::new(args[1]).map_err(Refusal::Error)?),
        };
        if is_read_only && known.script.declares_writes() {
            return Err(refuse(
                "Can not execute a script with write flag using *_ro command.",
            ));
        }
        Ok(Self {
            is_read_only: is_read_only || known.script.is_read_only(),
            known,
            is_cached,
            keys,
            arguments,
        })
    }

    pub(super) fn input(&self, limits: Limits, seed: u64) -> Input<'a> {
        Input {
            keys: self.keys,
            arguments: self.arguments,
            limits,
            seed,
        }
    }
}
