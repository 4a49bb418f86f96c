//! The Redis-protocol front-end.
//!
//! `connection` reads bytes, `writer` writes them, and `pipeline` parses them. `plan` checks each command against the one
//! `table`; `execute` runs the plan, with `submit` for the store's part and `commands` for the other
//! handlers; and `output` keeps the replies in order. They share a `session`.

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
mod session;
mod submit;
mod table;
mod tracking;
mod transaction;
mod turn;
mod writer;

use std::sync::Arc;

use belfry_net::{Incoming, Stream};
use tokio::io::AsyncWriteExt;

pub(crate) use self::commands::client::describe_named_clients;
use crate::admission::REFUSAL_TIME;
use crate::node::Node;

pub(crate) async fn serve(node: Arc<Node>, mut incoming: Incoming<Stream>) {
    let flushers = writer::Flusher::start_all(node.settings.max_backlog);
    for flusher in flushers.into_iter().cycle() {
        let (stream, address) = incoming.accept().await;
        match node.admit() {
            Ok(permit) => tokio::spawn(connection::serve(permit, stream, address, flusher)),
            Err(full) => tokio::spawn(refuse(stream, format!("-ERR {full}\r\n"))),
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
