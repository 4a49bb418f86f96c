//! Every RPC of the public API, by its descriptors.

use belfry_proto::v1::*;
use belfry_tests::{Node, within};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use prost::Message;
use prost_types::FileDescriptorSet;
use tonic::client::Grpc;
use tonic::{Code, Status};
use tonic_prost::ProstCodec;

use crate::users::{PASSWORD, Right, basic, guarded, request};

const SECRET: Bytes = Bytes::from_static(b"secret");

fn paths() -> Vec<String> {
    let mut paths = Vec::new();
    for file in FileDescriptorSet::decode(DESCRIPTORS).unwrap().file {
        for service in &file.service {
            let prefix = format!("/{}.{}/", file.package(), service.name());
            paths.extend(
                service
                    .method
                    .iter()
                    .map(|method| prefix.clone() + method.name()),
            );
        }
    }
    assert!(paths.len() >= 15, "{paths:?}");
    paths
}

struct Call<'a> {
    node: &'a Node,
    path: &'a str,
    authorization: Option<&'a str>,
}

impl Call<'_> {
    /// Sends one message and waits for the first answer, which on the wire suits any kind of RPC.
    async fn send<M: Message + 'static>(&self, message: M) -> Code {
        let mut grpc = Grpc::new(self.node.grpc().await);
        grpc.ready().await.unwrap();
        let is_two_way = ["Listen", "PublishStream", "Consume"]
            .iter()
            .any(|name| self.path.ends_with(name));
        let messages = stream::iter([message]).chain(stream::pending().take(is_two_way.into()));
        let request = request(self.authorization, messages);
        let answer = async {
            let codec = ProstCodec::<M, ()>::default();
            let response = grpc
                .streaming(request, self.path.parse().unwrap(), codec)
                .await?;
            response.into_inner().message().await
        };
        within(self.path, answer)
            .await
            .as_ref()
            .map_or_else(Status::code, |_| Code::Ok)
    }

    /// It reports a refusal in its response.
    async fn append_stream(&self, append: AppendRequest) -> Code {
        let append = Some(append);
        let requests = request(
            self.authorization,
            stream::iter([AppendStreamRequest { append }]),
        );
        let mut service = streams_client::StreamsClient::new(self.node.grpc().await);
        let answer = async {
            service
                .append_stream(requests)
                .await?
                .into_inner()
                .message()
                .await
        };
        match within(self.path, answer).await {
            Ok(response) => response.unwrap().code.into(),
            Err(status) => status.code(),
        }
    }

    /// Runs a sample of the RPC. Returns the rights that it needs, and its outcome.
    #[rustfmt::skip]
    async fn sample(&self) -> (&'static [Right], Code) {
        use Right::{Admin, Publish, Read, Subscribe, Write};
        macro_rules! send {
            ($type:ident { $($field:ident: $value:expr),* }) => {{
                #[allow(clippy::needless_update)]
                let message = $type { $($field: $value,)* ..Default::default() };
                self.send(message).await
            }};
        }
        let both = || vec![Bytes::from("open"), SECRET];
        let publications = both().into_iter().map(|channel| Publication { channel, payload: SECRET });
        let field = Field { name: SECRET, value: SECRET };
        let hash = Bytes::from("secret hash");
        let log = Bytes::from("secret stream");
        let entries = vec![NewEntry { fields: vec![field.clone()] }];
        let append = AppendRequest { key: log.clone(), entries, ..Default::default() };
        let (group, consumer, create_after) = (SECRET, SECRET, "0".into());
        let settings = ConsumerSettings { key: log.clone(), group, consumer, create_after, ..Default::default() };
        match self.path.trim_start_matches("/belfry.v1.") {
            "PubSub/Publish" => (&[Publish], send!(PublishRequest { channel: SECRET })),
            "PubSub/PublishStream" => (&[Publish], send!(PublishStreamRequest { messages: publications.collect() })),
            "PubSub/Subscribe" => (&[Subscribe], send!(SubscribeRequest { channels: both() })),
            "PubSub/Listen" => (&[Subscribe], send!(ListenRequest { subscribe_patterns: vec!["*".into()] })),
            // It leaves out what the user may not see, as `leaks` checks.
            "PubSub/Channels" => (&[], send!(ChannelsRequest {})),
            "PubSub/NumSub" => (&[Subscribe], send!(NumSubRequest { channels: both() })),
            "Keyspace/Get" => (&[Read], send!(GetRequest { key: SECRET })),
            "Keyspace/Set" => (&[Write], send!(SetRequest { key: SECRET })),
            "Keyspace/Delete" => (&[Write], send!(DeleteRequest { keys: both() })),
            "Keyspace/HashGet" => (&[Read], send!(HashGetRequest { key: hash })),
            "Keyspace/HashSet" => (&[Write], send!(HashSetRequest { key: hash, fields: vec![field] })),
            "Keyspace/HashDelete" => (&[Write], send!(HashDeleteRequest { key: hash, fields: both() })),
            "Keyspace/Pipeline" => {
                let operation = |kind: OperationKind| Operation { kind: kind.into(), key: SECRET, ..Default::default() };
                let operations = [OperationKind::Get, OperationKind::Delete].map(operation).into();
                (&[Read, Write], send!(PipelineRequest { operations: operations }))
            }
            "Keyspace/Watch" => (&[Read], send!(WatchRequest { key: SECRET })),
            "Streams/Append" => (&[Write], self.send(append).await),
            "Streams/AppendStream" => (&[Write], self.append_stream(append).await),
            "Streams/Read" => (&[Read], send!(ReadRequest { key: log })),
            "Streams/Consume" => (&[Read, Write], send!(ConsumeRequest { settings: Some(settings) })),
            "Streams/Info" => (&[Read], send!(InfoRequest { key: log })),
            "Cluster/Status" => (&[Admin], send!(StatusRequest {})),
            "Cluster/Backup" => (&[Admin, Read], send!(BackupRequest { allow_stale: false })),
            "Cluster/Remove" => match send!(RemoveRequest { node: "127.0.0.1:1".into() }) {
                Code::NotFound => (&[Admin], Code::Ok),
                code => (&[Admin], code),
            },
            path => panic!("{path} needs a sample here, with the rights that it takes"),
        }
    }
}

