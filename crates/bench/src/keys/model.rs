//! Chooses one connection's commands, and knows what each must answer. No I/O.

use clap::ValueEnum;

/// A value starts with its version, in this many hexadecimal digits.
pub const VALUE_DIGITS: usize = 16;
/// Of all connections together.
const KEYS: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Operation {
    Get,
    Set,
    /// SET in the inline form
    InlineSet,
    Del,
    Incr,
    Hget,
    Hset,
    /// MULTI, SET, EXEC
    Multi,
    /// MULTI, SET, PUBLISH, EXEC
    MultiPublish,
    Publish,
    Ping,
}

impl Operation {
    pub fn has_rpc(self) -> bool {
        use Operation::*;
        matches!(self, Get | Set | Del | Hget | Hset | Publish)
    }

    pub fn publishes(self) -> bool {
        matches!(self, Self::Publish | Self::MultiPublish)
    }
}

#[derive(Debug, Clone)]
pub struct Pipelines {
    pub name: String,
    pub operations: Vec<Operation>,
    /// Without one, the operations take turns.
    pub seed: Option<u64>,
    pub connections: usize,
    pub depth: usize,
    pub value_bytes: usize,
    pub subscribed: bool,
}

impl Pipelines {
    pub fn publishes(&self) -> bool {
        self.operations
            .iter()
            .any(|operation| operation.publishes())
    }

    fn keys_per_connection(&self) -> usize {
        KEYS.div_ceil(self.connections)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Command {
    pub operation: Operation,
    /// The number of a string key, or of a field of the hash.
    pub key: usize,
    /// The version of the value that it writes or publishes. For INCR, the new count.
    pub version: u64,
    /// The version that the key or field holds before it.
    pub before: Option<u64>,
}

/// The names of one connection's keys, and the bytes of its values.
pub struct KeyNames {
    pub strings: Vec<String>,
    pub hash: String,
    pub counter: String,
    pub channel: String,
    value_bytes: usize,
}

impl KeyNames {
    pub fn new(prefix: &str, pipelines: &Pipelines) -> Self {
        let keys = 0..pipelines.keys_per_connection();
        Self {
            strings: keys.map(|key| format!("{prefix}.{key}")).collect(),
            hash: format!("{prefix}.hash"),
            counter: format!("{prefix}.counter"),
            channel: format!("{prefix}.channel"),
            value_bytes: pipelines.value_bytes,
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.strings.iter().chain([&self.hash, &self.counter])
    }

    pub fn value(&self, version: u64) -> Vec<u8> {
        let mut value = vec![b'v'; self.value_bytes];
        for (place, digit) in value[..VALUE_DIGITS].iter_mut().rev().enumerate() {
            *digit = b"0123456789abcdef"[(version >> (4 * place)) as usize % 16];
        }
        value
    }
}

pub struct Model {
    pipelines: Pipelines,
    random: fastrand::Rng,
    strings: Vec<Option<u64>>,
    fields: Vec<Option<u64>>,
    count: u64,
    issued: u64,
}

impl Model {
    pub fn new(pipelines: &Pipelines, connection: usize) -> Self {
        let absent = vec![None; pipelines.keys_per_connection()];
        let seed = pipelines.seed.unwrap_or(0).wrapping_add(connection as u64);
        Self {
            pipelines: pipelines.clone(),
            random: fastrand::Rng::with_seed(seed),
            strings: absent.clone(),
            fields: absent,
            count: 0,
            issued: 0,
        }
    }

    /// Gives every string key a value, so that reads find one.
    pub fn fill(&mut self) -> Vec<Command> {
        let keys = 0..self.strings.len();
        keys.map(|key| self.apply(Operation::Set, key)).collect()
    }

    pub fn next_pipeline(&mut self) -> Vec<Command> {
        (0..self.pipelines.depth).map(|_| self.next()).collect()
    }

    fn next(&mut self) -> Command {
        let (operations, turn) = (&self.pipelines.operations, self.issued as usize);
        let operation = match self.pipelines.seed {
            Some(_) => operations[self.random.usize(..operations.len())],
            None => operations[turn % operations.len()],
        };
        let key = self.random.usize(..self.strings.len());
        self.apply(operation, key)
    }

    fn apply(&mut self, operation: Operation, key: usize) -> Command {
        use Operation::*;
        self.issued += 1;
        let mut version = self.issued;
        let before = match operation {
            Get => self.strings[key],
            Set | InlineSet | Multi | MultiPublish => self.strings[key].replace(version),
            Del => self.strings[key].take(),
            Hget => self.fields[key],
            Hset => self.fields[key].replace(version),
            Incr => {
                self.count += 1;
                version = self.count;
                None
            }
            Publish | Ping => None,
        };
        Command {
            operation,
            key,
            version,
            before,
        }
    }
}
