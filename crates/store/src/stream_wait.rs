//! What `XREAD` and `XREADGROUP` wait for.

use std::time::Duration;

use belfry_keyspace::flags::Flags;
use belfry_keyspace::{Args, Command, Group, NEVER, Reader, Stream, StreamId, StreamRead};
use belfry_resp::put_command;

use crate::blocking::{Blocking, Readiness, Taking};

pub struct StreamWait<'a> {
    args: Args<'a>,
    read: StreamRead<'a>,
    flags: Flags,
    /// With each `$` replaced by the id that it stood for at the start.
    command: Vec<u8>,
    /// For `XREAD`, what each key is read after, if that is known to be worth waiting for.
    after: Vec<Option<StreamId>>,
}

impl<'a> StreamWait<'a> {
    /// `None` unless `args` are a valid stream read with `BLOCK`.
    pub fn new(args: Args<'a>) -> Option<Self> {
        let read = StreamRead::parse(args).ok()?;
        read.block_ms?;
        Some(Self {
            args,
            read,
            flags: Command::of(args)?.flags,
            command: Vec::new(),
            after: Vec::new(),
        })
    }

    fn group_readiness(&self, stream: &Stream, group: &Group) -> Readiness {
        if stream.has_after(group.last_delivered()) {
            return Readiness::Items(stream.lag(group).unwrap_or(1).clamp(1, u32::MAX.into()));
        }
        let due = |idle| Some(stream.oldest_claimable_ms(group)?.saturating_add(idle));
        Readiness::NotBefore(self.read.claim_idle_ms.and_then(due).unwrap_or(NEVER))
    }
}

impl Blocking for StreamWait<'_> {
    fn keys(&self) -> &[&[u8]] {
        self.read.keys
    }

    fn timeout(&self) -> Option<Duration> {
        let ms = self.read.block_ms.filter(|&ms| ms > 0);
        ms.map(Duration::from_millis)
    }

    fn taking(&self) -> Option<Taking> {
        let (group, _) = self.read.group?;
        // Readers that claim after different times are not ready together.
        let claim = self.read.claim_idle_ms.unwrap_or(NEVER).to_le_bytes();
        Some(Taking {
            queue: [&claim, group].concat().into(),
            count: self.read.count as u64,
            from_each_key: true,
        })
    }

    fn start(&mut self, db: &mut Reader<'_>) {
        if self.read.group.is_some() {
            return put_command(&mut self.command, self.args);
        }
        let mut ids = Vec::new();
        for (key, &id) in self.read.keys.iter().zip(self.read.ids) {
            let stream = db.stream(key);
            let last = stream.map(|stream| stream.map_or(StreamId::MIN, Stream::last_id));
            self.after.push(match (id, last.ok()) {
                (_, None) => None,
                (b"$", last) => last,
                (b"+", _) => Some(StreamId::MIN),
                _ => StreamId::parse(id),
            });
            ids.push(match self.after.last() {
                Some(Some(last)) if id == b"$" => last.to_string().into_bytes(),
                _ => id.to_vec(),
            });
        }
        let head = self.args[..self.args.len() - ids.len()].iter().copied();
        let words = Vec::from_iter(head.chain(ids.iter().map(Vec::as_slice)));
        put_command(&mut self.command, &words);
    }

    fn readiness(&self, db: &mut Reader<'_>, key: usize) -> Readiness {
        let stream = db.stream(self.read.keys[key]).ok().flatten();
        let Some((group, consumer)) = self.read.group else {
            return match self.after[key] {
                None => Readiness::Now,
                Some(id) if stream.is_some_and(|stream| stream.has_after(id)) => {
                    Readiness::Items(1)
                }
                Some(_) => Readiness::NotBefore(NEVER),
            };
        };
        match stream.and_then(|stream| Some((stream, stream.group(group)?))) {
            Some((stream, group)) if self.read.ids[key] == b">" && group.has_consumer(consumer) => {
                self.group_readiness(stream, group)
            }
            _ => Readiness::Now,
        }
    }

    fn command(&self) -> (Flags, &[u8]) {
        (self.flags, &self.command)
    }
}
