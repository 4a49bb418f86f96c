//! The subscriptions behind one `Subscribe` or `Listen` stream.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use belfry_broker::{CloseReason, Format, MANY_NAMES, Namespace, Subscriber, run_long};
use belfry_bus::InterestKey;
use belfry_config::User;
use belfry_proto::v1::{Confirmation, ListenRequest, SubscribeResponse};
use belfry_resume::{Cursor, Topics};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use prost::Message;
use tokio::time::{Sleep, sleep};
use tonic::Status;

use super::caller::Caller;
use super::cursors::{Cursors, refresher};
use super::responses::{Control, MIN_RESPONSE_BYTES, Responses};
use super::status::refusal;
use crate::access;
use crate::node::Node;
use crate::publish::ShuttingDown;

/// Requests that arrive together share the wait for the peers to hear of their subscriptions.
const CHANGES_PER_ANNOUNCEMENT: usize = 256;
/// By then this node has applied as much of the log as the peers had when they heard of a change.
const REFRESH_DELAY: Duration = Duration::from_millis(250);

/// Starts a stream that applies `changes` as they come.
///
/// A task of its own holds the subscriptions, since nothing polls a stream that its client does
/// not read, and an evicted one must still let go.
pub(crate) fn open(
    node: &Arc<Node>,
    caller: Caller,
    changes: impl Stream<Item = Result<ListenRequest, Status>> + Send + Unpin + 'static,
) -> Result<Responses, Status> {
    let subscriber = node.broker.connect(caller.address, Format::Grpc);
    // Asked after registering, so that either this or the shutdown's sweep sees the other.
    if node.is_draining() {
        return Err(ShuttingDown.into());
    }
    let outbox = Arc::clone(subscriber.outbox());
    outbox.set_key_filter(access::key_filter(&caller.user));
    let control = Arc::new(Control::default());
    let responses = Responses::new(Arc::clone(&outbox), Arc::clone(&control));
    let mut subscriptions = Subscriptions {
        node: Arc::clone(node),
        subscriber,
        user: caller.user,
        control: Arc::clone(&control),
        is_started: false,
        is_resumable: false,
        was_unkept: false,
    };
    tokio::spawn(async move {
        let changes = changes.ready_chunks(CHANGES_PER_ANNOUNCEMENT);
        let mut changes = changes.chain(futures_util::stream::pending());
        let mut refresh: Option<std::pin::Pin<Box<Sleep>>> = None;
        loop {
            let arrived = tokio::select! {
                biased;
                _ = poll_fn(|context| outbox.poll_closed(context)) => break,
                Some(()) = futures_util::future::OptionFuture::from(refresh.as_mut()) => {
                    refresh = None;
                    outbox.notify(&refresher(&subscriptions.node));
                    continue;
                }
                Some(next) = changes.next() => next,
            };
            if let Err(status) = Box::pin(subscriptions.apply_all(arrived)).await {
                control.failure.get_or_init(|| status);
                outbox.close(CloseReason::Ended);
            } else if outbox.backlog() > subscriptions.node.settings.max_backlog {
                outbox.close(CloseReason::Backlog);
            }
            refresh = (subscriptions.is_resumable).then(|| Box::pin(sleep(REFRESH_DELAY)));
        }
        drop((subscriptions, changes));
        poll_fn(|context| outbox.poll_discarded(context)).await;
        control.pieces.lock().clear();
        control.cursors.lock().take();
    });
    Ok(responses)
}

struct Subscriptions {
    node: Arc<Node>,
    subscriber: Subscriber,
    user: Arc<User>,
    control: Arc<Control>,
    is_started: bool,
    is_resumable: bool,
    /// The node was not keeping all that the stream has asked for.
    was_unkept: bool,
}

impl Subscriptions {
    async fn apply_all(
        &mut self,
        changes: Vec<Result<ListenRequest, Status>>,
    ) -> Result<(), Status> {
        let (mut confirmations, mut resumed) = (Vec::with_capacity(changes.len()), None);
        let outcome = changes.into_iter().try_for_each(|change| {
            let change = change?;
            let is_first = !std::mem::replace(&mut self.is_started, true);
            let cursor = is_first.then(|| self.start(&change)).transpose()?.flatten();
            let applied = self.apply(&change);
            let confirmation = applied.is_ok().then_some(Confirmation {
                subscriptions: self.subscriber.count() as u64,
            });
            confirmations.push(
                SubscribeResponse {
                    confirmation,
                    ..Default::default()
                }
                .encode_to_vec(),
            );
            applied?;
            resumed = resumed
                .take()
                .or(cursor.map(|cursor| (cursor, topics(&change), self.was_unkept)));
            Ok(())
        });
        if let Some(acks) = self.node.announce_subscriptions() {
            acks.await;
        }
        if self.is_resumable && confirmations.first().is_some_and(|first| !first.is_empty()) {
            // Every node keeps the messages now. A cursor must be past those from before.
            if let Some(acks) = self.node.bus.catch_up() {
                acks.await;
            }
            let mut cursors = self.control.cursors.lock();
            let cursors = cursors.get_or_insert_with(|| {
                Cursors::new(&self.node, resumed, access::key_filter(&self.user))
            });
            cursors.tracker.may_overlap |=
                self.subscriber.count() > 1 && self.subscriber.count_in(Namespace::Pattern) > 0;
        }
        for confirmation in confirmations {
            self.subscriber.outbox().reply(confirmation);
        }
        outcome
    }

