//! The connections to one node.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::Stream;
use parking_lot::Mutex;
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;
use tonic::{Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;

use crate::endpoint::{CONNECTION_WINDOW, Endpoint, STREAM_WINDOW};
use crate::{Error, MAX_RESPONSE_BYTES};

/// Even if none of these is read, half of the connection's window is left for other calls.
const STREAMS_PER_CONNECTION: usize = (CONNECTION_WINDOW / STREAM_WINDOW / 2) as usize;

/// An authenticated connection, for use with the generated clients of `belfry-proto`.
pub type Transport = InterceptedService<Channel, Credentials>;

pub(crate) struct Node {
    pub(crate) address: String,
    endpoint: Endpoint,
    credentials: Credentials,
    first: Transport,
    /// The connection that takes new streams. Each of its streams holds a reference.
    newest: Mutex<Arc<Transport>>,
}

impl Node {
    pub(crate) async fn connect(
        address: &str,
        endpoint: &Endpoint,
        credentials: &Credentials,
    ) -> Result<Self, Error> {
        let first = Transport::new(endpoint.connect().await?, credentials.clone());
        Ok(Self {
            address: address.to_owned(),
            endpoint: endpoint.clone(),
            credentials: credentials.clone(),
            newest: Mutex::new(Arc::new(first.clone())),
            first,
        })
    }

    /// The connection for publishes and single calls.
    pub(crate) fn transport(&self) -> Transport {
        self.first.clone()
    }

    /// A connection with room for a subscription or watch, which must keep what this returns.
    pub(crate) fn stream_transport(&self) -> Arc<Transport> {
        let mut newest = self.newest.lock();
        if Arc::strong_count(&newest) > STREAMS_PER_CONNECTION {
            let channel = self.endpoint.connect_lazy();
            *newest = Arc::new(Transport::new(channel, self.credentials.clone()));
        }
        newest.clone()
    }
}

/// Starts a two-way call. Unlike the generated clients, this takes messages in any form.
pub(crate) async fn open_stream<Out, In>(
    transport: Transport,
    path: &'static str,
    requests: impl Stream<Item = Out> + Send + 'static,
) -> Result<Streaming<In>, Status>
where
    Out: prost::Message + 'static,
    In: prost::Message + Default + 'static,
{
    (open_call(transport, path, requests).await).map(Response::into_inner)
}

/// The same, with the response's headers.
pub(crate) async fn open_call<Out, In>(
    transport: Transport,
    path: &'static str,
    requests: impl Stream<Item = Out> + Send + 'static,
) -> Result<Response<Streaming<In>>, Status>
where
    Out: prost::Message + 'static,
    In: prost::Message + Default + 'static,
{
    let mut grpc = Grpc::new(transport).max_decoding_message_size(MAX_RESPONSE_BYTES as usize);
    let ready = grpc.ready().await;
    ready.map_err(|error| Status::from_error(error.into()))?;
    let (request, path) = (Request::new(requests), PathAndQuery::from_static(path));
    grpc.streaming(request, path, ProstCodec::default()).await
}

/// Adds the client's user and password to each call of a [`Transport`].
#[derive(Clone, Debug)]
pub struct Credentials(Option<AsciiMetadataValue>);

impl Credentials {
    pub(crate) fn new(user: &str, password: Option<&str>) -> Result<Self, Error> {
        if user.contains(':') {
            return Err(Error::Settings("a user name cannot hold a colon".into()));
        }
        Ok(Self(password.map(|password| {
            let basic = BASE64_STANDARD.encode(format!("{user}:{password}"));
            let mut value = AsciiMetadataValue::try_from(format!("Basic {basic}"))
                .expect("base64 is printable ASCII");
            value.set_sensitive(true);
            value
        })))
    }
}

impl Interceptor for Credentials {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = &self.0 {
            let metadata = request.metadata_mut();
            metadata.insert("authorization", value.clone());
        }
        Ok(request)
    }
}
