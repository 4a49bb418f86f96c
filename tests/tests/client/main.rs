//! The native client, the command line and redis-rs, against real nodes.

mod access;
mod blocking;
mod cli;
mod dev;
mod failover;
mod hints;
mod import;
mod keys;
mod proxy;
mod publishing;
mod redis_modes;
mod redis_rs;
mod resuming;
mod streams;
mod subscribing;

use belfry_client::{Ack, Builder, Change, Client, Message, Notice, Subscription, Update, Watcher};
use belfry_tests::{Node, patience, within};

fn addresses<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> String {
    let addresses = nodes.into_iter().map(|node| node.grpc_address.to_string());
    addresses.collect::<Vec<_>>().join(",")
}

/// A client with cluster acks, which does not take a busy machine for a lost node.
fn builder<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Builder {
    let builder = Client::builder(addresses(nodes)).ack(Ack::Cluster);
    builder
        .node_timeout(patience())
        .failover_timeout(patience())
}

async fn connect<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Client {
    builder(nodes).connect().await.unwrap()
}

/// The next message or notice, other than one about the loss of some other node.
async fn delivery(subscription: &mut Subscription) -> Result<Message, Notice> {
    loop {
        match within("a delivery", subscription.next()).await.unwrap() {
            Err(Notice::PeerLost(_)) => {}
            delivery => return delivery,
        }
    }
}

async fn text(subscription: &mut Subscription) -> String {
    delivery(subscription).await.unwrap().text().into_owned()
}

async fn gap(subscription: &mut Subscription) {
    let delivery = delivery(subscription).await;
    assert!(matches!(delivery, Err(Notice::Gap(_))), "{delivery:?}");
}

async fn update(watcher: &mut Watcher) -> Update {
    within("an update", watcher.next()).await.unwrap().unwrap()
}

async fn change(watcher: &mut Watcher) -> Change {
    match update(watcher).await {
        Update::Change(change) => change,
        other => panic!("expected a change, got {other:?}"),
    }
}
