//! Reads keys from a server with ordinary read commands.
//!
//! Many keys share a round trip, in which one command reads each of them whole. A key that does not
//! fit, or that changes meanwhile, is then read alone in pages, under `WATCH`.

use std::sync::Arc;

use belfry_keyspace::StreamId;
use belfry_resp::Value;

use super::key::{Element, Key, Kind, Sink, StreamState};
use super::pages::{Cursor, Pace, request_field_expiry, take_field_expiry};
use super::stream_replies::{self, StreamInfo};
use super::{Context, Reason};
use crate::Error;
use crate::connection::{Connection, Pipeline};
use crate::reply::Reply;

/// What a round trip should bring. The server holds it too, until it is read.
const ROUND_BYTES: usize = 1 << 20;
const SMALL_KEY_ELEMENTS: usize = 128;
const ATTEMPTS: usize = 3;

/// Commands that older servers lack.
#[derive(Clone, Copy)]
pub(super) struct Features {
    has_expire_time: bool,
    has_field_expiry: bool,
}

impl Features {
    pub(super) const ALL: Self = Self {
        has_expire_time: true,
        has_field_expiry: true,
    };

    /// Versions do not tell, since Valkey reports one of Redis.
    pub(super) async fn probe(connection: &mut Connection) -> Result<Self, Error> {
        let mut probes = Pipeline::default();
        probes
            .add(&[b"PEXPIRETIME", b""])
            .add(&[b"HPEXPIRETIME", b"", b"FIELDS", b"1", b""]);
        let replies = connection.run(&probes).await?;
        let is_known = |reply: &Value| !matches!(reply, Value::Error(text) if text.starts_with("ERR unknown command"));
        Ok(Self {
            has_expire_time: is_known(&replies[0]),
            has_field_expiry: is_known(&replies[1]),
        })
    }
}

pub(super) struct Reader {
    pub connection: Connection,
    /// Keys in a round trip.
    pub pace: Pace,
    features: Features,
    context: Arc<Context>,
}

impl Reader {
    pub(super) fn new(connection: Connection, features: Features, context: Arc<Context>) -> Self {
        Self {
            connection,
            pace: Pace::new(ROUND_BYTES),
            features,
            context,
        }
    }

    /// Gives `sink` those of the keys that exist. `db` is selected already.
    pub(super) async fn read(
        &mut self,
        db: u32,
        names: Vec<Vec<u8>>,
        sink: &mut impl Sink,
    ) -> Result<(), Error> {
        let mut names = names.into_iter();
        while names.len() > 0 {
            let round: Vec<_> = names.by_ref().take(self.pace.count).collect();
            let (count, before) = (round.len(), self.connection.bytes_read);
            let others = self.read_small(db, round, sink).await?;
            self.pace
                .observe(count, self.connection.bytes_read - before);
            for key in others {
                self.read_alone(key, sink).await?;
            }
        }
        Ok(())
    }

    /// Returns the keys that it could not read whole.
    async fn read_small(
        &mut self,
        db: u32,
        names: Vec<Vec<u8>>,
        sink: &mut impl Sink,
    ) -> Result<Vec<Key>, Error> {
        let keys = self.describe(db, names, sink).await?;
        // The pace starts low and falls with large values, which bounds their first pages too.
        let count = SMALL_KEY_ELEMENTS.min(self.pace.count * 4);
        let (mut requests, count_text) = (Pipeline::default(), count.to_string());
        let mut cursors: Vec<_> = keys.iter().map(|key| Cursor::new(key.kind)).collect();
        for (key, cursor) in keys.iter().zip(&mut cursors) {
            match key.kind {
                Kind::Stream => {
                    _ = requests.add(&[
                        b"XINFO",
                        b"STREAM",
                        &key.name,
                        b"FULL",
                        b"COUNT",
                        count_text.as_bytes(),
                    ])
                }
                _ => cursor.request(&mut requests, &key.name, count, self.context.max_payload),
            }
        }
        let replies = self.connection.run(&requests).await?;

        let (mut values, mut requests) = (Vec::with_capacity(keys.len()), Pipeline::default());
        for ((key, cursor), reply) in keys.iter().zip(&mut cursors).zip(replies) {
            let value = match key.kind {
                Kind::Stream => StreamInfo::parse(reply)
                    .filter(|info| info.is_whole)
                    .map(StreamInfo::into_elements),
                _ => cursor
                    .take(reply)
                    .filter(|page| cursor.is_at_end && !may_be_gone(key.kind, page)),
            };
            let has_asked = self.features.has_field_expiry
                && request_field_expiry(
                    &mut requests,
                    &key.name,
                    value.as_deref().unwrap_or_default(),
                );
            values.push((value, has_asked));
        }
        let mut replies = self.connection.run(&requests).await?.into_iter();

        let mut others = Vec::new();
        for (key, (value, has_asked)) in keys.into_iter().zip(values) {
            let value = value.and_then(|mut page| {
                if has_asked {
                    take_field_expiry(replies.next()?, &mut page)?;
                }
                Some(page)
            });
            let Some(elements) = value else {
                others.push(key);
                continue;
            };
            sink.begin(key);
            for element in elements {
                sink.push(element).await;
            }
            sink.end().await;
        }
        Ok(others)
    }

