//! The keyspace at one moment, and its form on disk: little-endian numbers, and byte strings that
//! follow their length.

use std::io::{self, Read, Write};
use std::sync::Arc;

use crate::keyspace::Header;
use crate::watch::Traces;
use crate::{Blob, Entry, Field, Hash, Keyspace, NotifyFlags, Value, View};

const FORMAT: u64 = 1;

/// It shares its data with the keyspace, so it is taken at once whatever the size.
#[derive(Debug)]
pub struct Snapshot {
    view: View,
    traces: Traces,
}

impl Snapshot {
    pub fn write(&self, output: &mut dyn Write) -> io::Result<()> {
        let mut out = Output(output);
        let (header, traces) = (self.view.header, &self.traces);
        out.numbers(&[FORMAT, header.seed, header.revision])?;
        out.numbers(&[header.flags.0.into(), header.configured_flags.0.into()])?;
        out.numbers(&traces.swapped)?;
        out.numbers(&[traces.forgotten, traces.created.len() as u64])?;
        for &(revision, fingerprint) in &traces.created {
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
    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            view: self.view(),
            traces: self.traces.clone(),
        }
    }

    /// Reads what [`Snapshot::write`] wrote.
    pub fn restore(input: &mut dyn Read) -> io::Result<Self> {
        let mut input = Input(input, Vec::new());
        let format = input.number()?;
        if format != FORMAT {
            let complaint = format!("the keyspace has format {format}; this belfry reads {FORMAT}");
            return Err(io::Error::new(io::ErrorKind::InvalidData, complaint));
        }
        let seed = input.number()?;
        let mut keyspace = Self::with(Header {
            seed,
            revision: input.number()?,
            flags: NotifyFlags(input.number()? as u32),
            configured_flags: NotifyFlags(input.number()? as u32),
        });
        let traces = &mut keyspace.traces;
        for swapped in &mut traces.swapped {
            *swapped = input.number()?;
        }
        traces.forgotten = input.number()?;
        for _ in 0..input.number()? {
            traces.record_creation(input.number()?, input.number()?);
        }
        for database in &mut keyspace.databases {
            for _ in 0..input.number()? {
                database.add(input.entry(seed)?);
            }
        }
        Ok(keyspace)
    }
}

struct Output<'a>(&'a mut dyn Write);

impl Output<'_> {
    fn numbers(&mut self, numbers: &[u64]) -> io::Result<()> {
        (numbers.iter()).try_for_each(|number| self.0.write_all(&number.to_le_bytes()))
    }

    fn bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(&(bytes.len() as u32).to_le_bytes())?;
        self.0.write_all(bytes)
    }

    /// No hash is empty, so a count of 0 fields marks a string.
    fn entry(&mut self, entry: &Entry) -> io::Result<()> {
        let fields = entry.value.hash().map_or(0, |hash| hash.fields().len());
        self.bytes(&entry.key)?;
        self.numbers(&[entry.deadline, entry.revision, fields as u64])?;
        match &entry.value {
            Value::Text(text) => self.bytes(&text.bytes()),
            Value::Hash(hash) => hash.fields().iter().try_for_each(|field| {
                self.bytes(&field.name)?;
                self.bytes(&field.value)?;
                self.numbers(&[field.deadline])
            }),
        }
    }
}

/// The source, and a buffer to read byte strings through.
struct Input<'a>(&'a mut dyn Read, Vec<u8>);

impl Input<'_> {
    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn number(&mut self) -> io::Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn bytes(&mut self) -> io::Result<Blob> {
        let length = u32::from_le_bytes(self.array()?);
        self.1.resize(length as usize, 0);
        self.0.read_exact(&mut self.1)?;
        Ok(self.1[..].into())
    }

    fn entry(&mut self, seed: u64) -> io::Result<Entry> {
        Ok(Entry {
            key: self.bytes()?,
            deadline: self.number()?,
            revision: self.number()?,
            value: match self.number()? {
                0 => Value::Text(self.bytes()?.into()),
                fields => Value::Hash(Arc::new(self.hash(seed, fields)?)),
            },
        })
    }

    fn hash(&mut self, seed: u64, fields: u64) -> io::Result<Hash> {
        let mut hash = Hash::new(seed);
        for _ in 0..fields {
            hash.put(Field {
                name: self.bytes()?,
                value: self.bytes()?,
                deadline: self.number()?,
            });
        }
        Ok(hash)
    }
}