    /// Takes what only the first request may say. Returns the cursor to go on from, if any.
    fn start(&mut self, first: &ListenRequest) -> Result<Option<Cursor>, Status> {
        match first.max_response_bytes as usize {
            0 => {}
            1..MIN_RESPONSE_BYTES => {
                return Err(Status::invalid_argument(format!(
                    "max_response_bytes must be 0 or at least {MIN_RESPONSE_BYTES}"
                )));
            }
            bytes => self.control.max_response_bytes.store(bytes, Relaxed),
        }
        let cluster = self.node.bus.identity().cluster.unwrap_or(0);
        let cursor = (!first.cursor.is_empty()).then(|| Cursor::decode(&first.cursor, cluster));
        let cursor = cursor
            .transpose()
            .map_err(|error| Status::invalid_argument(error.to_string()))?;
        self.is_resumable = first.resumable || cursor.is_some();
        if self.is_resumable {
            self.subscriber.outbox().set_format(Format::Resumable);
        }
        Ok(cursor)
    }

    /// Keeps a place in the outbox for the confirmation.
    fn apply(&mut self, change: &ListenRequest) -> Result<(), Status> {
        let removed = [
            (Namespace::Channel, &change.unsubscribe_channels),
            (Namespace::Pattern, &change.unsubscribe_patterns),
        ];
        let added = additions(change);
        let names: usize = removed
            .iter()
            .chain(&added)
            .map(|(_, names)| names.len())
            .sum();
        run_long(names > MANY_NAMES, || {
            let (mut gained, mut lost) = (Vec::new(), Vec::new());
            for (namespace, name) in each(removed) {
                let before = self.subscriber.count();
                self.subscriber.unsubscribe(namespace, name);
                lost.extend(self.resumable_key(namespace, name, before));
            }
            self.change_interests(&[], &lost);
            for (namespace, names) in added {
                self.subscriber.check(namespace, names).map_err(refusal)?;
                access::subscribe(&self.user, namespace, names)?;
            }
            self.subscriber.outbox().keep_place();
            let subscribed = each(added).try_for_each(|(namespace, name)| {
                let before = self.subscriber.count();
                let subscribed = self.subscriber.subscribe(namespace, name);
                gained.extend(self.resumable_key(namespace, name, before));
                subscribed
            });
            self.change_interests(&gained, &[]);
            if self.is_resumable && subscribed.is_ok() {
                let keys = each(added)
                    .map(|(namespace, name)| InterestKey::of_subscription(namespace, name));
                self.was_unkept |= self.node.resumption.retain(&Vec::from_iter(keys));
            }
            subscribed.map_err(refusal)
        })
    }

    /// What asks the peers to keep a name's messages, if the stream no longer has `before` names.
    fn resumable_key(
        &self,
        namespace: Namespace,
        name: &[u8],
        before: usize,
    ) -> Option<InterestKey> {
        (self.is_resumable && self.subscriber.count() != before)
            .then(|| InterestKey::of_subscription(namespace, name).resumable())
    }

    fn change_interests(&self, added: &[InterestKey], removed: &[InterestKey]) {
        if added.len() + removed.len() > 0 {
            self.node.bus.change_interests(added, removed);
        }
    }
}

impl Drop for Subscriptions {
    fn drop(&mut self) {
        for namespace in Namespace::ALL.into_iter().filter(|_| self.is_resumable) {
            let names = self.subscriber.names(namespace);
            let keys = names
                .iter()
                .map(|name| InterestKey::of_subscription(namespace, name).resumable());
            run_long(names.len() > MANY_NAMES, || {
                self.change_interests(&[], &Vec::from_iter(keys))
            });
        }
    }
}

type Names<'a> = [(Namespace, &'a Vec<Bytes>); 2];

fn additions(change: &ListenRequest) -> Names<'_> {
    [
        (Namespace::Channel, &change.subscribe_channels),
        (Namespace::Pattern, &change.subscribe_patterns),
    ]
}

fn each(names: Names<'_>) -> impl Iterator<Item = (Namespace, &Bytes)> {
    (names.into_iter())
        .flat_map(|(namespace, names)| names.iter().map(move |name| (namespace, name)))
}

fn topics(change: &ListenRequest) -> Topics {
    let mut topics = Topics::default();
    each(additions(change)).for_each(|(namespace, name)| topics.add(namespace, name));
    topics
}
