//! `Append` and `AppendStream`. A request is one transaction of `XADD`s, which all get the same time
//! and so consecutive ids. Only the first carries the producer: if it is a repeat, the rest do not run.

use std::sync::Arc;

use belfry_config::User;
use belfry_keyspace::{Reply, StreamId};
use belfry_proto::encoded::{MAX_ELEMENTS, Undecoded};
use belfry_proto::fields::{Field, read_fields};
use belfry_proto::numbers::{append_request, append_stream_request, field, new_entry};
use belfry_proto::v1::AppendStreamResponse;
use belfry_resp::put_command;
use belfry_store::Batch;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use tonic::{Status, Streaming};

use super::calls::{command, malformed, write_batch};
use crate::access;
use crate::grpc::key_client::{check_name, database};
use crate::grpc::status::{key_refusal, too_many_elements};
use crate::node::{Node, Phase};
use crate::publish::ShuttingDown;

/// No more of a stream's waiting requests join a batch of this size.
const BATCH_BYTES: usize = 1 << 20;
const BATCH_REQUESTS: usize = 4096;

/// An `AppendRequest`, borrowed from its wire form.
#[derive(Default)]
struct Append<'a> {
    db: u32,
    key: &'a [u8],
    max_length: u64,
    producer: &'a [u8],
    sequence: u64,
    /// The names and values of all entries.
    words: Vec<&'a [u8]>,
    /// Where each entry's end.
    ends: Vec<usize>,
}

impl<'a> Append<'a> {
    fn merge(&mut self, number: u32, value: Field<'a>) -> Option<()> {
        match (number, value) {
            (append_request::DB, Field::Number(db)) => self.db = db.try_into().ok()?,
            (append_request::KEY, Field::Bytes(key)) => self.key = key,
            (append_request::MAX_LENGTH, Field::Number(length)) => self.max_length = length,
            (append_request::PRODUCER, Field::Bytes(producer)) => self.producer = producer,
            (append_request::SEQUENCE, Field::Number(sequence)) => self.sequence = sequence,
            (append_request::ENTRIES, Field::Bytes(entry)) if !self.has_too_many() => {
                read_fields(entry, |number, value| match (number, value) {
                    (new_entry::FIELDS, Field::Bytes(field)) => self.merge_field(field),
                    _ => Some(()),
                })?;
                self.ends.push(self.words.len());
            }
            _ => {}
        }
        Some(())
    }

    fn merge_field(&mut self, encoded: &'a [u8]) -> Option<()> {
        let mut pair = [&[][..]; 2];
        read_fields(encoded, |number, value| {
            match (number, value) {
                (field::NAME, Field::Bytes(name)) => pair[0] = name,
                (field::VALUE, Field::Bytes(value)) => pair[1] = value,
                _ => {}
            }
            Some(())
        })?;
        if !self.has_too_many() {
            self.words.extend(pair);
        }
        Some(())
    }

    fn has_too_many(&self) -> bool {
        self.words.len() + self.ends.len() > MAX_ELEMENTS
    }

    fn entries(&self) -> impl Iterator<Item = &[&'a [u8]]> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        (starts.zip(&self.ends)).map(|(start, &end)| &self.words[start..end])
    }

    /// Refuses whatever would fail only some of the entries.
    fn check(&self, node: &Node, user: &User) -> Result<(), Status> {
        let words = [b"XADD", self.key];
        access::keys(user, command(&words), &words)?;
        check_name(node, self.key)?;
        check_name(node, self.producer)?;
        if self.has_too_many() {
            return Err(too_many_elements());
        }
        if self.ends.is_empty() {
            return Err(Status::invalid_argument("give at least one entry"));
        }
        let (most, mut total) = (node.settings.max_payload, 0);
        for (index, entry) in self.entries().enumerate() {
            let size: usize = entry.iter().map(|word| word.len()).sum();
            total += size + self.key.len();
            let complaint = match entry {
                [] => "has no fields".to_owned(),
                _ if size > most => format!("is larger than max-payload ({most} bytes)"),
                _ if total > node.settings.max_command => {
                    "takes the request past max-command, with the key counted for each".to_owned()
                }
                _ => continue,
            };
            return Err(Status::invalid_argument(format!(
                "entry {index} {complaint}"
            )));
        }
        Ok(())
    }

