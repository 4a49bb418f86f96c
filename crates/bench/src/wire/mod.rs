//! Publishers and subscribers in each protocol.

mod grpc;
mod native;
pub mod nats;
pub mod resp;
pub mod text;

use std::time::Duration;

use tokio::time::timeout;

use crate::check::Checker;
use crate::error::Error;
use crate::target::{Protocol, Target};
use crate::task::ClientTask;
use crate::tracker::MessageSource;
use nats::Nats;
use resp::Resp;

/// Connects a publisher to the node whose turn it is.
pub async fn publisher(
    target: &Target,
    turn: usize,
    source: MessageSource,
) -> Result<ClientTask, Error> {
    let address = target.address(turn);
    match target.protocol {
        Protocol::Resp2 | Protocol::Resp3 => text::publisher::<Resp>(target, address, source).await,
        Protocol::Nats => text::publisher::<Nats>(target, address, source).await,
        Protocol::Grpc => grpc::stream_publisher(target, address, source).await,
        Protocol::GrpcUnary => grpc::unary_publisher(target, address, source).await,
        Protocol::Client => native::publisher(target, address, source).await,
    }
}

/// Connects a subscriber to the node whose turn it is, and waits for its confirmations.
pub async fn subscriber(
    target: &Target,
    turn: usize,
    channels: Vec<u32>,
    checker: Checker,
) -> Result<ClientTask, Error> {
    let address = target.address(turn);
    match target.protocol {
        Protocol::Resp2 | Protocol::Resp3 => {
            text::subscriber::<Resp>(target, address, &channels, checker).await
        }
        Protocol::Nats => text::subscriber::<Nats>(target, address, &channels, checker).await,
        Protocol::Grpc | Protocol::GrpcUnary => {
            grpc::subscriber(target, address, &channels, checker).await
        }
        Protocol::Client => native::subscriber(target, address, &channels, checker).await,
    }
}

/// Waits until the confirmed subscriptions hold on every node. Only NATS confirms sooner.
pub async fn await_routes(target: &Target, patience: Duration) -> Result<(), Error> {
    if target.protocol != Protocol::Nats {
        return Ok(());
    }
    let routed = timeout(patience, nats::await_routes(target)).await;
    routed.map_err(|_| Error::Silent(patience))?
}