    /// The types and times to live of those keys that exist and that belfry can hold.
    async fn describe(
        &mut self,
        db: u32,
        names: Vec<Vec<u8>>,
        sink: &mut impl Sink,
    ) -> Result<Vec<Key>, Error> {
        let (verb, base): (&[u8], _) = match self.features.has_expire_time {
            true => (b"PEXPIRETIME", 0),
            false => (b"PTTL", self.context.now()),
        };
        let mut requests = Pipeline::default();
        for name in &names {
            requests.add(&[b"TYPE", name]).add(&[verb, name]);
        }
        let replies = self.connection.run(&requests).await?;
        let mut keys = Vec::with_capacity(names.len());
        for (name, replies) in names.into_iter().zip(replies.as_chunks().0) {
            match replies {
                [Value::Simple(kind), Value::Integer(time)] => match Kind::named(kind) {
                    _ if kind == "none" || *time == -2 => {}
                    Some(kind) => keys.push(Key {
                        db,
                        name,
                        kind,
                        expires_at: (*time >= 0).then(|| time.saturating_add(base)),
                    }),
                    None => sink.skip(db, &name, kind, Reason::UnsupportedType),
                },
                [Value::Error(text), _] | [_, Value::Error(text)] => {
                    sink.skip(
                        db,
                        &name,
                        "unknown",
                        about_a_key(self.connection.refused(text))?,
                    );
                }
                _ => return Err(self.connection.unexpected()),
            }
        }
        Ok(keys)
    }

    async fn read_alone(
        &mut self,
        Key { db, name, kind, .. }: Key,
        sink: &mut impl Sink,
    ) -> Result<(), Error> {
        for _ in 0..ATTEMPTS {
            self.connection.call(&[b"WATCH", &name]).await?;
            let Some(key) = self.describe(db, vec![name.clone()], sink).await?.pop() else {
                return self.connection.call(&[b"UNWATCH"]).await.map(drop);
            };
            let outcome = self.read_pages(key, sink).await;
            if let Err(error @ (Error::Lost { .. } | Error::Unexpected(_))) = outcome {
                return Err(error);
            }
            // An empty transaction writes nothing, and says whether the key has changed.
            let mut check = Pipeline::default();
            let replies = self
                .connection
                .run_all(check.add(&[b"MULTI"]).add(&[b"EXEC"]))
                .await?;
            match outcome {
                _ if replies[1] == Value::Null => continue,
                Ok(false) => continue,
                Ok(true) => sink.end().await,
                Err(error) => sink.skip(db, &name, kind.name(), about_a_key(error)?),
            }
            return Ok(());
        }
        sink.skip(db, &name, kind.name(), Reason::KeptChanging);
        Ok(())
    }

    /// Begins the key and pushes its elements. False if a field has gone meanwhile.
    async fn read_pages(&mut self, key: Key, sink: &mut impl Sink) -> Result<bool, Error> {
        let (name, mut cursor) = (key.name.clone(), Cursor::new(key.kind));
        let state = match key.kind {
            Kind::Stream => Some(self.read_stream_state(&name).await?),
            _ => None,
        };
        sink.begin(key);
        if let Some(state) = &state {
            sink.push(Element::PendingIds(state.pending_ids())).await;
        }
        let mut pace = Pace::new(ROUND_BYTES);
        while !cursor.is_at_end {
            let (mut request, before) = (Pipeline::default(), self.connection.bytes_read);
            cursor.request(&mut request, &name, pace.count, self.context.max_payload);
            let reply = self.connection.run_all(&request).await?.remove(0);
            let mut page = cursor
                .take(reply)
                .ok_or_else(|| self.connection.unexpected())?;
            pace.observe(page.len(), self.connection.bytes_read - before);
            let mut request = Pipeline::default();
            if self.features.has_field_expiry && request_field_expiry(&mut request, &name, &page) {
                let reply = self.connection.run_all(&request).await?.remove(0);
                if take_field_expiry(reply, &mut page).is_none() {
                    return Ok(false);
                }
            }
            for element in page {
                sink.push(element).await;
            }
        }
        if let Some(state) = state {
            sink.push(Element::StreamState(state)).await;
        }
        Ok(true)
    }

    async fn read_stream_state(&mut self, name: &[u8]) -> Result<Box<StreamState>, Error> {
        const PENDING_PER_PAGE: &[u8] = b"5000";
        let command: &[&[u8]] = &[b"XINFO", b"STREAM", name, b"FULL", b"COUNT", b"1"];
        let mut state = self
            .connection
            .query(command, StreamInfo::parse)
            .await?
            .state;
        for group in &mut state.groups {
            // The first is there already.
            let mut from = group.pending.last().map(|pending| pending.id);
            while let Some(start) = from.and_then(StreamId::next) {
                let (start, now) = (start.to_string(), self.context.now());
                let pending =
                    |reply| stream_replies::pending(reply, |idle| (idle >= 0).then(|| now - idle));
                let command: &[&[u8]] = &[
                    b"XPENDING",
                    name,
                    &group.name,
                    start.as_bytes(),
                    b"+",
                    PENDING_PER_PAGE,
                ];
                let page = self
                    .connection
                    .query(command, |reply| reply.each(pending))
                    .await?;
                from = page.last().map(|pending| pending.id);
                group.pending.extend(page);
            }
        }
        Ok(state)
    }
}

/// Whether a key that has been removed would read the same.
fn may_be_gone(kind: Kind, page: &[Element]) -> bool {
    page.first()
        .is_none_or(|first| kind == Kind::String && first.payload() == 0)
}

/// Passes on an error that is about the server, such as a redirection.
fn about_a_key(error: Error) -> Result<Reason, Error> {
    match error {
        Error::Refused { text, .. } if text.starts_with("MOVED") || text.starts_with("ASK") => {
            Err(Error::Resharded)
        }
        error => error.about_a_key().map(Reason::Unreadable),
    }
}
