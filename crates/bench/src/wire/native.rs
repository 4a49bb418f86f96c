//! belfry's gRPC API, through `belfry-client`.

use std::future::poll_fn;

use belfry_client::Topics;

use crate::check::{Checker, Violation};
use crate::error::Error;
use crate::target::Target;
use crate::task::ClientTask;
use crate::tracker::MessageSource;

pub async fn publisher(
    target: &Target,
    address: &str,
    source: MessageSource,
) -> Result<ClientTask, Error> {
    let mut pipeline = target.client(address).await?.pipeline();
    let (mut payload, mut unanswered) = (Vec::new(), 0);
    Ok(Box::pin(async move {
        loop {
            tokio::select! {
                batch = poll_fn(|context| source.poll_batch(context, usize::MAX)) => {
                    for message in batch {
                        payload.clear();
                        source.put_payload(message, &mut payload);
                        let queued = pipeline.publish(source.channel(message), &payload).await;
                        queued.map_err(Error::refused)?;
                        unanswered += 1;
                    }
                }
                flushed = pipeline.flush(), if unanswered > 0 => {
                    flushed.map_err(Error::refused)?;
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
) -> Result<ClientTask, Error> {
    let tracker = &checker.tracker;
    let names = channels.iter().map(|&c| tracker.names.subscription(c));
    let topics = match tracker.shape.subscription.is_pattern() {
        true => Topics::new().patterns(names),
        false => Topics::new().channels(names),
    };
    let client = target.client(address).await?;
    let mut subscription = client.subscribe_to(topics).await.map_err(Error::refused)?;
    Ok(Box::pin(async move {
        loop {
            let delivery = subscription.next().await.ok_or(Error::Closed)?;
            let message = delivery.map_err(|notice| Violation::Notice(notice.to_string()))?;
            checker.note_arrival();
            checker.check(&message.channel, &message.payload)?;
        }
    }))
}
