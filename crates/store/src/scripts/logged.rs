//! Running scripts as the log is applied. Every node does, with the same outcome.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use belfry_broker::Message;
use belfry_config::User;
use belfry_keyspace::{Answer, Args, Block, Call, Effects, Error, Keyspace, Notifications};
use belfry_resp::parse_integer;
use belfry_script::{Cost, Stop, Value, Vm};
use bytes::Bytes;
use foldhash::HashMap;

use super::cache::Known;
use super::host::{Data, KeyCall, ScriptHost};
use super::invocation::{Invocation, Refusal, ScriptCommand};
use super::terms::{Rights, Terms};
use super::undo::Undo;
use super::{Publish, ScriptResult};
use crate::store::Store;

/// A damaged block is replaced by a peer's copy within this many pauses, if any peer has one.
const REPAIR_PAUSES: usize = 300;
const REPAIR_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct ScriptRunner {
    store: Arc<Store>,
    /// Made for the first script.
    vm: Option<Vm>,
    undo: Undo,
    /// Those of the last script, and the user that has them.
    rights: (Option<Rights>, User),
    /// For the next script: those of each channel, and of each shard channel.
    receivers: [HashMap<Vec<u8>, u64>; 2],
    /// Differs from script to script, and not from node to node.
    seed: u64,
}

/// A script that has committed.
pub(crate) struct Committed {
    pub result: ScriptResult,
    pub has_written: bool,
    /// Each follows its notifications. Those after the last are still among the effects.
    pub publishes: Vec<(Notifications, Publish)>,
}

impl<T: Into<ScriptResult>> From<T> for Committed {
    fn from(result: T) -> Self {
        Self {
            result: result.into(),
            has_written: false,
            publishes: Vec::new(),
        }
    }
}

struct Logged<'a> {
    keyspace: &'a mut Keyspace,
    effects: &'a mut Effects,
    undo: &'a mut Undo,
    receivers: [HashMap<Vec<u8>, u64>; 2],
    publishes: Vec<(Notifications, Publish)>,
    unreadable: Option<io::Error>,
}

impl Data for Logged<'_> {
    fn run(&mut self, key_call: KeyCall<'_>, answer: &mut Answer) -> Result<Cost, Stop> {
        let (revision, salt) = (self.keyspace.revision(), answer.returned());
        let cost = key_call.apply(self.keyspace, answer, self.effects);
        // A read removes its keys if they have expired.
        if key_call.command.writes() || self.keyspace.revision() != revision {
            self.undo.record(key_call.call, key_call.args, salt);
        }
        if !answer.is_resolved() {
            answer.resolve(&mut [], |block| {
                if self.unreadable.is_none() {
                    match read_patiently(block) {
                        Ok(bytes) => return Ok(bytes),
                        Err(error) => self.unreadable = Some(error),
                    }
                }
                Err(Error::Unreadable(block.id().to_string()))
            });
        }
        self.unreadable.as_ref().map_or(Ok(cost), |_| Err(Stop))
    }

    fn publish(&mut self, message: Message<'_>) -> u64 {
        let earlier = std::mem::take(&mut self.effects.notifications);
        self.publishes.push((earlier, message.into()));
        let receivers = self.receivers[usize::from(message.shard)].get(message.channel);
        receivers.copied().unwrap_or(0)
    }
}

/// The other nodes' scripts have had the block, so this node's cannot go on without it.
fn read_patiently(block: &Block) -> io::Result<Bytes> {
    for _ in 0..REPAIR_PAUSES {
        match block.read() {
            Ok(bytes) => return Ok(bytes),
            Err(_) => std::thread::sleep(REPAIR_PAUSE),
        }
    }
    block.read().map_err(|error| {
        let id = block.id();
        io::Error::other(format!("a script in the log reads the block {id}: {error}"))
    })
}

