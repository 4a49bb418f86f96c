//! A stream in a snapshot. Sealed blocks are named, not copied, and ids stay packed, so a long
//! stream loads about as fast as a short one. docs/storage.md describes it.

use std::io;

use super::id_list::{IdList, Mark, Run};
use super::segment::{Fields, Segment};
use super::{Group, Producers, Stream, StreamEntries, StreamId};
use crate::snapshot::{Input, Output};
use crate::{Block, BlockId};

/// Stands for a number that is not known.
const NONE: u64 = u64::MAX;

impl Output<'_> {
    pub(crate) fn stream(&mut self, stream: &Stream) -> io::Result<()> {
        self.id(stream.last_id)?;
        self.id(stream.max_deleted_id)?;
        self.numbers(&[stream.entries_added])?;
        self.segment(&stream.entries.newest)?;
        self.list(stream.entries.sealed.iter(), |out, sealed| {
            out.segment(sealed)
        })?;
        self.list(stream.groups(), Self::group)?;
        self.list(stream.producers.as_deref().into_iter(), Self::producers)
    }

    fn id(&mut self, id: StreamId) -> io::Result<()> {
        self.numbers(&[id.ms, id.seq])
    }

    fn list<T>(
        &mut self,
        mut items: impl Iterator<Item = T> + Clone,
        mut write: impl FnMut(&mut Self, T) -> io::Result<()>,
    ) -> io::Result<()> {
        self.numbers(&[items.clone().count() as u64])?;
        items.try_for_each(|item| write(self, item))
    }

    fn segment(&mut self, segment: &Segment) -> io::Result<()> {
        let (ids, run) = (&segment.ids, segment.ids.last_run);
        self.bytes(&ids.packed)?;
        self.list(ids.marks.iter(), |out, mark| {
            out.id(mark.first)?;
            out.numbers(&[mark.position.into(), mark.offset.into()])
        })?;
        self.numbers(&[ids.packed_runs.into(), ids.packed_ms])?;
        self.id(run.first)?;
        self.numbers(&[run.position.into(), run.len.into()])?;
        self.id(segment.last_id)?;
        self.numbers(&[segment.start, segment.live, segment.node_offset].map(u64::from))?;
        self.list(segment.deleted.iter(), |out, &word| out.numbers(&[word]))?;
        match &segment.fields {
            Fields::Open { bytes, ends } => {
                self.bytes(bytes)?;
                self.list(ends.iter(), |out, &end| out.numbers(&[end.into()]))
            }
            Fields::Sealed {
                block,
                average_bytes,
            } => {
                self.output.write_all(&block.id().to_bytes())?;
                self.numbers(&[u64::from(*average_bytes)])
            }
        }
    }

    fn group(&mut self, group: &Group) -> io::Result<()> {
        self.bytes(&group.name)?;
        self.id(group.last_delivered)?;
        self.numbers(&[group.entries_read.unwrap_or(NONE)])?;
        self.list(group.consumers(), |out, consumer| {
            out.bytes(&consumer.name)?;
            out.numbers(&[consumer.seen_ms, consumer.active_ms.unwrap_or(NONE)])
        })?;
        let names: Vec<_> = group.consumers().map(|consumer| &consumer.name).collect();
        self.numbers(&[group.pending_count() as u64])?;
        for pending in group.claim_order().filter_map(|id| group.pending(id)) {
            let owner = pending.owner.as_ref();
            let owner = owner.and_then(|name| names.binary_search(&name).ok());
            let owner = owner.map_or(NONE, |index| index as u64);
            self.id(pending.id)?;
            self.numbers(&[owner, pending.delivered_ms, pending.deliveries])?;
        }
        Ok(())
    }

    fn producers(&mut self, all: &Producers) -> io::Result<()> {
        self.numbers(&[all.duration_s, all.max_records])?;
        self.list(all.producers.iter(), |out, producer| {
            out.bytes(&producer.name)?;
            out.list(producer.records(), |out, record| {
                out.bytes(&record.name)?;
                out.id(record.id)?;
                out.numbers(&[record.at_ms])
            })
        })?;
        self.numbers(&[all.added, all.duplicates])?;
        self.bytes(&all.swept)
    }
}

