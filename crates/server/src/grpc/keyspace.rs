//! The `Keyspace` service. Its writes are the Redis commands that they resemble.

use std::sync::Arc;

use belfry_config::User;
use belfry_keyspace::{Command, DATABASES, Error, NEVER, Reader, Reply};
use belfry_proto::encoded::Bounded;
use belfry_proto::encoded::keyspace_server::Keyspace;
use belfry_proto::v1::{
    Condition, DeleteRequest, DeleteResponse, Field, GetRequest, GetResponse, HashDeleteRequest,
    HashDeleteResponse, HashGetRequest, HashGetResponse, HashSetRequest, HashSetResponse,
    SetRequest, SetResponse, UNWRITTEN_TRAILER, WatchRequest,
};
use belfry_resp::put_command;
use belfry_store::{Batch, Outcome, Reads, of_a_read};
use bytes::Bytes;
use tonic::{Request, Response, Status};

use super::pubsub::within_bounds;
use super::{Caller, watch};
use crate::access;
use crate::node::Node;

pub(super) struct Service(pub Arc<Node>);

type Answered<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Keyspace for Service {
    type WatchStream = watch::Responses;

    async fn get(&self, request: Request<GetRequest>) -> Answered<GetResponse> {
        let caller = Caller::of(&request)?;
        let GetRequest { db, key, local } = request.get_ref();
        let client = Client::of(&self.0, caller, *db)?;
        let look = |db: &mut Reader| {
            let Some(entry) = db.entry(key) else {
                return Ok((None, None));
            };
            let value = entry.value.text()?.bytes().into_owned();
            Ok((Some(value.into()), expires_at(entry.deadline)))
        };
        let ((value, expires_at_ms), revision) = client.read(key, *local, look).await?;
        Ok(Response::new(GetResponse {
            value,
            expires_at_ms,
            revision,
            history: watch::history(&self.0),
        }))
    }

    async fn set(&self, request: Request<SetRequest>) -> Answered<SetResponse> {
        let caller = Caller::of(&request)?;
        let SetRequest {
            db,
            key,
            value,
            ttl_ms,
            condition,
        } = request.get_ref();
        let ttl = ttl_ms.to_string();
        let mut words = vec![&b"SET"[..], key, value];
        words.extend(options(&ttl, *condition, ["NX", "XX"])?);
        let (count, revision) = Client::of(&self.0, caller, *db)?.write(&words).await?;
        Ok(Response::new(SetResponse {
            written: count == 1,
            revision,
        }))
    }

    async fn delete(&self, request: Request<Bounded<DeleteRequest>>) -> Answered<DeleteResponse> {
        let caller = Caller::of(&request)?;
        let DeleteRequest { db, keys } = &within_bounds(request.into_inner())?;
        let words = with_names(&[b"DEL"], keys)?;
        let (count, revision) = Client::of(&self.0, caller, *db)?.write(&words).await?;
        Ok(Response::new(DeleteResponse {
            deleted: count,
            revision,
        }))
    }

    async fn hash_get(
        &self,
        request: Request<Bounded<HashGetRequest>>,
    ) -> Answered<HashGetResponse> {
        let caller = Caller::of(&request)?;
        let HashGetRequest {
            db,
            key,
            fields: names,
            local,
        } = &within_bounds(request.into_inner())?;
        let client = Client::of(&self.0, caller, *db)?;
        let (hash, revision) = client
            .read(key, *local, |db| {
                Ok(db.hash(key)?.map(|hash| hash.into_owned()))
            })
            .await?;
        let found: Vec<_> = match (&hash, &names[..]) {
            (None, _) => Vec::new(),
            (Some(hash), []) => hash.iter().collect(),
            (Some(hash), names) => names.iter().filter_map(|name| hash.get(name)).collect(),
        };
        let most = belfry_keyspace::Answer::MAX;
        if found
            .iter()
            .map(|field| field.name.len() + field.value.len())
            .sum::<usize>()
            > most
        {
            return Err(Status::resource_exhausted(format!(
                "the response would pass the limit of {most} bytes"
            )));
        }
        let copy = |field: belfry_keyspace::Field| Field {
            name: Bytes::copy_from_slice(field.name),
            value: Bytes::copy_from_slice(field.value),
        };
        Ok(Response::new(HashGetResponse {
            fields: found.into_iter().map(copy).collect(),
            revision,
            history: watch::history(&self.0),
        }))
    }

    async fn hash_set(
        &self,
        request: Request<Bounded<HashSetRequest>>,
    ) -> Answered<HashSetResponse> {
        let caller = Caller::of(&request)?;
        let HashSetRequest {
            db,
            key,
            fields,
            ttl_ms,
            condition,
        } = &within_bounds(request.into_inner())?;
        let (ttl, field_count) = (ttl_ms.to_string(), fields.len().to_string());
        let mut head = vec![&b"HSETEX"[..], key];
        head.extend(options(&ttl, *condition, ["FNX", "FXX"])?);
        head.extend([b"FIELDS", field_count.as_bytes()]);
        let words = with_names(
            &head,
            fields.iter().flat_map(|field| [&field.name, &field.value]),
        )?;
        let (count, revision) = Client::of(&self.0, caller, *db)?.write(&words).await?;
        Ok(Response::new(HashSetResponse {
            written: count == 1,
            revision,
        }))
    }

    async fn hash_delete(
        &self,
        request: Request<Bounded<HashDeleteRequest>>,
    ) -> Answered<HashDeleteResponse> {
        let caller = Caller::of(&request)?;
        let HashDeleteRequest { db, key, fields } = &within_bounds(request.into_inner())?;
        let words = with_names(&[b"HDEL", key], fields)?;
        let (count, revision) = Client::of(&self.0, caller, *db)?.write(&words).await?;
        Ok(Response::new(HashDeleteResponse {
            deleted: count,
            revision,
        }))
    }

    async fn watch(&self, request: Request<WatchRequest>) -> Answered<watch::Responses> {
        let Client { user, db, .. } =
            Client::of(&self.0, Caller::of(&request)?, request.get_ref().db)?;
        watch::open(&self.0, user, db, request.into_inner())
            .await
            .map(Response::new)
    }
}

