//! Trying a script on this node alone, where it changes nothing. If it uses no key, that run counts,
//! and so a script that only publishes needs no quorum.
//!
//! Otherwise it must run again in the log, where all nodes need the same reply to its publishes. So
//! if this node has subscribers the trial goes on, with a fork of the keyspace, to count them.

use std::sync::atomic::Ordering::Relaxed;

use belfry_broker::{Broker, Message};
use belfry_config::User;
use belfry_keyspace::flags::{Flags, READS, WRITES};
use belfry_keyspace::{Answer, Args, Effects, Error, Fork};
use belfry_resp::put_command;
use belfry_script::{Cost, Failure, Stop, Vm};

use super::ScriptResult;
use super::cache::PUBLISH;
use super::host::{Data, KeyCall, ScriptHost};
use super::invocation::{Invocation, Refusal, ScriptCommand};
use super::pool::Allowance;
use crate::keys::Keys;
use crate::steps::names;
use crate::store::Store;

#[derive(Debug)]
pub struct Publish {
    pub shard: bool,
    pub channel: Vec<u8>,
    pub payload: Vec<u8>,
}

impl From<Message<'_>> for Publish {
    fn from(message: Message<'_>) -> Self {
        Self {
            shard: message.shard,
            channel: message.channel.into(),
            payload: message.payload.into(),
        }
    }
}

impl Publish {
    /// In RESP's array form.
    pub fn command(&self) -> Vec<u8> {
        let name: &[u8] = if self.shard { b"spublish" } else { b"publish" };
        let mut command = Vec::new();
        put_command(&mut command, &[name, &self.channel, &self.payload]);
        command
    }

    pub fn message(&self) -> Message<'_> {
        Message {
            shard: self.shard,
            channel: &self.channel,
            payload: &self.payload,
        }
    }
}

pub enum Prepared {
    /// It has run, and its publishes are yet to be sent.
    Done {
        result: ScriptResult,
        publishes: Vec<Publish>,
        /// For [`Batch::add_script`](crate::Batch::add_script), if the cluster should learn the script.
        /// Nothing depends on its result.
        announcement: Option<Vec<u8>>,
    },
    /// The command must join a batch with these flags, after `preamble`.
    Stored { flags: Flags, preamble: Vec<u8> },
}

impl Prepared {
    fn stored(flags: Flags) -> Self {
        let preamble = Vec::new();
        Self::Stored { flags, preamble }
    }
}

impl<T: Into<ScriptResult>> From<T> for Prepared {
    fn from(result: T) -> Self {
        Self::Done {
            result: result.into(),
            publishes: Vec::new(),
            announcement: None,
        }
    }
}

struct Trial<'a> {
    store: &'a Store,
    broker: &'a Broker,
    allowance: Allowance,
    may_fork: bool,
    fork: Option<Box<(Fork, Effects)>>,
    uses_keys: bool,
    /// Each with its number of receivers.
    publishes: Vec<(Publish, u64)>,
}

impl Data for Trial<'_> {
    fn run(&mut self, key_call: KeyCall<'_>, answer: &mut Answer) -> Result<Cost, Stop> {
        self.uses_keys = true;
        if !self.may_fork {
            return Err(Stop);
        }
        let fork = || Box::new((self.store.keyspace().fork(), Effects::default()));
        let (fork, effects) = &mut **self.fork.get_or_insert_with(fork);
        let (keyspace, KeyCall { command, args, .. }) = (fork.scratch(), key_call);
        let scanned_bytes = command.scanned_bytes(keyspace.entries(key_call.call.db), args);
        if !self.allowance.permits_scan(scanned_bytes) {
            return Err(Stop);
        }
        let cost = key_call.apply(keyspace, answer, effects);
        if !answer.is_resolved() {
            if self.allowance.is_quick {
                return Err(Stop);
            }
            let unreadable = |error: std::io::Error| Error::Unreadable(error.to_string());
            answer.resolve(&mut [], |block| block.read().map_err(unreadable));
        }
        Ok(cost)
    }

    fn publish(&mut self, message: Message<'_>) -> u64 {
        let receivers = self.broker.receivers(message.shard, message.channel) as u64;
        self.publishes.push((message.into(), receivers));
        receivers
    }
}

