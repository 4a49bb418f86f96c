//! `Keyspace.Watch`: a snapshot if asked for, and then changes, cut into responses that fit.

use std::sync::Arc;
use std::time::Duration;

use belfry_config::User;
use belfry_keyspace::{
    Change, Changed, CollectionKind, Entries, Field, FieldsChanged, Table, TextRef, Value, ValueRef,
};
use belfry_proto::v1::watch_request::Start;
use belfry_proto::v1::{Event, EventKind, FieldChange, WatchRequest, WatchResponse};
use belfry_store::{Reads, Scope, TooOld, Watcher};
use bytes::Bytes;
use prost::Message;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::key_client::{check_name, expires_at};
use super::pieces::BATCH_BYTES;
use super::responses::USUAL_RESPONSE_BYTES;
use super::status::unavailable;
use crate::access;
use crate::node::{Node, Phase};
use crate::publish::ShuttingDown;

const MIN_RESPONSE_BYTES: usize = 64 * 1024;
/// Room for the tags, lengths and flags around an event or a field.
const FRAMING: usize = 32;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

pub(super) type Responses = ReceiverStream<Result<WatchResponse, Status>>;

pub(super) async fn open(
    node: &Arc<Node>,
    user: Arc<User>,
    db: u8,
    request: WatchRequest,
) -> Result<Responses, Status> {
    check_name(node, &request.key)?;
    if !request.prefix {
        access::read(&user, &request.key)?;
    }
    let limit = match request.max_response_bytes as usize {
        0 => USUAL_RESPONSE_BYTES,
        limit @ MIN_RESPONSE_BYTES.. => limit,
        _ => {
            return Err(Status::invalid_argument(format!(
                "max_response_bytes is below {MIN_RESPONSE_BYTES}"
            )));
        }
    };
    let (start, snapshot) = starting_point(node, db, &request).await?;
    let history = history(node);
    let scope = Scope {
        db,
        key: request.key[..].into(),
        is_prefix: request.prefix,
    };
    let watcher = node
        .keys
        .store
        .watch(scope.clone(), start)
        .map_err(too_old)?;

    let (sender, receiver) = mpsc::channel(1);
    let node = Arc::clone(node);
    let mut writer = ResponseWriter {
        sender: sender.clone(),
        user,
        limit,
        history,
        response: WatchResponse::default(),
        size: 0,
        patience: node.settings.keepalive,
    };
    tokio::spawn(async move {
        let follow = async move {
            if let Some(entries) = snapshot {
                writer.send_snapshot(entries, &scope).await?;
            }
            writer.follow(&watcher, start).await
        };
        let outcome = tokio::select! {
            outcome = follow => outcome,
            () = node.reached(Phase::Draining) => Err(ShuttingDown.into()),
            () = sender.closed() => return,
        };
        if let Err(status) = outcome {
            let _ = sender.send(Err(status)).await;
        }
    });
    Ok(ReceiverStream::new(receiver))
}

/// The revision after which changes are sent, and the snapshot at it if one is wanted.
async fn starting_point(
    node: &Node,
    db: u8,
    request: &WatchRequest,
) -> Result<(u64, Option<Table>), Status> {
    let start = request.start;
    if let Some(Start::AfterRevision(after)) = start
        && history(node) != 0
        && after <= node.keys.store.revision()
    {
        check_history(node, request)?;
        return Ok((after, None));
    }
    let view = node
        .keys
        .view(Reads::Linearizable)
        .await
        .map_err(unavailable)?;
    check_history(node, request)?;
    let latest = view.revision();
    match start {
        Some(Start::AfterRevision(after)) if after > latest => Err(Status::out_of_range(format!(
            "revision {after} is yet to come: the keyspace is at {latest}"
        ))),
        Some(Start::AfterRevision(after)) => Ok((after, None)),
        Some(Start::Snapshot(true)) => Ok((latest, Some(view.entries(db).clone()))),
        Some(Start::Snapshot(false)) | None => Ok((latest, None)),
    }
}