impl ScriptRunner {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        Self {
            store,
            vm: None,
            undo: Undo::default(),
            rights: (None, User::unrestricted()),
            receivers: Default::default(),
            seed: 0,
        }
    }

    pub(crate) fn begin_entry(&mut self, index: u64, time_ms: u64) {
        self.seed = time_ms.rotate_left(32) ^ index << 16;
    }

    /// Takes note of a blocking command that has run. Workers send those between their scripts.
    #[inline]
    pub(crate) fn continue_run(&mut self, call: Call, args: Args<'_>, keyspace: &Keyspace) {
        self.undo.record(call, args, 0);
        self.undo.limit(keyspace);
    }

    /// Call it when anything else changes the keyspace, and once blocks or large values come or go.
    #[inline]
    pub(crate) fn end_run(&mut self) {
        self.undo.forget();
    }

    /// `effects` must hold no notifications. `None` is the lack of a reply. After an error, this
    /// node cannot do what the others do.
    pub(crate) fn apply(
        &mut self,
        command: ScriptCommand,
        args: Args<'_>,
        terms: &Terms,
        call: Call,
        keyspace: &mut Keyspace,
        effects: &mut Effects,
    ) -> io::Result<Option<Committed>> {
        Ok(Some(match command {
            ScriptCommand::Eval {
                by_sha,
                is_read_only,
            } => {
                let receivers = std::mem::take(&mut self.receivers);
                match Invocation::new(&self.store.scripts, args, by_sha, is_read_only) {
                    Ok(invocation) => {
                        self.eval(&invocation, terms, call, keyspace, effects, receivers)?
                    }
                    Err(refusal) => refusal.into(),
                }
            }
            ScriptCommand::Load => self.load(args[2], true, terms)?.into(),
            ScriptCommand::Remember => self.load(args[1], false, terms)?.into(),
            ScriptCommand::Exists => self.store.scripts.read().exist(&args[2..]).into(),
            ScriptCommand::Flush => {
                let flushed = std::mem::take(&mut *self.store.scripts.write());
                effects.garbage.push(Box::new(flushed));
                Value::Status(b"OK".into()).into()
            }
            ScriptCommand::Receivers => {
                for &[shard, channel, count] in args[1..].as_chunks().0 {
                    let count = parse_integer(count).unwrap_or(0) as u64;
                    self.receivers[usize::from(shard == b"1")].insert(channel.into(), count);
                }
                return Ok(None);
            }
        }))
    }

    fn load(&mut self, source: &[u8], is_loaded: bool, terms: &Terms) -> io::Result<ScriptResult> {
        let known = match Known::new(source) {
            Ok(known) => known,
            Err(text) => return Ok(Refusal::Error(text).into()),
        };
        if let Err(failure) = started(&mut self.vm)?.compile(&known.script) {
            return Ok(failure.into());
        }
        let (sha, capacity) = (known.script.sha(), terms.cache_bytes as usize);
        let fits = self
            .store
            .scripts
            .write()
            .insert(known, is_loaded, capacity);
        Ok(match fits {
            true => Value::Data(sha.as_bytes().into()).into(),
            false => ScriptResult::error(format!(
                "ERR the script is larger than max-script-cache ({capacity} bytes)"
            )),
        })
    }

    fn eval(
        &mut self,
        invocation: &Invocation<'_>,
        terms: &Terms,
        call: Call,
        keyspace: &mut Keyspace,
        effects: &mut Effects,
        receivers: [HashMap<Vec<u8>, u64>; 2],
    ) -> io::Result<Committed> {
        let (known, vm) = (&invocation.known, started(&mut self.vm)?);
        let script = &known.script;
        if !invocation.is_cached && vm.compile(script).is_ok() {
            let capacity = terms.cache_bytes as usize;
            (self.store.scripts.write()).insert(Arc::clone(known), false, capacity);
        }
        if script.declares_writes() && !script.allows_oom() && keyspace.is_full(call.limits) {
            return Ok(Error::OutOfMemory.into());
        }
        if self.rights.0 != terms.rights {
            let user = (terms.rights.as_ref()).map_or(Ok(User::unrestricted()), Rights::user)?;
            self.rights = (terms.rights.clone(), user);
        }
        self.seed = self.seed.wrapping_add(1);
        let savepoint = self.undo.begin(keyspace, effects);
        let logged = Logged {
            keyspace,
            effects,
            undo: &mut self.undo,
            receivers,
            publishes: Vec::new(),
            unreadable: None,
        };
        let mut host = ScriptHost::new(logged, call, &self.rights.1, invocation);
        let input = invocation.input(terms.limits(), self.seed);
        let ran = vm.run(script, input, &mut host);
        let (notes, publishes) = (host.notes, host.data.publishes);
        match (ran, host.data.unreadable) {
            (Ok(reply), _) => {
                let has_written = host.has_written;
                self.undo.limit(keyspace);
                Ok(Committed {
                    result: ScriptResult { reply, notes },
                    has_written,
                    publishes,
                })
            }
            (Err(failure), unreadable) => {
                self.undo.roll_back(savepoint, keyspace, effects);
                let reply = ScriptResult::from(failure).reply;
                unreadable.map_or(Ok(ScriptResult { reply, notes }.into()), Err)
            }
        }
    }
}

fn started(vm: &mut Option<Vm>) -> io::Result<&mut Vm> {
    match vm {
        Some(vm) => Ok(vm),
        None => Ok(vm.insert(Vm::new()?)),
    }
}