impl Input<'_> {
    pub(crate) fn stream(&mut self) -> io::Result<Stream> {
        let mut stream = Stream {
            last_id: self.id()?,
            max_deleted_id: self.id()?,
            entries_added: self.number()?,
            entries: StreamEntries::starting_with(self.segment(Self::open_fields)?),
            ..Stream::default()
        };
        for _ in 0..self.number()? {
            (stream.entries).add_sealed(self.segment(Self::sealed_fields)?);
        }
        for _ in 0..self.number()? {
            stream.add_group(self.group()?);
        }
        stream.producers = self.list(Self::producers)?.pop().map(Box::new);
        Ok(stream)
    }

    fn id(&mut self) -> io::Result<StreamId> {
        Ok(StreamId::new(self.number()?, self.number()?))
    }

    fn small_number(&mut self) -> io::Result<u32> {
        u32::try_from(self.number()?).map_err(io::Error::other)
    }

    fn optional_number(&mut self) -> io::Result<Option<u64>> {
        Ok(Some(self.number()?).filter(|&number| number != NONE))
    }

    fn owned_bytes(&mut self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.bytes(&mut bytes)?;
        Ok(bytes)
    }

    fn list<T>(&mut self, read: impl Fn(&mut Self) -> io::Result<T>) -> io::Result<Vec<T>> {
        (0..self.number()?).map(|_| read(self)).collect()
    }

    fn segment(&mut self, fields: fn(&mut Self) -> io::Result<Fields>) -> io::Result<Segment> {
        let ids = IdList {
            packed: self.owned_bytes()?,
            marks: self.list(|input| {
                Ok(Mark {
                    first: input.id()?,
                    position: input.small_number()?,
                    offset: input.small_number()?,
                })
            })?,
            packed_runs: self.small_number()?,
            packed_ms: self.number()?,
            last_run: Run {
                first: self.id()?,
                position: self.small_number()?,
                len: self.small_number()?,
            },
        };
        Ok(Segment {
            ids,
            last_id: self.id()?,
            start: self.small_number()?,
            live: self.small_number()?,
            node_offset: self.small_number()?,
            deleted: self.list(Self::number)?,
            fields: fields(self)?,
        })
    }

    fn open_fields(&mut self) -> io::Result<Fields> {
        Ok(Fields::Open {
            bytes: self.owned_bytes()?,
            ends: self.list(Self::small_number)?,
        })
    }

    fn sealed_fields(&mut self) -> io::Result<Fields> {
        Ok(Fields::Sealed {
            block: Block::stored(BlockId::from_bytes(self.array()?)),
            average_bytes: self.small_number()?,
        })
    }

    fn group(&mut self) -> io::Result<Group> {
        let mut group = Group::new(&self.owned_bytes()?, self.id()?, self.optional_number()?);
        let mut names = Vec::new();
        for _ in 0..self.number()? {
            let name = self.owned_bytes()?;
            group.see_consumer(&name, self.number()?);
            if let Some(active_ms) = self.optional_number()? {
                group.set_active(&name, active_ms);
            }
            names.push(name);
        }
        for _ in 0..self.number()? {
            let (id, owner) = (self.id()?, self.optional_number()?);
            let owner = owner.and_then(|index| Some(&names.get(index as usize)?[..]));
            group.assign(id, owner, self.number()?, self.number()?);
        }
        Ok(group)
    }

    fn producers(&mut self) -> io::Result<Producers> {
        let mut all = Producers::default();
        all.configure(self.number()?, self.number()?);
        for _ in 0..self.number()? {
            let producer = self.owned_bytes()?;
            for _ in 0..self.number()? {
                all.record(&producer, &self.owned_bytes()?, self.id()?, self.number()?);
            }
        }
        (all.added, all.duplicates) = (self.number()?, self.number()?);
        all.swept = self.owned_bytes()?.into();
        Ok(all)
    }
}