async fn sample(node: &Node, path: &str, authorization: Option<&str>) -> (&'static [Right], Code) {
    Call {
        node,
        path,
        authorization,
    }
    .sample()
    .await
}

#[tokio::test]
async fn every_rpc_wants_a_login_and_its_rights() {
    let cluster = guarded(1).start_with_quorum().await;
    let node = &cluster[0];
    for path in &paths() {
        for credentials in [None, Some("Bearer wrong"), Some(&basic("nobody", PASSWORD))] {
            let (_, code) = sample(node, path, credentials).await;
            assert_eq!(code, Code::Unauthenticated, "{path} with {credentials:?}");
        }
        let (_, code) = sample(node, path, Some(&format!("Bearer {PASSWORD}"))).await;
        assert_eq!(code, Code::Ok, "{path}");
        for missing in Right::ALL {
            let (needs, code) = sample(node, path, Some(&basic(&missing.lacker(), PASSWORD))).await;
            let expected = if needs.contains(&missing) {
                Code::PermissionDenied
            } else {
                Code::Ok
            };
            assert_eq!(code, expected, "{path} without {missing:?}");
        }
    }
}

#[tokio::test]
async fn only_health_is_served_without_a_login() {
    let cluster = guarded(1).start().await;
    let root = basic("default", PASSWORD);
    let code = async |path, authorization| {
        Call {
            node: &cluster[0],
            path,
            authorization,
        }
        .send(())
        .await
    };
    assert_eq!(code("/grpc.health.v1.Health/Check", None).await, Code::Ok);
    for path in [
        "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
    ] {
        assert_eq!(code(path, None).await, Code::Unauthenticated);
    }
    // What nodes say to each other is not on this port, whoever asks.
    let query = code("/belfry.peer.v1.Query/Names", Some(&root)).await;
    assert_eq!(query, Code::Unimplemented);
}
