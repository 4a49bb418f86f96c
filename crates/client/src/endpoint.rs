//! How a connection to one address is made.

use std::io;
use std::time::Duration;

use futures_util::future::BoxFuture;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tonic::codegen::http::Uri;
use tonic::transport::{self, Channel};
use tower::Service;

use crate::error::root_cause;
use crate::{Error, Tls};

/// What an unread subscription or watch can hold in its connection.
pub(crate) const STREAM_WINDOW: u32 = 1 << 20;
/// HTTP/2's largest.
pub(crate) const CONNECTION_WINDOW: u32 = i32::MAX as u32;
const MAX_FRAME_BYTES: u32 = 1 << 20;

#[derive(Clone)]
pub(crate) struct Endpoint {
    http2: transport::Endpoint,
    tls: Option<Tls>,
}

impl Endpoint {
    pub(crate) fn new(address: &str, tls: Option<&Tls>, timeout: Duration) -> Result<Self, Error> {
        tls.map(Tls::connector).transpose()?;
        let uri = |scheme| {
            let uri = Uri::try_from(format!("{scheme}://{address}"));
            uri.map_err(|error| Error::Settings(format!("{address:?}: {error}")))
        };
        let ping_after = timeout / 4;
        // tonic's own TLS cannot follow files, so it is told of a plain connection.
        let http2 = transport::Endpoint::from(uri("http")?)
            .origin(uri(if tls.is_some() { "https" } else { "http" })?)
            .connect_timeout(timeout)
            .http2_keep_alive_interval(ping_after)
            .keep_alive_timeout(timeout - ping_after)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(MAX_FRAME_BYTES)
            // Late frames for dropped subscriptions must not add up to a closed connection.
            .http2_max_local_error_reset_streams(None);
        Ok(Self {
            http2,
            tls: tls.cloned(),
        })
    }

    pub(crate) async fn connect(&self) -> Result<Channel, Error> {
        let channel = match &self.tls {
            Some(tls) => self.http2.connect_with_connector(secured(tls)).await,
            None => self.http2.connect().await,
        };
        channel.map_err(|error| Error::Unavailable(root_cause(&error)))
    }

    /// Connects at the first call.
    pub(crate) fn connect_lazy(&self) -> Channel {
        match &self.tls {
            Some(tls) => self.http2.connect_with_connector_lazy(secured(tls)),
            None => self.http2.connect_lazy(),
        }
    }
}

type Secured = TokioIo<TlsStream<TcpStream>>;

fn secured(
    tls: &Tls,
) -> impl Service<
    Uri,
    Response = Secured,
    Error = io::Error,
    Future = BoxFuture<'static, io::Result<Secured>>,
> + use<> {
    let tls = tls.clone();
    tower::service_fn(move |uri: Uri| -> BoxFuture<'static, _> {
        let tls = tls.clone();
        Box::pin(async move {
            let address = uri.authority().ok_or(io::ErrorKind::InvalidInput)?;
            let socket = TcpStream::connect(address.as_str()).await?;
            socket.set_nodelay(true)?;
            let stream = tls
                .connect_offering(address.host(), &["h2"], socket)
                .await?;
            Ok(TokioIo::new(stream))
        })
    })
}