impl Keys {
    /// Decides how `EVAL`, in any form, or `SCRIPT LOAD`, `EXISTS` or `FLUSH` gets its reply.
    /// `is_cache_changing` tells that a command before it, which has yet to run, may flush the cache.
    pub fn prepare_script(
        &self,
        args: Args<'_>,
        db: u8,
        user: &User,
        broker: &Broker,
        is_cache_changing: bool,
    ) -> Prepared {
        let is_mode = |word: &[u8]| {
            [&b"sync"[..], b"async"]
                .iter()
                .any(|mode| word.eq_ignore_ascii_case(mode))
        };
        let (by_sha, is_read_only) = match (ScriptCommand::of(args), args) {
            (
                Some(ScriptCommand::Eval {
                    by_sha,
                    is_read_only,
                }),
                _,
            ) => (by_sha, is_read_only),
            (Some(ScriptCommand::Exists), _) => return Prepared::stored(READS),
            (Some(ScriptCommand::Load), _) | (_, [_, _]) => return Prepared::stored(WRITES),
            (_, [_, _, mode]) if is_mode(mode) => return Prepared::stored(WRITES),
            _ => {
                return ScriptResult::error("ERR SCRIPT FLUSH only support SYNC|ASYNC option")
                    .into();
            }
        };
        let flags = if is_read_only { READS } else { WRITES };
        match Invocation::new(&self.store.scripts, args, by_sha, is_read_only) {
            _ if is_cache_changing => Prepared::stored(WRITES),
            Ok(invocation) => self.prepare_eval(&invocation, db, user, broker),
            // This node may be behind. Without a leader, the client can still send the source.
            Err(Refusal::NoScript) if self.has_leader() => Prepared::stored(flags),
            Err(refusal) => refusal.into(),
        }
    }

    fn has_leader(&self) -> bool {
        self.raft.status().borrow().leader.is_some()
    }

    fn prepare_eval(
        &self,
        eval: &Invocation<'_>,
        db: u8,
        user: &User,
        broker: &Broker,
    ) -> Prepared {
        let (known, script) = (&eval.known, &eval.known.script);
        let flags = match eval.is_read_only && eval.is_cached {
            true => READS,
            false => WRITES,
        };
        let is_publish = |word: &&[u8]| {
            let name = word.strip_prefix(b"s").or(word.strip_prefix(b"S"));
            name.unwrap_or(word).eq_ignore_ascii_case(PUBLISH)
        };
        let may_publish =
            !eval.is_read_only && (known.mentions_publish || eval.arguments.iter().any(is_publish));
        if !may_publish && known.has_used_keys.load(Relaxed) {
            return Prepared::stored(flags);
        }
        let may_fork = may_publish && broker.subscriptions() > 0 && !self.store.is_crowded();
        let (call, seed) = (self.call(db), fastrand::u64(..));
        let attempt = |vm: &mut Vm, allowance: Allowance| {
            let trial = Trial {
                store: &self.store,
                broker,
                allowance,
                may_fork,
                fork: None,
                uses_keys: false,
                publishes: Vec::new(),
            };
            let mut host = ScriptHost::new(trial, call, user, eval);
            let ran = vm.run(script, eval.input(allowance.limits, seed), &mut host);
            let (
                notes,
                Trial {
                    uses_keys,
                    publishes,
                    ..
                },
            ) = (host.notes, host.data);
            if uses_keys && (ran.is_ok() || !may_fork || !allowance.is_quick) {
                known.has_used_keys.store(true, Relaxed);
                let preamble = receivers_command(&publishes);
                return Ok(Prepared::Stored { flags, preamble });
            }
            Ok::<_, Failure>(Prepared::Done {
                result: ScriptResult { reply: ran?, notes },
                publishes: publishes.into_iter().map(|(publish, _)| publish).collect(),
                announcement: (!eval.is_cached && self.has_leader()).then(|| {
                    let mut command = Vec::new();
                    put_command(&mut command, &[names::REMEMBER_SCRIPT, script.source()]);
                    command
                }),
            })
        };
        match self.vms.run(script, self.script_limits.run, attempt) {
            Some(prepared) => prepared.unwrap_or_else(Prepared::from),
            None => Prepared::stored(WRITES),
        }
    }
}

/// See [`ScriptCommand::Receivers`]. It is empty if there are none.
fn receivers_command(publishes: &[(Publish, u64)]) -> Vec<u8> {
    let heard = publishes.iter().filter(|(_, receivers)| *receivers > 0);
    let heard = heard.map(|(publish, count)| ((publish.shard, &publish.channel), count));
    let (mut words, mut command) = (vec![names::RECEIVERS.to_vec()], Vec::new());
    for ((shard, channel), count) in foldhash::HashMap::from_iter(heard) {
        let shard = vec![b'0' + u8::from(shard)];
        words.extend([shard, channel.clone(), count.to_string().into()]);
    }
    if words.len() > 1 {
        put_command(&mut command, &words);
    }
    command
}
