//! A record on disk: its type, its fields and a checksum.

use std::io::{self, Read, Write};

use belfry_proto::fields::{field_size, put_field_header};
use belfry_proto::numbers::raft::{raft_command, raft_payload};
use prost::Message;

use crate::files::{Checksummed, invalid, read_array, read_framed, write_framed, write_length};
use crate::types::{Command, Entry, LogId, Payload, Vote};
use crate::wire::Wire;

const VOTE: u32 = 0;
const ENTRY: u32 = 1;
const COMMIT: u32 = 2;
const TRUNCATE_AFTER: u32 = 3;
const PURGE: u32 = 4;
const CHECKPOINT: u32 = 5;
const CHECKPOINT_VERSION: u8 = 1;

/// All that the records so far come to, but for the entries. Each file begins with one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Checkpoint {
    pub vote: Option<Vote>,
    pub last: Option<LogId>,
    pub committed: Option<LogId>,
    pub purged: Option<LogId>,
}

#[derive(Clone, Debug)]
pub enum Record {
    Vote(Vote),
    Entry(Entry),
    Commit(LogId),
    TruncateAfter(Option<LogId>),
    Purge(LogId),
    Checkpoint(Checkpoint),
}

impl Record {
    pub fn size(&self) -> io::Result<u64> {
        let mut counter = Counter(size_of::<u64>() as u64);
        self.write_fields(&mut counter)?;
        Ok(counter.0)
    }

    pub fn write(&self, output: impl Write) -> io::Result<()> {
        let mut output = Checksummed::new(output);
        self.write_fields(&mut output)?;
        let checksum = u64::from(output.checksum());
        output.inner.write_all(&checksum.to_be_bytes())
    }

    fn write_fields(&self, output: &mut impl Write) -> io::Result<()> {
        let kind = match self {
            Self::Vote(_) => VOTE,
            Self::Entry(_) => ENTRY,
            Self::Commit(_) => COMMIT,
            Self::TruncateAfter(_) => TRUNCATE_AFTER,
            Self::Purge(_) => PURGE,
            Self::Checkpoint(_) => CHECKPOINT,
        };
        output.write_all(&kind.to_be_bytes())?;
        match self {
            Self::Vote(vote) => write(vote, output),
            Self::Entry(entry) => {
                write(&entry.log_id, output)?;
                match &entry.payload {
                    Payload::Normal(command) => write_command(command, output),
                    other => write(other, output),
                }
            }
            Self::Commit(log_id) | Self::Purge(log_id) => write(log_id, output),
            Self::TruncateAfter(log_id) => write_optional(log_id, output),
            Self::Checkpoint(checkpoint) => {
                output.write_all(&[CHECKPOINT_VERSION])?;
                write_optional(&checkpoint.vote, output)?;
                for log_id in [checkpoint.last, checkpoint.committed, checkpoint.purged] {
                    write_optional(&log_id, output)?;
                }
                // A field that was never used.
                output.write_all(&[0])
            }
        }
    }

    pub fn read(input: impl Read) -> io::Result<Self> {
        let input = &mut Checksummed::new(input);
        let record = match u32::from_be_bytes(read_array(&mut *input)?) {
            VOTE => Self::Vote(read(input)?),
            ENTRY => Self::Entry(Entry {
                log_id: read(input)?,
                payload: read(input)?,
            }),
            COMMIT => Self::Commit(read(input)?),
            TRUNCATE_AFTER => Self::TruncateAfter(read_optional(input)?),
            PURGE => Self::Purge(read(input)?),
            CHECKPOINT => {
                let [_version] = read_array(&mut *input)?;
                let checkpoint = Checkpoint {
                    vote: read_optional(input)?,
                    last: read_optional(input)?,
                    committed: read_optional(input)?,
                    purged: read_optional(input)?,
                };
                let [_unused] = read_array(&mut *input)?;
                Self::Checkpoint(checkpoint)
            }
            _ => return Err(invalid("a record has an unknown type")),
        };
        if u64::from(input.checksum()) != u64::from_be_bytes(read_array(&mut input.inner)?) {
            return Err(invalid("a record has a wrong checksum"));
        }
        Ok(record)
    }
}

fn write(value: &impl Wire, output: &mut impl Write) -> io::Result<()> {
    write_framed(&value.to_wire(), output)
}

fn read<T: Wire>(input: &mut impl Read) -> io::Result<T> {
    read_framed(input).map(T::from_wire)
}

fn write_optional(value: &Option<impl Wire>, output: &mut impl Write) -> io::Result<()> {
    output.write_all(&[value.is_some().into()])?;
    value.iter().try_for_each(|value| write(value, output))
}

fn read_optional<T: Wire>(input: &mut impl Read) -> io::Result<Option<T>> {
    let [is_present] = read_array(&mut *input)?;
    (is_present != 0).then(|| read(input)).transpose()
}

/// Writes a `RaftPayload` field by field, so that a large proposal goes to the file uncopied.
fn write_command(command: &Command, output: &mut impl Write) -> io::Result<()> {
    let head = Command {
        proposals: Vec::new(),
        ..*command
    }
    .to_wire()
    .encode_to_vec();
    let proposals = command.proposals.iter().map(|data| field_size(data.len()));
    let length = head.len() + proposals.sum::<usize>();
    write_length(field_size(length), &mut *output)?;
    let mut header = Vec::new();
    put_field_header::<{ raft_payload::COMMAND }>(&mut header, length);
    output.write_all(&header)?;
    output.write_all(&head)?;
    for data in &command.proposals {
        header.clear();
        put_field_header::<{ raft_command::PROPOSALS }>(&mut header, data.len());
        output.write_all(&header)?;
        output.write_all(data)?;
    }
    Ok(())
}

struct Counter(u64);

impl Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
