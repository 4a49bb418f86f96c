//! The Redis-protocol front-end.
//!
//! `connection` reads bytes, `writer` writes them, and `pipeline` parses them. `plan` checks each command against the one
//! `table`; `execute` runs the plan, with `submit` for the store's part and `commands` for the other
//! handlers; and `output` keeps the replies in order. They share a `session`. `sentinel` is
//! the small server on the Sentinel port.

mod commands;
mod connection;
mod count_query;
mod error;
mod execute;
mod output;
mod pipeline;
mod plan;
mod queueing;
mod render;
mod scripts;
mod sentinel;
mod session;
mod submit;
mod table;
mod tracking;
mod transaction;
mod turn;
mod writer;

use std::sync::Arc;

use belfry_net::{Incoming, Stream};
use futures_util::future::select_all;
use tokio::io::AsyncWriteExt;

pub(crate) use self::commands::client::describe_named_clients;
use crate::admission::REFUSAL_TIME;
use crate::flusher::Flusher;
use crate::node::Node;
use crate::topology::ClientRoute;

/// The kind of Redis server that a port is to its clients.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Mode {
    Standalone,
    Cluster,
    Sentinel,
}

impl Mode {
    fn name(self) -> &'static str {
        ["standalone", "cluster", "sentinel"][self as usize]
    }
}

pub(crate) async fn serve(node: Arc<Node>, mut listeners: Vec<(Mode, Incoming<Stream>)>) {
    for flusher in Flusher::start_all() {
        let accepts = listeners.iter_mut().map(|(_, it)| Box::pin(it.accept()));
        let ((stream, address), listener, _) = select_all(accepts).await;
        let route = |stream| ClientRoute::new(&node.settings, stream, address);
        match (node.admit(), listeners[listener].0) {
            (Ok(permit), Mode::Standalone) => {
                tokio::spawn(connection::serve(permit, stream, address, flusher, None))
            }
            (Ok(permit), Mode::Cluster) => {
                let route = Some(route(&stream).into());
                tokio::spawn(connection::serve(permit, stream, address, flusher, route))
            }
            (Ok(permit), Mode::Sentinel) => {
                let route = route(&stream);
                tokio::spawn(sentinel::serve(permit, stream, address, route))
            }
            (Err(full), _) => tokio::spawn(refuse(stream, format!("-ERR {full}\r\n"))),
        };
    }
}

async fn refuse(mut stream: Stream, error: String) {
    let farewell = async {
        stream.write_all(error.as_bytes()).await?;
        stream.shutdown().await
    };
    let _ = tokio::time::timeout(REFUSAL_TIME, farewell).await;
}
