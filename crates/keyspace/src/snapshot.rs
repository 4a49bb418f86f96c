//! The keyspace at one moment, and its form on disk: little-endian numbers, and byte strings that
//! follow their length. docs/storage.md describes it.

use std::io::{self, Read, Write};

use bytes::Bytes;
use triomphe::Arc;

use crate::database::Database;
use crate::keyspace::Header;
use crate::watch::Creations;
use crate::{DATABASES, Entry, Hash, Keyspace, NotifyFlags, Value, ValueRef, View};

/// Type tags. They are stored, so they never change their meaning.
const STRING: u8 = 0;
const HASH: u8 = 1;
const STREAM: u8 = 2;
const LIST: u8 = 3;
const SET: u8 = 4;
const SORTED_SET: u8 = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// Each value starts with its number of fields. No hash is empty, so 0 marks a string.
    Untagged = 1,
    /// Each value starts with a tag for its type.
    Tagged = 2,
}

impl Format {
    /// The newest that every node of a cluster at this feature level can read.
    pub fn at_level(level: u32) -> Self {
        match level {
            ..=1 => Self::Untagged,
            2.. => Self::Tagged,
        }
    }
}

/// It shares its data with the keyspace, so it is taken at once whatever the size.
#[derive(Debug)]
pub struct Snapshot {
    view: View,
    creations: Creations,
    swapped: [u64; DATABASES],
    format: Format,
}

impl Snapshot {
    pub fn view(&self) -> &View {
        &self.view
    }

    pub fn write(&self, output: &mut dyn Write) -> io::Result<()> {
        let (header, creations, format) = (self.view.header, &self.creations, self.format);
        let mut out = Output { output, format };
        out.numbers(&[format as u64, header.seed, header.revision])?;
        out.numbers(&[header.flags.0.into(), header.configured_flags.0.into()])?;
        out.numbers(&self.swapped)?;
        out.numbers(&[creations.forgotten, creations.latest.len() as u64])?;
        for &(revision, fingerprint) in &creations.latest {
            out.numbers(&[revision, fingerprint])?;
        }
        for entries in &self.view.databases {
            out.numbers(&[entries.len() as u64])?;
            entries.iter().try_for_each(|entry| out.entry(entry))?;
        }
        Ok(())
    }
}

impl Keyspace {
    pub fn snapshot(&self, format: Format) -> Snapshot {
        Snapshot {
            view: self.view(),
            creations: self.creations.clone(),
            swapped: self.swapped,
            format,
        }
    }

    /// Reads what [`Snapshot::write`] wrote, in any format.
    pub fn restore(input: &mut dyn Read) -> io::Result<Self> {
        let mut input = Input(input);
        let format = match input.number()? {
            1 => Format::Untagged,
            2 => Format::Tagged,
            newer => return Err(too_new(format_args!("has format {newer}"))),
        };
        let seed = input.number()?;
        let mut keyspace = Self::with(Header {
            seed,
            revision: input.number()?,
            flags: NotifyFlags(input.number()? as u32),
            configured_flags: NotifyFlags(input.number()? as u32),
        });
        for swapped in &mut keyspace.swapped {
            *swapped = input.number()?;
        }
        keyspace.creations.forgotten = input.number()?;
        for _ in 0..input.number()? {
            keyspace.creations.record(input.number()?, input.number()?);
        }
        for database in &mut keyspace.databases {
            input.database(database, seed, format)?;
        }
        Ok(keyspace)
    }
}

fn too_new(complaint: std::fmt::Arguments) -> io::Error {
    let text = format!("the keyspace {complaint}, which this belfry cannot read; upgrade it");
    io::Error::new(io::ErrorKind::InvalidData, text)
}

pub(crate) struct Output<'a> {
    pub output: &'a mut dyn Write,
    format: Format,
}

