//! The task behind a watcher: reads its `Watch` stream, and resumes from its position when that ends.

use std::mem;
use std::sync::Arc;

use belfry_proto::v1::watch_request::Start;
use belfry_proto::v1::{WatchRequest, WatchResponse};
use tonic::{Code, Status, Streaming};

use super::{Position, Update};
use crate::backoff::Backoff;
use crate::error::ended_early;
use crate::feed::{Batches, reopen};
use crate::keys::keyspace;
use crate::link::{Link, Repeat};
use crate::node::Node;
use crate::{Change, Error, Transport};

/// An update, and where to resume after it.
pub(super) type Item = Result<(Update, Option<Position>), Error>;
type Updates = Vec<Item>;

pub(super) struct WatchTask {
    link: Arc<Link>,
    progress: Progress,
    call: Call,
}

/// A confirmed `Watch` call.
struct Call {
    confirmation: WatchResponse,
    responses: Streaming<WatchResponse>,
    _transport: Arc<Transport>,
}

impl WatchTask {
    pub(super) async fn open(link: Arc<Link>, request: WatchRequest) -> Result<Self, Error> {
        let call = Call::open(&link, &request).await?;
        let progress = Progress {
            request,
            unfinished: None,
        };
        Ok(Self {
            link,
            progress,
            call,
        })
    }

    /// Where the watch stands before its first update.
    pub(super) fn start(&self) -> Option<Position> {
        let confirmation = &self.call.confirmation;
        let history = self.progress.history(confirmation);
        (confirmation.revision).map(|revision| Position { revision, history })
    }

    pub(super) async fn run(mut self, out: Batches<Item>) {
        if let Err(error) = self.forward(&out).await {
            drop(out.send(vec![Err(error)]).await);
        }
    }

    /// Returns when the reader has left, or the watch cannot go on.
    async fn forward(&mut self, out: &Batches<Item>) -> Result<(), Error> {
        let mut backoff = Backoff::default();
        loop {
            let mut updates = self.progress.start(mem::take(&mut self.call.confirmation));
            loop {
                if !updates.is_empty() && out.send(updates).await.is_err() {
                    return Ok(());
                }
                let Ok(Some(response)) = if_resumable(self.call.responses.message().await)? else {
                    break;
                };
                updates = self.progress.advance(response);
            }
            let open = || Call::open(&self.link, &self.progress.request);
            self.call = reopen(&mut backoff, open).await?;
        }
    }
}

/// Sets apart the failures that resuming cannot mend.
fn if_resumable<T>(outcome: Result<T, Status>) -> Result<Result<T, Status>, Error> {
    match outcome {
        Err(status) if status.code() == Code::OutOfRange => {
            Err(Error::HistoryLost(status.message().to_owned()))
        }
        // A snapshot that was read too slowly would be so again.
        Err(status)
            if status.code() == Code::ResourceExhausted
                && std::error::Error::source(&status).is_none() =>
        {
            Err(status.into())
        }
        outcome => Ok(outcome),
    }
}

impl Call {
    async fn open(link: &Link, request: &WatchRequest) -> Result<Self, Error> {
        let open = |node| async {
            match if_resumable(Self::open_on(node, request.clone()).await) {
                Ok(outcome) => outcome.map(Ok),
                Err(lost) => Ok(Err(lost)),
            }
        };
        link.on_a_node(Repeat::Harmless, open).await?
    }

    async fn open_on(node: Arc<Node>, request: WatchRequest) -> Result<Self, Status> {
        let transport = node.stream_transport();
        let mut service = keyspace(Transport::clone(&transport));
        let mut responses = service.watch(request).await?.into_inner();
        Ok(Self {
            confirmation: responses.message().await?.ok_or_else(ended_early)?,
            responses,
            _transport: transport,
        })
    }
}

/// Where a watch stands.
struct Progress {
    /// The request that would resume it.
    request: WatchRequest,
    /// The parts so far of a change that is split over responses.
    unfinished: Option<Change>,
}

