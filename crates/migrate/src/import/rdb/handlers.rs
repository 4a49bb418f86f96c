//! What librdb calls as it reads.

use std::mem;

use belfry_keyspace::StreamId;
use foldhash::HashMap;
use librdb::{
    DataType, KeyInfo, RdbHandlers, Result, StreamConsumerMeta, StreamGroupMeta, StreamIdmpMeta,
    StreamMeta, StreamPendingEntry,
};
use tokio::runtime::Handle;

use crate::RdbError;
use crate::import::Reason;
use crate::import::feed::Feed;
use crate::import::key::{Element, Group, Key, Kind, Pending, Sink, StreamState};

/// The first reading.
#[derive(Default)]
pub(super) struct Survey {
    pub keys: u64,
    /// By the key's number. The file has them after the entries, and they are needed before.
    pending_ids: HashMap<u64, Vec<StreamId>>,
}

impl RdbHandlers for Survey {
    fn handle_new_key(&mut self, _: &[u8], _: &KeyInfo) -> Result<()> {
        self.keys += 1;
        Ok(())
    }

    fn handle_stream_cgroup_pending_entry(&mut self, entry: &StreamPendingEntry) -> Result<()> {
        self.pending_ids
            .entry(self.keys)
            .or_default()
            .push(stream_id(&entry.id));
        Ok(())
    }
}

/// The second reading.
pub(super) struct Loader {
    feed: Feed,
    runtime: Handle,
    survey: Survey,
    db: u32,
    keys: u64,
    /// The name of a module's key, whose type comes later.
    module_key: Vec<u8>,
    entry_fields: Vec<Vec<u8>>,
    stream: Option<Box<StreamState>>,
    producer: Vec<u8>,
}

impl Loader {
    pub(super) fn new(feed: Feed, survey: Survey, runtime: Handle) -> Self {
        Self {
            feed,
            runtime,
            survey,
            db: 0,
            keys: 0,
            module_key: Vec::new(),
            entry_fields: Vec::new(),
            stream: None,
            producer: Vec::new(),
        }
    }

    fn push(&mut self, element: Element) -> Result<()> {
        self.runtime.block_on(self.feed.push(element));
        Ok(())
    }

    fn with_stream(&mut self, change: impl FnOnce(&mut StreamState)) -> Result<()> {
        change(self.stream.get_or_insert_default());
        Ok(())
    }

    fn with_group(&mut self, change: impl FnOnce(&mut Group)) -> Result<()> {
        self.with_stream(|stream| stream.groups.last_mut().map_or((), change))
    }
}

impl RdbHandlers for Loader {
    fn handle_new_db(&mut self, db: i32) -> Result<()> {
        self.db = db.cast_unsigned();
        Ok(())
    }

    fn handle_new_key(&mut self, name: &[u8], info: &KeyInfo) -> Result<()> {
        if self.feed.is_closed() {
            return Err(librdb::RdbError::handler(RdbError::Stopped));
        }
        self.keys += 1;
        let kind = match info.data_type {
            DataType::String => Kind::String,
            DataType::List => Kind::List,
            DataType::Set => Kind::Set,
            DataType::Zset => Kind::SortedSet,
            DataType::Hash => Kind::Hash,
            DataType::Stream => Kind::Stream,
            DataType::Module => {
                self.module_key = name.to_vec();
                return Ok(());
            }
            other => {
                let type_name = format!("{other:?}").to_lowercase();
                self.feed
                    .skip(self.db, name, &type_name, Reason::UnsupportedType);
                return Ok(());
            }
        };
        self.feed.begin(Key {
            db: self.db,
            name: name.to_vec(),
            kind,
            expires_at: info.expire_time_ms,
        });
        let pending_ids = self.survey.pending_ids.remove(&self.keys);
        pending_ids.map_or(Ok(()), |ids| self.push(Element::PendingIds(ids)))
    }

    fn handle_end_key(&mut self) -> Result<()> {
        if let Some(state) = self.stream.take() {
            self.push(Element::StreamState(state))?;
        }
        self.runtime.block_on(self.feed.end());
        Ok(())
    }

    fn handle_end_rdb(&mut self) -> Result<()> {
        self.runtime.block_on(self.feed.flush());
        Ok(())
    }

