//! `Keyspace.Pipeline`: operations that share a call, and log entries or reads.

use belfry_keyspace::{Answer, Reply};
use belfry_proto::v1::{Operation, OperationKind, OperationResult, PipelineResponse};
use belfry_resp::put_command;
use belfry_store::{Batch, Outcome, Reads, of_a_read};
use bytes::Bytes;
use smallvec::{SmallVec, smallvec};
use tonic::Status;

use super::key_client::{Client, options};
use super::status::{key_refusal, unavailable, write_failure};

pub(super) async fn run(
    client: &Client<'_>,
    operations: &[Operation],
) -> Result<PipelineResponse, Status> {
    let mut response = PipelineResponse::default();
    response.results.reserve(operations.len());
    let (mut returned, mut has_written) = (0, false);
    for mut batch in batches(client, operations)? {
        while !batch.is_empty() && returned <= Answer::MAX {
            // Once a write has happened, no failure of the call may say that none has.
            let outcome = submit(client, &batch)
                .await
                .map_err(|status| match has_written {
                    true => Status::unknown(format!(
                        "only some operations have run: {}",
                        status.message()
                    )),
                    false => status,
                })?;
            has_written |= batch.writes();
            returned += outcome.answer.returned();
            response
                .results
                .extend(outcome.answer.replies().map(result));
            response.revision = outcome.revision;
            batch.advance(&outcome);
            outcome.pressure.relieve().await;
        }
    }
    response.results.resize_with(operations.len(), || {
        let cause = format!(
            "not run: the response has passed the limit of {} bytes",
            Answer::MAX
        );
        failure(&Status::resource_exhausted(cause))
    });
    Ok(response)
}

/// Checks all the operations before any runs.
fn batches(client: &Client<'_>, operations: &[Operation]) -> Result<Vec<Batch<'static>>, Status> {
    let (mut batches, mut encoded) = (Vec::<Batch>::new(), Vec::new());
    for operation in operations {
        let ttl = operation.ttl_ms.to_string();
        let words = words(operation, &ttl)?;
        let flags = client.admit(&words)?.flags;
        encoded.clear();
        put_command(&mut encoded, &words);
        let batch = match batches.last_mut() {
            Some(batch) if batch.takes_key(flags, encoded.len()) => batch,
            _ => batches.push_mut(Batch::new(client.db, client.node.raft.level())),
        };
        batch.add_key(flags, &encoded);
    }
    Ok(batches)
}

fn words<'a>(
    operation: &'a Operation,
    ttl_ms: &'a str,
) -> Result<SmallVec<[&'a [u8]; 10]>, Status> {
    let (key, field, value) = (
        &operation.key[..],
        &operation.field[..],
        &operation.value[..],
    );
    let options = |conditions| options(ttl_ms, operation.condition, conditions);
    Ok(match operation.kind() {
        OperationKind::Get => smallvec![&b"GET"[..], key],
        OperationKind::Delete => smallvec![&b"DEL"[..], key],
        OperationKind::HashGet => smallvec![&b"HGET"[..], key, field],
        OperationKind::HashDelete => smallvec![&b"HDEL"[..], key, field],
        OperationKind::Set => [&b"SET"[..], key, value]
            .into_iter()
            .chain(options(["NX", "XX"])?)
            .collect(),
        OperationKind::HashSet => [&b"HSETEX"[..], key]
            .into_iter()
            .chain(options(["FNX", "FXX"])?)
            .chain([&b"FIELDS"[..], b"1", field, value])
            .collect(),
        OperationKind::Unspecified => {
            return Err(Status::invalid_argument(format!(
                "unknown operation kind {}",
                operation.kind
            )));
        }
    })
}

async fn submit(client: &Client<'_>, batch: &Batch<'_>) -> Result<Box<Outcome>, Status> {
    let keys = &client.node.keys;
    let log = || keys.propose(batch, Default::default(), Bytes::new());
    if batch.writes() {
        return log().await.map_err(write_failure);
    }
    let read = keys.read(batch, Default::default(), Reads::Linearizable);
    match read.await.map_err(unavailable)? {
        Some(outcome) => Ok(outcome),
        None => log().await.map_err(of_a_read).map_err(unavailable),
    }
}

fn result(reply: Reply<'_>) -> OperationResult {
    let (found, value) = match reply {
        Reply::Data(value) => (true, Bytes::copy_from_slice(value)),
        Reply::Error(error) => return failure(&key_refusal(error.clone())),
        _ => (
            matches!(reply, Reply::Ok | Reply::Integer(1..)),
            Bytes::new(),
        ),
    };
    OperationResult {
        hit: found,
        value,
        ..Default::default()
    }
}

fn failure(status: &Status) -> OperationResult {
    OperationResult {
        error_code: status.code().into(),
        error: status.message().into(),
        ..Default::default()
    }
}