fn too_old(error: TooOld) -> Status {
    Status::out_of_range(error.to_string())
}

/// Names the history that revisions count in. 0 until this node has joined a cluster.
pub(super) fn history(node: &Node) -> u64 {
    node.raft.status().borrow().cluster_id.unwrap_or(0)
}

fn check_history(node: &Node, request: &WatchRequest) -> Result<(), Status> {
    let (theirs, ours) = (request.history, history(node));
    if matches!(request.start, Some(Start::AfterRevision(_))) && theirs != 0 && theirs != ours {
        return Err(Status::out_of_range(format!(
            "the position is in history {theirs:016x}, not this cluster's {ours:016x}: \
             it is from another cluster, or from before a wipe, restore or recovery"
        )));
    }
    Ok(())
}

/// Fills responses and sends them.
struct ResponseWriter {
    sender: mpsc::Sender<Result<WatchResponse, Status>>,
    user: Arc<User>,
    limit: usize,
    history: u64,
    response: WatchResponse,
    size: usize,
    /// How long a client may leave its snapshot unread, which keeps old data alive.
    patience: Duration,
}

impl ResponseWriter {
    async fn send_snapshot(&mut self, entries: Table, scope: &Scope) -> Result<(), Status> {
        self.flush().await?;
        let all = scope
            .is_prefix
            .then(|| entries.iter())
            .into_iter()
            .flatten();
        for entry in all.chain(entries.get(&scope.key).filter(|_| !scope.is_prefix)) {
            if scope.covers(entry.key) && self.user.may_read(entry.key) {
                let event = event(0, entry.key, "", entry.deadline);
                self.add_value(event, entry.value).await?;
            }
            tokio::task::consume_budget().await;
        }
        if !self.response.events.is_empty() {
            self.flush().await?;
        }
        self.response.snapshot_end = true;
        Ok(())
    }

    async fn follow(&mut self, watcher: &Watcher, start: u64) -> Result<(), Status> {
        self.response.revision = Some(start);
        self.flush().await?;
        let (mut sent, mut next_mark) = (start, Instant::now() + PROGRESS_INTERVAL);
        loop {
            let _ = timeout_at(next_mark, watcher.changed()).await;
            let unread = watcher.read().map_err(too_old)?;
            let revision = unread.revision;
            for change in unread.changes() {
                self.add_change(&change).await?;
                self.response.revision = Some(change.revision);
            }
            drop(unread);
            self.response.revision = Some(revision);
            let is_mark_due = Instant::now() >= next_mark;
            if !self.response.events.is_empty() || is_mark_due && revision > sent {
                self.flush().await?;
                sent = revision;
            }
            if is_mark_due {
                next_mark = Instant::now() + PROGRESS_INTERVAL;
            }
            tokio::task::consume_budget().await;
        }
    }

    async fn add_change(&mut self, change: &Change<'_>) -> Result<(), Status> {
        let mut event = event(change.revision, change.key, change.name, change.deadline);
        let (kind, fields) = match change.what.clone() {
            Changed::Flushed => (EventKind::Flushed, Entries::default()),
            Changed::Swapped => {
                self.flush().await?;
                return Err(Status::out_of_range(
                    "SWAPDB replaced the database: start again with a snapshot",
                ));
            }
            _ if !self.user.may_read(change.key) => return Ok(()),
            Changed::Set(value) => return self.add_value(event, value).await,
            Changed::Stream => (EventKind::StreamChanged, Entries::default()),
            Changed::Collection(kind) => (collection_changed(kind), Entries::default()),
            Changed::Deleted => (EventKind::Deleted, Entries::default()),
            Changed::Expired(_) => (EventKind::Expired, Entries::default()),
            Changed::Deadline => (EventKind::TtlChanged, Entries::default()),
            Changed::Fields(FieldsChanged::Set, fields) => (EventKind::FieldsSet, fields),
            Changed::Fields(FieldsChanged::Deleted, fields) => (EventKind::FieldsDeleted, fields),
            Changed::Fields(FieldsChanged::Expired, fields) => (EventKind::FieldsExpired, fields),
            Changed::Fields(FieldsChanged::Deadline, fields) => {
                (EventKind::FieldsTtlChanged, fields)
            }
        };
        event.set_kind(kind);
        self.add_fields(event, fields.map(Field::from)).await
    }