    fn handle_string_value(&mut self, value: &[u8]) -> Result<()> {
        self.push(Element::Plain(value.to_vec()))
    }

    fn handle_list_item(&mut self, item: &[u8]) -> Result<()> {
        self.handle_string_value(item)
    }

    fn handle_set_member(&mut self, member: &[u8]) -> Result<()> {
        self.handle_string_value(member)
    }

    fn handle_zset_member(&mut self, member: &[u8], score: f64) -> Result<()> {
        self.push(Element::Scored {
            member: member.to_vec(),
            score,
        })
    }

    fn handle_hash_field(&mut self, name: &[u8], value: &[u8], expires_at: i64) -> Result<()> {
        let expires_at = (expires_at >= 0).then_some(expires_at);
        self.push(Element::Field {
            name: name.to_vec(),
            value: value.to_vec(),
            expires_at,
        })
    }

    fn handle_function(&mut self, _: &[u8]) -> Result<()> {
        self.feed.context.report.lock().leave_out_functions(1);
        Ok(())
    }

    fn handle_module(&mut self, type_name: &[u8], _: usize) -> Result<()> {
        let type_name = String::from_utf8_lossy(type_name);
        self.feed.skip(
            self.db,
            &self.module_key,
            &type_name,
            Reason::UnsupportedType,
        );
        Ok(())
    }

    fn handle_stream_item(
        &mut self,
        id: &librdb::StreamId,
        name: &[u8],
        value: &[u8],
        left: i64,
    ) -> Result<()> {
        self.entry_fields.extend([name.to_vec(), value.to_vec()]);
        if left > 0 {
            return Ok(());
        }
        let fields = mem::take(&mut self.entry_fields);
        self.push(Element::Entry {
            id: stream_id(id),
            fields,
        })
    }

    fn handle_stream_metadata(&mut self, meta: &StreamMeta) -> Result<()> {
        self.with_stream(|stream| {
            stream.last_id = stream_id(&meta.last_id);
            stream.entries_added = meta.entries_added;
            stream.max_deleted_id = stream_id(&meta.max_del_entry_id);
        })
    }

    fn handle_stream_new_cgroup(&mut self, name: &[u8], meta: &StreamGroupMeta) -> Result<()> {
        let group = Group {
            name: name.to_vec(),
            last_delivered_id: stream_id(&meta.last_id),
            entries_read: meta.entries_read.try_into().ok(),
            consumers: Vec::new(),
            pending: Vec::new(),
        };
        self.with_stream(|stream| stream.groups.push(group))
    }

    fn handle_stream_cgroup_pending_entry(&mut self, entry: &StreamPendingEntry) -> Result<()> {
        let pending = Pending {
            id: stream_id(&entry.id),
            consumer: None,
            delivered_at: entry.delivery_time.cast_signed(),
            deliveries: entry.delivery_count,
        };
        self.with_group(|group| group.pending.push(pending))
    }

    fn handle_stream_new_consumer(&mut self, name: &[u8], _: &StreamConsumerMeta) -> Result<()> {
        self.with_group(|group| group.consumers.push(name.to_vec()))
    }

    fn handle_stream_consumer_pending_entry(&mut self, id: &librdb::StreamId) -> Result<()> {
        self.with_group(|group| {
            if let Ok(at) = group
                .pending
                .binary_search_by_key(&stream_id(id), |pending| pending.id)
            {
                group.pending[at].consumer = group.consumers.last().cloned();
            }
        })
    }

    fn handle_stream_idmp_meta(&mut self, meta: &StreamIdmpMeta) -> Result<()> {
        self.with_stream(|stream| stream.idempotence = Some((meta.duration, meta.max_entries)))
    }

    fn handle_stream_idmp_producer(&mut self, producer: &[u8], _: u64) -> Result<()> {
        self.producer = producer.to_vec();
        Ok(())
    }

    fn handle_stream_idmp_entry(&mut self, name: &[u8], id: &librdb::StreamId) -> Result<()> {
        let record = (self.producer.clone(), name.to_vec(), stream_id(id));
        self.with_stream(|stream| stream.idempotent_ids.push(record))
    }
}

fn stream_id(id: &librdb::StreamId) -> StreamId {
    StreamId::new(id.ms, id.seq)
}
