/// Runs a documentation example against a node of its own.
#[tokio::main]
async fn with_node(
    example: impl AsyncFnOnce(String, belfry_client::Client) -> Result<(), Box<dyn std::error::Error>>,
) {
    let folder = tempfile::tempdir().unwrap();
    let any_port = ([127, 0, 0, 1], 0).into();
    let settings = belfry_config::Settings {
        resp: any_port,
        grpc: any_port,
        http: any_port,
        peer: any_port,
        data_dir: folder.path().join("data"),
        ..Default::default()
    };
    let node = belfry_server::Server::start(settings).await.unwrap();
    let address = node.addresses().grpc.to_string();
    let client = belfry_client::Client::connect(&address).await.unwrap();
    example(address, client).await.unwrap();
    node.shutdown().await;
}
