//! Streams: durable entries that wait for their readers.

mod append;
mod consume;
mod entry;
mod read;

use belfry_proto::v1::InfoRequest;
use belfry_proto::v1::streams_client::StreamsClient;
use tonic::{Status, Streaming};

pub use append::Appender;
pub(crate) use append::Producer;
pub use consume::{Consume, Consumer};
pub use entry::{Entry, EntryId, ParseEntryIdError};
pub use read::{Read, Reader};

use crate::link::Repeat;
use crate::{Client, Error, MAX_RESPONSE_BYTES, StreamInfo, Transport, owned};

impl Client {
    /// Describes a stream and its groups. It is refused if there is no such stream.
    pub async fn stream_info(&self, key: impl AsRef<[u8]>) -> Result<StreamInfo, Error> {
        let (db, key) = (self.db, owned(key));
        let request = &InfoRequest { db, key };
        let call = |node| async { service(node).info(request.clone()).await };
        self.link.call(Repeat::Harmless, call).await
    }
}

fn service(node: Transport) -> StreamsClient<Transport> {
    StreamsClient::new(node).max_decoding_message_size(MAX_RESPONSE_BYTES as usize)
}

/// What a call gives next.
enum Next<T> {
    Response(T),
    Finished,
    /// Another call can go on from here.
    Broken,
}

impl<T> Next<T> {
    async fn of(responses: &mut Streaming<T>) -> Result<Self, Error> {
        match responses.message().await.map_err(Error::from) {
            Ok(Some(response)) => Ok(Self::Response(response)),
            Ok(None) => Ok(Self::Finished),
            Err(error) if error.is_transient() => Ok(Self::Broken),
            Err(error) => Err(error),
        }
    }
}

fn id_from_node(text: &str) -> Result<EntryId, Error> {
    let malformed = |_| Status::internal("the node sent a malformed entry id").into();
    text.parse().map_err(malformed)
}
