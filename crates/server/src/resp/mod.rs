//! The Redis-protocol front-end.
//!
//! `connection` moves bytes, `pipeline` parses and batches them, `dispatch` runs a command from the
//! one `table`, and `commands` has the handlers. They share a `session`.

mod clients;
mod commands;
mod connection;
mod dispatch;
mod error;
mod pipeline;
mod session;
mod table;
mod transaction;

use std::sync::Arc;

use belfry_net::{Incoming, Stream};
use tokio::io::AsyncWriteExt;

pub(crate) use clients::Clients;

use crate::admission::REFUSAL_TIME;
use crate::node::Node;

pub(crate) async fn serve(node: Arc<Node>, mut incoming: Incoming<Stream>) {
    loop {
        let (stream, address) = incoming.accept().await;
        match node.admit() {
            Ok(permit) => tokio::spawn(connection::serve(permit, stream, address)),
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