    /// Its replies are OK and then each id, or the first id alone for a repeat. An error ends them.
    fn add_to(&self, batch: &mut Batch<'_>, node: &Node, user: &User) -> Result<(), Status> {
        self.check(node, user)?;
        let db = database(self.db)?.to_string();
        let flags = command(&[b"XADD"]).flags;
        let sequence = self.sequence.to_string();
        let max_length = self.max_length.min(i64::MAX as u64).to_string();
        let (mut words, mut encoded) = (Vec::new(), Vec::new());
        put_command(&mut encoded, &["SELECT", &db]);
        batch.add_select(&encoded);
        batch.begin_transaction(false);
        for (index, entry) in self.entries().enumerate() {
            words.clear();
            words.extend([b"XADD", self.key]);
            if index == 0 && !self.producer.is_empty() {
                words.extend([b"IDMP", self.producer, sequence.as_bytes()]);
            }
            if index + 1 == self.ends.len() && self.max_length > 0 {
                words.extend([&b"MAXLEN"[..], b"~", max_length.as_bytes(), b"LIMIT", b"0"]);
            }
            words.push(b"*");
            words.extend(entry);
            encoded.clear();
            put_command(&mut encoded, &words);
            batch.add_key(flags, &encoded);
            if index == 0 {
                batch.add_if_changed();
            }
        }
        batch.end_transaction();
        Ok(())
    }
}

/// Runs the requests in `batch`, and gives each one's first id.
async fn run(node: &Node, mut batch: Batch<'_>) -> Result<Vec<Result<StreamId, Status>>, Status> {
    let (mut results, mut is_first) = (Vec::new(), false);
    while !batch.is_empty() {
        let mut outcome = write_batch(node, &batch).await?;
        batch.advance(&outcome);
        for reply in outcome.answer.replies() {
            match reply {
                Reply::Ok => is_first = true,
                Reply::Id(id) if std::mem::take(&mut is_first) => results.push(Ok(id)),
                Reply::Error(error) => {
                    is_first = false;
                    results.push(Err(key_refusal(error.clone())));
                }
                _ => {}
            }
        }
        std::mem::take(&mut outcome.pressure).relieve().await;
    }
    Ok(results)
}

pub(super) async fn one(node: &Node, user: &User, request: &Undecoded) -> Result<StreamId, Status> {
    let (mut append, mut batch) = (Append::default(), Batch::new(0, node.raft.level()));
    let read = request.read_fields(|number, value| append.merge(number, value));
    read.ok_or_else(malformed)?;
    append.add_to(&mut batch, node, user)?;
    run(node, batch).await?.pop().ok_or_else(malformed)?
}

/// It has one batch in the store at a time, so that nothing follows a request that may have failed.
pub(super) fn each(
    node: Arc<Node>,
    user: Arc<User>,
    requests: Streaming<Undecoded>,
) -> BoxStream<'static, Result<AppendStreamResponse, Status>> {
    let batches = stream::unfold(Some((node, user, requests)), async |state| {
        let (node, user, mut requests) = state?;
        let mut next = tokio::select! {
            biased;
            () = node.reached(Phase::Draining) => Some(Err(ShuttingDown.into())),
            next = requests.next() => next,
        };
        let (mut batch, mut refusals) = (Batch::new(0, node.raft.level()), Vec::new());
        let ending = loop {
            match next {
                Some(Ok(request)) => refusals.push(add_wrapped(&mut batch, &node, &user, &request)),
                Some(Err(status)) => break Some(Some(status)),
                None => break Some(None),
            }
            let has_room = batch.remaining().len() < BATCH_BYTES && refusals.len() < BATCH_REQUESTS;
            match has_room.then(|| requests.next().now_or_never()).flatten() {
                Some(ready) => next = ready,
                None => break None,
            }
        };
        let mut results = match run(&node, batch).await {
            Ok(results) => results.into_iter(),
            Err(status) => return Some((vec![Err(status)], None)),
        };
        let result = |added: Result<(), Status>| {
            added.and_then(|()| results.next().ok_or_else(malformed)?)
        };
        let responses = refusals.into_iter().map(result).map(response).map(Ok);
        let state = ending.is_none().then_some((node, user, requests));
        Some((responses.chain(ending.flatten().map(Err)).collect(), state))
    });
    batches.flat_map(stream::iter).boxed()
}

fn add_wrapped(
    batch: &mut Batch<'_>,
    node: &Node,
    user: &User,
    request: &Undecoded,
) -> Result<(), Status> {
    let mut append = Append::default();
    let read = request.read_fields(|number, value| match (number, value) {
        (append_stream_request::APPEND, Field::Bytes(inner)) => {
            read_fields(inner, |number, value| append.merge(number, value))
        }
        _ => Some(()),
    });
    read.ok_or_else(malformed)?;
    append.add_to(batch, node, user)
}

fn response(result: Result<StreamId, Status>) -> AppendStreamResponse {
    match result {
        Ok(id) => AppendStreamResponse {
            id: id.to_string(),
            ..Default::default()
        },
        Err(status) => AppendStreamResponse {
            id: String::new(),
            code: status.code().into(),
            reason: status.message().to_owned(),
        },
    }
}
