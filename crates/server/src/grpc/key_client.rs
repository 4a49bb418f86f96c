//! What the key calls of one gRPC client have in common.

use std::sync::Arc;

use belfry_config::User;
use belfry_keyspace::{Command, DATABASES, Error, NEVER, Reader, Reply};
use belfry_proto::v1::Condition;
use belfry_resp::put_command;
use belfry_store::{Batch, Outcome, Reads, of_a_read};
use bytes::Bytes;
use tonic::Status;

use super::caller::Caller;
use super::status::{key_refusal, unavailable, write_failure};
use crate::access;
use crate::node::Node;

pub(super) struct Client<'a> {
    pub node: &'a Node,
    pub user: Arc<User>,
    pub db: u8,
}

impl<'a> Client<'a> {
    pub(super) fn of(node: &'a Node, caller: Caller, db: u32) -> Result<Self, Status> {
        Ok(Self {
            node,
            user: caller.user,
            db: database(db)?,
        })
    }

    /// What `look` finds at `key`, and the revision at which it did.
    pub(super) async fn read<T>(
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
            look(&mut view.reader(call, &|_| true)).map_err(key_refusal)?,
            view.revision(),
        ))
    }

    /// Checks that this client may send a command.
    pub(super) fn admit(&self, words: &[&[u8]]) -> Result<&'static Command, Status> {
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
        Ok(command)
    }

    /// How many keys or fields a command changed, and the revision after it.
    pub(super) async fn write(&self, words: &[&[u8]]) -> Result<(u64, u64), Status> {
        self.admit(words)?;
        let outcome = self.log(words).await.map_err(write_failure)?;
        let count = match outcome.answer.replies().next() {
            Some(Reply::Ok) => Ok(1),
            Some(Reply::Null) => Ok(0),
            Some(Reply::Integer(count)) => Ok(count.unsigned_abs()),
            Some(Reply::Error(error)) => Err(key_refusal(error.clone())),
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
pub(super) fn options<'a>(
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

pub(super) fn with_names<'a>(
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
        .map_err(key_refusal)
}

pub(super) fn database(db: u32) -> Result<u8, Status> {
    match db < DATABASES as u32 {
        true => Ok(db as u8),
        false => Err(Status::invalid_argument(format!(
            "db must be below {DATABASES}"
        ))),
    }
}