impl Progress {
    fn in_snapshot(&self) -> bool {
        self.request.start == Some(Start::Snapshot(true))
    }

    /// A node of belfry 0.1 names none.
    fn history(&self, response: &WatchResponse) -> u64 {
        match response.history {
            0 => self.request.history,
            history => history,
        }
    }

    fn start(&mut self, confirmation: WatchResponse) -> Updates {
        self.unfinished = None;
        let started = self
            .in_snapshot()
            .then_some(Ok((Update::SnapshotStarted, None)));
        let first = self.advance(confirmation);
        started.into_iter().chain(first).collect()
    }

    fn advance(&mut self, response: WatchResponse) -> Updates {
        let mut updates = Vec::with_capacity(response.events.len());
        let history = self.history(&response);
        let at = |revision| Some(Position { revision, history });
        for part in response.events {
            let mut change = match self.unfinished.take() {
                Some(mut change) => {
                    change.fields.extend(part.fields);
                    change.continued = part.continued;
                    change
                }
                None => part,
            };
            if change.continued {
                self.unfinished = Some(change);
            } else if self.in_snapshot() {
                // A node of belfry 0.1 gives each key the revision of the whole snapshot.
                change.revision = 0;
                updates.push(Ok((Update::Change(change), None)));
            } else {
                let position = at(change.revision);
                updates.push(Ok((Update::Change(change), position)));
            }
        }
        if let Some(revision) = response.revision {
            if self.in_snapshot() {
                updates.push(Ok((Update::SnapshotEnded { revision }, at(revision))));
            }
            self.request.start = Some(Start::AfterRevision(revision));
            self.request.history = history;
        }
        updates
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::FieldChange;

    fn part(fields: usize, continued: bool) -> Change {
        Change {
            fields: vec![FieldChange::default(); fields],
            continued,
            ..Change::default()
        }
    }

    fn response(events: Vec<Change>, revision: Option<u64>) -> WatchResponse {
        WatchResponse {
            events,
            revision,
            ..WatchResponse::default()
        }
    }

    fn progress(start: Option<Start>) -> Progress {
        Progress {
            request: WatchRequest {
                start,
                ..WatchRequest::default()
            },
            unfinished: None,
        }
    }

    #[test]
    fn a_split_change_is_yielded_whole_and_once_though_its_stream_breaks() {
        let mut progress = progress(None);
        assert_eq!(progress.start(response(vec![], Some(4))), []);
        assert_eq!(progress.advance(response(vec![part(2, true)], Some(4))), []);
        assert_eq!(progress.request.start, Some(Start::AfterRevision(4)));

        assert_eq!(progress.start(response(vec![], Some(4))), []);
        assert_eq!(progress.advance(response(vec![part(2, true)], Some(4))), []);
        let whole = progress.advance(response(vec![part(1, false)], Some(5)));
        assert_eq!(
            whole,
            [Ok((Update::Change(part(3, false)), Some(0.into())))]
        );
    }

    #[test]
    fn the_history_is_kept_through_a_node_that_names_none() {
        let mut progress = progress(None);
        progress.start(WatchResponse {
            history: 77,
            ..response(vec![], Some(4))
        });
        progress.start(response(vec![], Some(4)));
        assert_eq!(progress.request.history, 77);
    }

    #[test]
    fn a_snapshot_starts_again_only_if_it_was_unfinished() {
        let mut progress = progress(Some(Start::Snapshot(true)));
        for _stream in 0..2 {
            let started = progress.start(response(vec![], None));
            assert_eq!(started, [Ok((Update::SnapshotStarted, None))]);
        }
        let ended = progress.advance(response(vec![], Some(9)));
        assert_eq!(
            ended,
            [Ok((Update::SnapshotEnded { revision: 9 }, Some(9.into())))]
        );
        assert_eq!(progress.start(response(vec![], Some(9))), []);
    }
}
