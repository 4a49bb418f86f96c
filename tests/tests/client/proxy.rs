//! A proxy says UNAVAILABLE when its node dies in the middle of a call, which may have had its effect.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use belfry_client::{Client, Error};
use belfry_proto::v1::UNWRITTEN_TRAILER;
use belfry_tests::{patience, within};
use h2::RecvStream;
use h2::server::SendResponse;
use tokio::net::TcpListener;
use tonic::Status;
use tonic::codegen::http::{HeaderMap, Request, Response};

/// Answers each request that it is sent with `status`. Gives a client, and the number of requests.
async fn mock(status: Status) -> (Client, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let builder =
        Client::builder(listener.local_addr().unwrap().to_string()).node_timeout(patience());
    let requests = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&requests);
    tokio::spawn(async move {
        while let Ok((tcp, _)) = listener.accept().await {
            let (status, counter) = (status.clone(), Arc::clone(&counter));
            tokio::spawn(async move {
                let mut connection = h2::server::handshake(tcp).await.unwrap();
                while let Some(Ok((request, response))) = connection.accept().await {
                    tokio::spawn(answer(
                        request,
                        response,
                        status.clone(),
                        Arc::clone(&counter),
                    ));
                }
            });
        }
    });
    (builder.connect().await.unwrap(), requests)
}

async fn answer(
    mut request: Request<RecvStream>,
    mut response: SendResponse<bytes::Bytes>,
    status: Status,
    requests: Arc<AtomicUsize>,
) {
    let head = Response::builder().header("content-type", "application/grpc");
    let mut body = response
        .send_response(head.body(()).unwrap(), false)
        .unwrap();
    if let Some(Ok(_)) = request.body_mut().data().await {
        requests.fetch_add(1, Relaxed);
        let mut trailers = HeaderMap::new();
        status.add_header(&mut trailers).unwrap();
        let _ = body.send_trailers(trailers);
    }
}

#[tokio::test]
async fn a_bare_unavailable_is_an_unknown_outcome_and_is_not_repeated() {
    let (client, requests) = mock(Status::unavailable("upstream reset")).await;
    let written = within("a write", client.set("k", "v")).await;
    assert!(
        matches!(written, Err(Error::OutcomeUnknown(_))),
        "{written:?}"
    );
    let published = within("a publish", client.publish("c", "m")).await;
    assert!(
        matches!(published, Err(Error::OutcomeUnknown(_))),
        "{published:?}"
    );
    assert_eq!(requests.load(Relaxed), 2);
}

#[tokio::test]
async fn only_a_nodes_own_word_makes_a_write_safe_to_repeat() {
    let mut status = Status::unavailable("no quorum");
    status
        .metadata_mut()
        .insert(UNWRITTEN_TRAILER, "true".parse().unwrap());
    let (client, _) = mock(status).await;
    assert_eq!(
        client.set("k", "v").await.map(drop),
        Err(Error::Unavailable("no quorum".into()))
    );
}
