use belfry_client::Client;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let nodes = std::env::args().nth(1).unwrap_or("127.0.0.1:7379".into());
    let client = Client::connect(nodes).await?;

    let mut news = client.subscribe("news").await?;
    let receivers = client.publish("news", "hello").await?;

    if let Some(message) = news.next().await {
        println!("{} reached {receivers} subscriber(s)", message?.text());
    }
    Ok(())
}
