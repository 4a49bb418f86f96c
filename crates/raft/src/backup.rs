//! A backup: a snapshot file, followed by the blocks that it names, in that order.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tokio_util::io::ReaderStream;

use crate::blocks;
use crate::node::Node;
use crate::store::SnapshotFile;

const CHUNK_BYTES: usize = 256 << 10;

/// The bytes of the backup, in chunks. Its blocks stay on disk until the stream is dropped.
pub fn chunks(
    node: Arc<Node>,
    mut snapshot: SnapshotFile,
) -> io::Result<BoxStream<'static, io::Result<Bytes>>> {
    let (ids, lease) = (snapshot.blocks.clone(), snapshot.lease.take());
    let file = tokio::fs::File::from_std(snapshot.into_file()?);
    let blocks = stream::iter(ids).then(move |id| {
        let _kept = &lease;
        blocks::read(node.clone(), id)
    });
    let blocks = blocks.map_ok(|block| {
        let starts = (0..block.len()).step_by(CHUNK_BYTES);
        stream::iter(starts.map(move |at| Ok(block.slice(at..block.len().min(at + CHUNK_BYTES)))))
    });
    let snapshot = ReaderStream::with_capacity(file, CHUNK_BYTES);
    Ok(snapshot.chain(blocks.try_flatten()).boxed())
}