struct Client<'a> {
    node: &'a Node,
    user: Arc<User>,
    db: u8,
}

impl<'a> Client<'a> {
    fn of(node: &'a Node, caller: Caller, db: u32) -> Result<Self, Status> {
        if db >= DATABASES as u32 {
            return Err(Status::invalid_argument(format!(
                "db must be below {DATABASES}"
            )));
        }
        Ok(Self {
            node,
            user: caller.user,
            db: db as u8,
        })
    }

    /// What `look` finds at `key`, and the revision at which it did.
    async fn read<T>(
        &self,
        key: &[u8],
        local: bool,
        look: impl Fn(&mut Reader) -> Result<T, Error>,
    ) -> Result<(T, u64), Status> {
        access::read(&self.user, key)?;
        check_name(self.node, key)?;
        let keys = &self.node.keys;
        let reads = if local {
            Reads::Local
        } else {
            Reads::Linearizable
        };
        let mut view = keys.view(reads).await.map_err(unavailable)?;
        let mut call = keys.call(self.db);
        let is_settled = {
            let mut reader = view.reader(call, &|_| true);
            reader.entry(key);
            reader.is_settled()
        };
        if !is_settled && !local {
            let logged = self.log(&[b"EXISTS", key]).await;
            call.now = logged.map_err(of_a_read).map_err(unavailable)?.time_ms;
            view = keys.view(Reads::CaughtUp).await.map_err(unavailable)?;
        }
        Ok((
            look(&mut view.reader(call, &|_| true)).map_err(refusal)?,
            view.revision(),
        ))
    }

