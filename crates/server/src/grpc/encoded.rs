//! Responses that are already encoded. They go to the connection past tonic, which would copy them.

use std::sync::Arc;

use belfry_proto::encoded::Encoded;
use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use http::Extensions;
use parking_lot::Mutex;
use tonic::{Response, Status};

type Item = Result<Encoded, Status>;
pub(super) type EncodedResponses = BoxStream<'static, Item>;
/// What tonic sees of such a response.
pub(super) type Bypassed = stream::Empty<Item>;

/// An extension must be `Clone` and `Sync`.
#[derive(Clone)]
struct Extension(Arc<Mutex<Option<EncodedResponses>>>);

pub(super) fn response(responses: impl Stream<Item = Item> + Send + 'static) -> Response<Bypassed> {
    let mut response = Response::new(stream::empty());
    let extension = Extension(Arc::new(Mutex::new(Some(responses.boxed()))));
    response.extensions_mut().insert(extension);
    response
}

/// What [`response`] was given, if it made the response with these extensions.
pub(super) fn take(extensions: &mut Extensions) -> Option<EncodedResponses> {
    extensions.remove::<Extension>()?.0.lock().take()
}
