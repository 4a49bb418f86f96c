use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use belfry_proto::v1::{ReadRequest, ReadResponse};
use futures_util::Stream;
use tonic::Streaming;

use super::{Entry, EntryId, Next, service};
use crate::backoff::Backoff;
use crate::error::ended_early;
use crate::feed::{Batches, Feed, reopen};
use crate::link::{Link, Repeat};
use crate::node::Node;
use crate::{Client, Error, Transport, owned};

/// What to read of a stream.
#[derive(Clone, Debug)]
#[must_use]
pub struct Read(ReadRequest);

impl Read {
    /// All the entries that the stream has.
    pub fn stream(key: impl AsRef<[u8]>) -> Self {
        Self(ReadRequest {
            key: owned(key),
            ..ReadRequest::default()
        })
    }

    /// Only the entries after this one.
    pub fn after(mut self, id: EntryId) -> Self {
        self.0.after = id.to_string();
        self
    }

    /// Goes on with new entries as they come.
    pub fn follow(mut self) -> Self {
        self.0.follow = true;
        self
    }

    /// Only the entries that come from now on.
    pub fn only_new(mut self) -> Self {
        self.0.after = "$".into();
        self.follow()
    }
}

impl Client {
    /// Reads a stream, in order. If the node is lost, it goes on at another with nothing missed or
    /// repeated.
    pub async fn read(&self, Read(request): Read) -> Result<Reader, Error> {
        let (link, db) = (Arc::clone(&self.link), self.db);
        let mut request = ReadRequest { db, ..request };
        let (call, after) = Call::open(&link, &request).await?;
        request.after = after;
        Ok(Reader(Feed::spawn(async move |out| {
            if let Err(error) = forward(&link, request, call, &out).await {
                drop(out.send(vec![Err(error)]).await);
            }
        })))
    }
}

/// A [`Stream`] of entries. It ends after an error, or at the stream's end unless it follows.
#[must_use = "dropping a reader ends it"]
pub struct Reader(Feed<Result<Entry, Error>>);

impl Reader {
    /// The next entry. If this is cancelled, nothing is lost.
    pub async fn next(&mut self) -> Option<Result<Entry, Error>> {
        poll_fn(|context| self.0.poll_next(context)).await
    }
}

impl Stream for Reader {
    type Item = Result<Entry, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next(context)
    }
}

struct Call {
    responses: Streaming<ReadResponse>,
    _transport: Arc<Transport>,
}

impl Call {
    /// Also returns the id that it starts after.
    async fn open(link: &Link, request: &ReadRequest) -> Result<(Self, String), Error> {
        let open = |node: Arc<Node>| async move {
            let _transport = node.stream_transport();
            let mut service = service(Transport::clone(&_transport));
            let mut responses = service.read(request.clone()).await?.into_inner();
            let confirmation = responses.message().await?.ok_or_else(ended_early)?;
            let call = Self {
                responses,
                _transport,
            };
            Ok((call, confirmation.after))
        };
        link.on_a_node(Repeat::Harmless, open).await
    }
}

async fn forward(
    link: &Link,
    mut request: ReadRequest,
    mut call: Call,
    out: &Batches<Result<Entry, Error>>,
) -> Result<(), Error> {
    let mut backoff = Backoff::default();
    loop {
        match Next::of(&mut call.responses).await? {
            Next::Response(ReadResponse { entries, .. }) => {
                if let Some(last) = entries.last() {
                    request.after.clone_from(&last.id);
                }
                let entries: Result<Vec<_>, _> =
                    entries.into_iter().map(Entry::from_node).collect();
                if (out.send(entries?.into_iter().map(Ok).collect()).await).is_err() {
                    return Ok(());
                }
            }
            Next::Finished if !request.follow => return Ok(()),
            Next::Finished | Next::Broken => {
                (call, _) = reopen(&mut backoff, || Call::open(link, &request)).await?;
            }
        }
    }
}
