//! The subscriptions behind one `Subscribe` or `Listen` stream.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use belfry_broker::{CloseReason, Format, MANY_NAMES, Namespace, Subscriber, run_long};
use belfry_config::User;
use belfry_proto::v1::{Confirmation, ListenRequest, SubscribeResponse};
use futures_util::{Stream, StreamExt};
use prost::Message;
use tonic::Status;

use super::caller::Caller;
use super::responses::{Control, MIN_RESPONSE_BYTES, Responses};
use super::status::refusal;
use crate::access;
use crate::node::Node;
use crate::publish::ShuttingDown;

/// Requests that arrive together share the wait for the peers to hear of their subscriptions.
const CHANGES_PER_ANNOUNCEMENT: usize = 256;

/// Starts a stream that applies `changes` as they come.
///
/// A task of its own holds the subscriptions, since nothing polls a stream that its client does
/// not read, and an evicted one must still let go.
pub(crate) fn open(
    node: &Arc<Node>,
    caller: Caller,
    changes: impl Stream<Item = Result<ListenRequest, Status>> + Send + Unpin + 'static,
) -> Result<Responses, Status> {
    let mut subscriber = node.broker.connect(caller.address, Format::Grpc);
    // Asked after registering, so that either this or the shutdown's sweep sees the other.
    if node.is_draining() {
        return Err(ShuttingDown.into());
    }
    let outbox = Arc::clone(subscriber.outbox());
    outbox.set_key_filter(access::key_filter(&caller.user));
    let control = Arc::new(Control::default());
    let responses = Responses::new(Arc::clone(&outbox), Arc::clone(&control));
    let node = Arc::clone(node);
    tokio::spawn(async move {
        let changes = changes.enumerate().ready_chunks(CHANGES_PER_ANNOUNCEMENT);
        let mut changes = changes.chain(futures_util::stream::pending());
        loop {
            let arrived = tokio::select! {
                biased;
                _ = poll_fn(|context| outbox.poll_closed(context)) => break,
                Some(next) = changes.next() => next,
            };
            let applied = apply_all(&node, &mut subscriber, &caller.user, &control, arrived);
            if let Err(status) = Box::pin(applied).await {
                control.failure.get_or_init(|| status);
                outbox.close(CloseReason::Ended);
            } else if outbox.backlog() > node.settings.max_backlog {
                outbox.close(CloseReason::Backlog);
            }
        }
        drop((subscriber, changes));
        poll_fn(|context| outbox.poll_discarded(context)).await;
        control.pieces.lock().clear();
    });
    Ok(responses)
}

async fn apply_all(
    node: &Node,
    subscriber: &mut Subscriber,
    user: &User,
    control: &Control,
    changes: Vec<(usize, Result<ListenRequest, Status>)>,
) -> Result<(), Status> {
    let mut confirmations = Vec::with_capacity(changes.len());
    let outcome = changes.into_iter().try_for_each(|(number, change)| {
        let change = change?;
        if number == 0 {
            set_response_limit(control, change.max_response_bytes)?;
        }
        let applied = apply(subscriber, user, &change);
        let confirmation = applied.is_ok().then_some(Confirmation {
            subscriptions: subscriber.count() as u64,
        });
        confirmations.push(
            SubscribeResponse {
                confirmation,
                ..Default::default()
            }
            .encode_to_vec(),
        );
        applied
    });
    if let Some(acks) = node.announce_subscriptions() {
        acks.await;
    }
    for confirmation in confirmations {
        subscriber.outbox().reply(confirmation);
    }
    outcome
}

fn set_response_limit(control: &Control, bytes: u32) -> Result<(), Status> {
    match bytes as usize {
        0 => {}
        1..MIN_RESPONSE_BYTES => {
            return Err(Status::invalid_argument(format!(
                "max_response_bytes must be 0 or at least {MIN_RESPONSE_BYTES}"
            )));
        }
        bytes => control.max_response_bytes.store(bytes, Relaxed),
    }
    Ok(())
}

/// Keeps a place in the outbox for the confirmation.
fn apply(subscriber: &mut Subscriber, user: &User, change: &ListenRequest) -> Result<(), Status> {
    let removed = [
        (Namespace::Channel, &change.unsubscribe_channels),
        (Namespace::Pattern, &change.unsubscribe_patterns),
    ];
    let added = [
        (Namespace::Channel, &change.subscribe_channels),
        (Namespace::Pattern, &change.subscribe_patterns),
    ];
    let names: usize = removed
        .iter()
        .chain(&added)
        .map(|(_, names)| names.len())
        .sum();
    run_long(names > MANY_NAMES, || {
        for (namespace, names) in removed {
            names
                .iter()
                .for_each(|name| subscriber.unsubscribe(namespace, name));
        }
        for (namespace, names) in added {
            subscriber.check(namespace, names).map_err(refusal)?;
            access::subscribe(user, namespace, names)?;
        }
        subscriber.outbox().keep_place();
        let subscribed = added.into_iter().try_for_each(|(namespace, names)| {
            names
                .iter()
                .try_for_each(|name| subscriber.subscribe(namespace, name))
        });
        subscribed.map_err(refusal)
    })
}
