//! Takes apart the replies that describe a stream.

use belfry_keyspace::StreamId;
use belfry_resp::Value;

use super::key::{Element, Group, Pending, StreamState};
use crate::reply::Reply;

/// The reply of `XINFO STREAM FULL`, whose lists of entries and of pending ones may be cut short.
pub(super) struct StreamInfo {
    pub entries: Vec<Element>,
    pub state: Box<StreamState>,
    pub is_whole: bool,
}

impl StreamInfo {
    pub(super) fn parse(reply: Value) -> Option<Self> {
        let [
            length,
            last_id,
            added,
            max_deleted,
            duration,
            size,
            entries,
            groups,
        ] = reply.named([
            "length",
            "last-generated-id",
            "entries-added",
            "max-deleted-entry-id",
            "idmp-duration",
            "idmp-maxsize",
            "entries",
            "groups",
        ])?;
        let (length, entries) = (count(length)?, entries.each(entry)?);
        let mut is_whole = entries.len() as u64 == length;
        let groups = groups.each(|group| {
            let [name, last_id, read, pending_count, pending, consumers] = group.named([
                "name",
                "last-delivered-id",
                "entries-read",
                "pel-count",
                "pending",
                "consumers",
            ])?;
            let pending =
                pending.each(|reply| self::pending(reply, |time| (time > 0).then_some(time)))?;
            is_whole &= pending.len() as u64 == count(pending_count)?;
            Some(Group {
                name: name.bytes()?,
                last_delivered_id: id(last_id)?,
                entries_read: count(read),
                consumers: consumers
                    .each(|consumer| consumer.named(["name"]).and_then(|[name]| name.bytes()))?,
                pending,
            })
        })?;
        // Redis 6 has neither of the two counters.
        let state = Box::new(StreamState {
            last_id: id(last_id)?,
            entries_added: count(added).unwrap_or(length),
            max_deleted_id: id(max_deleted).unwrap_or_default(),
            groups,
            idempotence: count(duration).zip(count(size)),
            idempotent_ids: Vec::new(),
        });
        Some(Self {
            entries,
            state,
            is_whole,
        })
    }

    pub(super) fn into_elements(self) -> Vec<Element> {
        let first = Element::PendingIds(self.state.pending_ids());
        let last = Element::StreamState(self.state);
        [first]
            .into_iter()
            .chain(self.entries)
            .chain([last])
            .collect()
    }
}

pub(super) fn entry(reply: Value) -> Option<Element> {
    let [entry_id, fields] = reply.tuple()?;
    Some(Element::Entry {
        id: id(entry_id)?,
        fields: fields.each(Value::bytes)?,
    })
}

/// `delivered_at` reads the third element, and gives `None` for an entry that `XNACK` has released.
pub(super) fn pending(reply: Value, delivered_at: impl Fn(i64) -> Option<i64>) -> Option<Pending> {
    let [entry_id, consumer, time, deliveries] = reply.tuple()?;
    let (consumer, delivered_at) = (consumer.bytes()?, delivered_at(time.integer()?));
    Some(Pending {
        id: id(entry_id)?,
        consumer: (delivered_at.is_some() || !consumer.is_empty()).then_some(consumer),
        delivered_at: delivered_at.unwrap_or(0),
        deliveries: count(deliveries)?,
    })
}

fn id(reply: Value) -> Option<StreamId> {
    StreamId::parse(&reply.bytes()?)
}

fn count(reply: Value) -> Option<u64> {
    reply.integer()?.try_into().ok()
}
