//! gRPC calls frame by frame, on one connection that is never opened again.

use belfry_tests::{Node, within};
use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::{RecvStream, SendStream};
use prost::Message;
use tokio::net::TcpStream;
use tonic::codegen::http::Request;

pub struct Connection(SendRequest<Bytes>);

impl Connection {
    /// With a `window` of 0, it takes no response.
    pub async fn open(node: &Node, window: u32) -> Self {
        let tcp = TcpStream::connect(node.grpc_address).await.unwrap();
        let mut builder = h2::client::Builder::new();
        builder
            .initial_window_size(window)
            // So that a stream has capacity only once all before has been sent.
            .max_send_buffer_size(1)
            .data_frame_budget(usize::MAX);
        let (calls, connection) = builder.handshake(tcp).await.unwrap();
        tokio::spawn(connection);
        Self(calls)
    }

    pub async fn start(
        &self,
        path: &str,
    ) -> Result<(ResponseFuture, SendStream<Bytes>), h2::Error> {
        let request =
            Request::post(format!("http://node/{path}")).header("content-type", "application/grpc");
        self.0
            .clone()
            .ready()
            .await?
            .send_request(request.body(()).unwrap(), false)
    }

    /// Makes a call with one request, and waits for its headers.
    pub async fn call(&self, path: &str, request: &impl Message) -> Result<RecvStream, h2::Error> {
        let (response, mut requests) = self.start(path).await?;
        requests.send_data(framed(request), true)?;
        Ok(within(path, response).await?.into_body())
    }
}

pub fn framed(message: &impl Message) -> Bytes {
    let length = message.encoded_len() as u32;
    [&[0][..], &length.to_be_bytes(), &message.encode_to_vec()]
        .concat()
        .into()
}

/// All the bytes of a response, and its status code.
pub async fn read_to_end(mut response: RecvStream) -> (Vec<u8>, String) {
    let mut bytes = Vec::new();
    while let Some(data) = within("a response", response.data()).await {
        let data = data.unwrap();
        response
            .flow_control()
            .release_capacity(data.len())
            .unwrap();
        bytes.extend(data);
    }
    let trailers = response.trailers().await.unwrap().unwrap();
    (bytes, trailers["grpc-status"].to_str().unwrap().to_owned())
}