    /// How many keys or fields a command changed, and the revision after it.
    async fn write(&self, words: &[&[u8]]) -> Result<(u64, u64), Status> {
        let command = command(words);
        access::keys(&self.user, command, words)?;
        let settings = &self.node.settings;
        if words
            .iter()
            .any(|word| word.len() > settings.max_payload.max(settings.max_name))
        {
            let most = settings.max_payload;
            return Err(Status::invalid_argument(format!(
                "value is larger than max-payload ({most} bytes)"
            )));
        }
        let outcome = self.log(words).await.map_err(|error| match error {
            // The disk may have failed after the write left this node.
            belfry_raft::Error::StorageOutcomeUnknown(_) => Status::unknown(error.to_string()),
            _ => unavailable(error),
        })?;
        let count = match outcome.answer.replies().next() {
            Some(Reply::Ok) => Ok(1),
            Some(Reply::Null) => Ok(0),
            Some(Reply::Integer(count)) => Ok(count.unsigned_abs()),
            Some(Reply::Error(error)) => Err(refusal(error.clone())),
            _ => Err(Status::internal("the command gave no count")),
        };
        outcome.pressure.relieve().await;
        Ok((count?, outcome.revision))
    }

    async fn log(&self, words: &[&[u8]]) -> Result<Box<Outcome>, belfry_raft::Error> {
        let pending = {
            let mut encoded = Vec::with_capacity(words.iter().map(|word| word.len() + 16).sum());
            put_command(&mut encoded, words);
            let mut batch = Batch::new(self.db, self.node.raft.level());
            batch.lend_key(command(words).flags, &encoded);
            self.node
                .keys
                .propose(&batch, Default::default(), Bytes::new())
        };
        pending.await
    }
}

fn command(words: &[&[u8]]) -> &'static Command {
    Command::named(words[0]).expect("a key command")
}

/// The words for a time to live and a condition, which the command spells as `absent` or `present`.
fn options<'a>(
    ttl_ms: &'a str,
    condition: i32,
    [absent, present]: [&'a str; 2],
) -> Result<impl Iterator<Item = &'a [u8]>, Status> {
    let condition = match Condition::try_from(condition) {
        Ok(Condition::Unspecified) => None,
        Ok(Condition::Absent) => Some(absent),
        Ok(Condition::Present) => Some(present),
        Err(_) => {
            return Err(Status::invalid_argument(format!(
                "unknown condition {condition}"
            )));
        }
    };
    let expiry = (ttl_ms != "0").then_some(["PX", ttl_ms]);
    Ok(expiry
        .into_iter()
        .flatten()
        .chain(condition)
        .map(str::as_bytes))
}

fn with_names<'a>(
    head: &[&'a [u8]],
    names: impl IntoIterator<Item = &'a Bytes>,
) -> Result<Vec<&'a [u8]>, Status> {
    let mut words = head.to_vec();
    words.extend(names.into_iter().map(|name| &name[..]));
    match words.len() - head.len() {
        0 => Err(Status::invalid_argument("name at least one key or field")),
        _ => Ok(words),
    }
}

pub(super) fn expires_at(deadline: u64) -> Option<u64> {
    (deadline != NEVER).then_some(deadline)
}

pub(super) fn check_name(node: &Node, key: &[u8]) -> Result<(), Status> {
    node.keys
        .limits
        .check_names([key].into_iter())
        .map_err(refusal)
}

fn refusal(error: Error) -> Status {
    match error {
        Error::WrongType => Status::failed_precondition(error.to_string()),
        Error::OutOfMemory => Status::resource_exhausted("the keyspace has reached max-keyspace"),
        _ => Status::invalid_argument(error.to_string()),
    }
}

pub(super) fn unavailable(error: belfry_raft::Error) -> Status {
    use belfry_raft::Error::{OutcomeUnknown, TooLarge};
    match error {
        OutcomeUnknown => Status::unknown(error.to_string()),
        TooLarge => Status::invalid_argument(error.to_string()),
        _ => super::unavailable_with(UNWRITTEN_TRAILER, error),
    }
}