    async fn add_value(&mut self, mut event: Event, value: ValueRef<'_>) -> Result<(), Status> {
        let text = match value {
            ValueRef::Inline(bytes) => TextRef::Whole(bytes),
            ValueRef::Shared(Value::Text(text)) => text.borrowed(),
            ValueRef::Shared(Value::Hash(hash)) => {
                event.set_kind(EventKind::HashReplaced);
                return self.add_fields(event, hash.iter()).await;
            }
            ValueRef::Shared(
                Value::Stream(_) | Value::List(_) | Value::Set(_) | Value::SortedSet(_),
            ) => {
                let collection = value.collection().map(|(kind, _)| collection_changed(kind));
                event.set_kind(collection.unwrap_or(EventKind::StreamChanged));
                return self.add(event).await;
            }
        };
        event.set_kind(EventKind::Set);
        event.value_omitted = event.encoded_len() + text.len() + FRAMING > self.limit;
        if !event.value_omitted {
            event.value = text.bytes().into_owned().into();
        }
        self.add(event).await
    }

    /// Adds `head` with `fields`, in as many parts as it takes.
    async fn add_fields(
        &mut self,
        head: Event,
        fields: impl Iterator<Item = Field<'_>>,
    ) -> Result<(), Status> {
        let are_gone = matches!(
            head.kind(),
            EventKind::FieldsDeleted | EventKind::FieldsExpired
        );
        let room = self.limit.saturating_sub(head.encoded_len() + FRAMING);
        let (mut part, mut size) = (head.clone(), 0);
        for field in fields {
            let value_omitted = !are_gone && field.name.len() + field.value.len() + FRAMING > room;
            let value = if are_gone || value_omitted {
                &[]
            } else {
                field.value
            };
            let field_size = field.name.len() + value.len() + FRAMING;
            if size > 0 && size + field_size > room {
                part.continued = true;
                self.add(std::mem::replace(&mut part, head.clone())).await?;
                self.flush().await?;
                size = 0;
            }
            size += field_size;
            part.fields.push(FieldChange {
                name: Bytes::copy_from_slice(field.name),
                value: Bytes::copy_from_slice(value),
                value_omitted,
                expires_at_ms: expires_at(field.deadline).filter(|_| !are_gone),
            });
        }
        self.add(part).await
    }

    async fn add(&mut self, event: Event) -> Result<(), Status> {
        let size = event.encoded_len() + FRAMING;
        if self.size > 0 && self.size + size > self.limit.min(BATCH_BYTES) {
            self.flush().await?;
        }
        self.size += size;
        self.response.events.push(event);
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Status> {
        let revision = self.response.revision;
        let response = WatchResponse {
            history: revision.map_or(0, |_| self.history),
            ..std::mem::take(&mut self.response)
        };
        (self.size, self.response.revision) = (0, revision);
        let patience = revision.map_or(self.patience, |_| Duration::MAX);
        let Ok(sent) = timeout(patience, self.sender.send(Ok(response))).await else {
            let complaint = "the snapshot was left unread for longer than keepalive";
            tracing::info!("ending a watch: {complaint}");
            return Err(Status::resource_exhausted(complaint));
        };
        sent.map_err(|_| Status::cancelled("the client has gone"))
    }
}

fn collection_changed(kind: CollectionKind) -> EventKind {
    match kind {
        CollectionKind::List => EventKind::ListChanged,
        CollectionKind::Set => EventKind::SetChanged,
        CollectionKind::SortedSet => EventKind::SortedSetChanged,
    }
}

fn event(revision: u64, key: &[u8], name: &str, deadline: u64) -> Event {
    Event {
        revision,
        key: Bytes::copy_from_slice(key),
        name: name.to_owned(),
        expires_at_ms: expires_at(deadline),
        ..Event::default()
    }
}