impl Output<'_> {
    pub fn numbers(&mut self, numbers: &[u64]) -> io::Result<()> {
        (numbers.iter()).try_for_each(|number| self.output.write_all(&number.to_le_bytes()))
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.output.write_all(&(bytes.len() as u32).to_le_bytes())?;
        self.output.write_all(bytes)
    }

    fn entry(&mut self, entry: Entry) -> io::Result<()> {
        self.bytes(entry.key)?;
        self.numbers(&[entry.deadline, entry.revision])?;
        match entry.value {
            ValueRef::Inline(text) => self.string(text),
            ValueRef::Shared(Value::Text(text)) => self.string(&text.borrowed().bytes()),
            ValueRef::Shared(Value::Hash(hash)) => self.hash(hash),
            ValueRef::Shared(Value::Stream(stream)) => self.tagged(STREAM)?.stream(stream),
            ValueRef::Shared(Value::List(list)) => self.tagged(LIST)?.list_value(list),
            ValueRef::Shared(Value::Set(set)) => self.tagged(SET)?.set(set),
            ValueRef::Shared(Value::SortedSet(set)) => self.tagged(SORTED_SET)?.sorted_set(set),
        }
    }

    /// Starts a value of a type that came with tags.
    fn tagged(&mut self, tag: u8) -> io::Result<&mut Self> {
        match self.format {
            Format::Untagged => Err(io::Error::other("format 1 has only strings and hashes")),
            Format::Tagged => self.output.write_all(&[tag]).map(|()| self),
        }
    }

    fn string(&mut self, text: &[u8]) -> io::Result<()> {
        match self.format {
            Format::Untagged => self.numbers(&[0])?,
            Format::Tagged => self.output.write_all(&[STRING])?,
        }
        self.bytes(text)
    }

    fn hash(&mut self, hash: &Hash) -> io::Result<()> {
        if self.format == Format::Tagged {
            self.output.write_all(&[HASH])?;
        }
        self.numbers(&[hash.fields().len() as u64])?;
        hash.iter().try_for_each(|field| {
            self.bytes(field.name)?;
            self.bytes(field.value)?;
            self.numbers(&[field.deadline])
        })
    }
}

pub(crate) struct Input<'a>(&'a mut dyn Read);

impl Input<'_> {
    pub fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    pub fn number(&mut self) -> io::Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    pub fn bytes<'b>(&mut self, buffer: &'b mut Vec<u8>) -> io::Result<&'b [u8]> {
        buffer.resize(u32::from_le_bytes(self.array()?) as usize, 0);
        self.0.read_exact(buffer)?;
        Ok(buffer)
    }

    fn database(&mut self, database: &mut Database, seed: u64, format: Format) -> io::Result<()> {
        let (mut key, mut buffers) = (Vec::new(), [Vec::new(), Vec::new()]);
        for _ in 0..self.number()? {
            let key = self.bytes(&mut key)?;
            let (deadline, revision) = (self.number()?, self.number()?);
            let (tag, fields) = match format {
                Format::Untagged => match self.number()? {
                    0 => (STRING, 0),
                    fields => (HASH, fields),
                },
                Format::Tagged => match self.array()? {
                    [HASH] => (HASH, self.number()?),
                    [tag] => (tag, 0),
                },
            };
            let shared = match tag {
                STRING => None,
                HASH => Some(Value::Hash(Arc::new(self.hash(
                    seed,
                    fields,
                    &mut buffers,
                )?))),
                STREAM => Some(Value::Stream(Arc::new(self.stream()?))),
                LIST => Some(self.list_value(&mut buffers[0])?),
                SET => Some(self.set(seed, &mut buffers[0])?),
                SORTED_SET => Some(self.sorted_set(seed, &mut buffers[0])?),
                _ => return Err(too_new(format_args!("has a value of type {tag}"))),
            };
            let value = match &shared {
                Some(shared) => ValueRef::Shared(shared),
                None => ValueRef::Inline(self.bytes(&mut buffers[0])?),
            };
            value.stored(&Bytes::new(), |value| {
                let entry = Entry {
                    revision,
                    ..Entry::new(key, value, deadline)
                };
                database.update(key, |place| place.set(entry));
            });
        }
        Ok(())
    }

    fn hash(&mut self, seed: u64, fields: u64, buffers: &mut [Vec<u8>; 2]) -> io::Result<Hash> {
        let (mut hash, [name, value]) = (Hash::new(seed), buffers);
        for _ in 0..fields {
            let (name, value, deadline) = (self.bytes(name)?, self.bytes(value)?, self.number()?);
            ValueRef::Inline(value).stored(&Bytes::new(), |value| {
                hash.update(name, |place| place.set(Entry::new(name, value, deadline)));
            });
        }
        Ok(hash)
    }
}
