//! gRPC health and reflection.

use belfry_tests::{Cluster, within};
use tonic::Code;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

fn health_of(service: &str) -> HealthCheckRequest {
    let service = service.to_owned();
    HealthCheckRequest { service }
}

#[tokio::test]
async fn health_is_serving_until_shutdown() {
    let cluster = Cluster::of(1).start().await;
    let mut health = HealthClient::new(cluster[0].grpc().await);
    for service in ["", "belfry.v1.PubSub"] {
        let response = health.check(health_of(service)).await.unwrap();
        assert_eq!(response.get_ref().status(), ServingStatus::Serving);
    }
    let unknown = health.check(health_of("no.Such")).await.unwrap_err();
    assert_eq!(unknown.code(), Code::NotFound);

    let mut changes = health.watch(health_of("")).await.unwrap().into_inner();
    let mut next = async || within("a status", changes.message()).await.unwrap();
    assert_eq!(next().await.unwrap().status(), ServingStatus::Serving);
    let (exit, last) = tokio::join!(cluster[0].terminate(), next());
    assert_eq!(last.unwrap().status(), ServingStatus::NotServing);
    assert!(exit.success());
}

/// The two versions differ only in their package.
macro_rules! reflection_test {
    ($test:ident, $version:ident) => {
        #[tokio::test]
        async fn $test() {
            use tonic_reflection::pb::$version::ServerReflectionRequest;
            use tonic_reflection::pb::$version::server_reflection_client::ServerReflectionClient;
            use tonic_reflection::pb::$version::server_reflection_request::MessageRequest as Ask;
            use tonic_reflection::pb::$version::server_reflection_response::MessageResponse as Answer;

            let cluster = Cluster::of(1).start().await;
            let mut client = ServerReflectionClient::new(cluster[0].grpc().await);
            let mut ask = async |question| {
                let request = ServerReflectionRequest {
                    host: String::new(),
                    message_request: Some(question),
                };
                let call = client.server_reflection_info(tokio_stream::once(request));
                let response = call.await.unwrap().into_inner().message().await;
                response.unwrap().unwrap().message_response.unwrap()
            };

            let Answer::ListServicesResponse(list) = ask(Ask::ListServices(String::new())).await
            else {
                panic!("not a list of services");
            };
            let services: Vec<_> = list.service.into_iter().map(|one| one.name).collect();
            for wanted in ["belfry.v1.PubSub", "grpc.health.v1.Health"] {
                assert!(services.iter().any(|name| name == wanted), "{services:?}");
            }
            assert!(!services.iter().any(|name| name.contains(".peer.")));

            let symbol = Ask::FileContainingSymbol("belfry.v1.PubSub.Publish".into());
            let Answer::FileDescriptorResponse(files) = ask(symbol).await else {
                panic!("not a file");
            };
            let file = String::from_utf8_lossy(&files.file_descriptor_proto[0]);
            assert!(file.contains("Publishes one message."), "no comments");
        }
    };
}

reflection_test!(reflection_describes_the_public_services, v1);
reflection_test!(older_reflection_clients_are_served_too, v1alpha);
