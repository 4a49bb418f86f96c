//! belfry's gRPC API, through `belfry-client`.

use std::future::poll_fn;

use belfry_client::{Ack, Tls, Topics};

use super::{Client, Target};
use crate::Error;
use crate::check::{Checker, Violation};
use crate::ledger::Source;

async fn open(target: &Target, address: &str) -> Result<belfry_client::Client, Error> {
    let mut builder = belfry_client::Client::builder(address).user(target.user());
    if let Some(password) = &target.password {
        builder = builder.password(password);
    }
    if let Some(trust) = &target.tls {
        builder = builder.tls(Tls::with_ca(&trust.pem).map_err(refused)?);
    }
    if target.acked {
        builder = builder.ack(Ack::Cluster);
    }
    let connected = builder.connect().await;
    connected.map_err(|error| Error::connect(address, error))
}

fn refused(error: impl ToString) -> Error {
    Error::Refused(error.to_string())
}

pub async fn publisher(target: &Target, address: &str, source: Source) -> Result<Client, Error> {
    let mut pipeline = open(target, address).await?.pipeline();
    let (mut payload, mut unanswered) = (Vec::new(), 0);
    Ok(Box::pin(async move {
        loop {
            tokio::select! {
                batch = poll_fn(|context| source.poll_batch(context, usize::MAX)) => {
                    for message in batch {
                        payload.clear();
                        source.put_payload(message, &mut payload);
                        let queued = pipeline.publish(source.channel(message), &payload).await;
                        queued.map_err(refused)?;
                        unanswered += 1;
                    }
                }
                flushed = pipeline.flush(), if unanswered > 0 => {
                    flushed.map_err(refused)?;
                    source.answered(std::mem::take(&mut unanswered));
                }
            }
        }
    }))
}

pub async fn subscriber(
    target: &Target,
    address: &str,
    channels: &[u32],
    mut checker: Checker,
) -> Result<Client, Error> {
    let ledger = &checker.ledger;
    let names = channels.iter().map(|&c| ledger.names.subscription(c));
    let topics = match ledger.shape.subscription.is_pattern() {
        true => Topics::new().patterns(names),
        false => Topics::new().channels(names),
    };
    let client = open(target, address).await?;
    let mut subscription = client.subscribe_to(topics).await.map_err(refused)?;
    Ok(Box::pin(async move {
        loop {
            let delivery = subscription.next().await.ok_or(Error::Closed)?;
            let message = delivery.map_err(|notice| Violation::Notice(notice.to_string()))?;
            checker.note_arrival();
            checker.check(&message.channel, &message.payload)?;
        }
    }))
}
