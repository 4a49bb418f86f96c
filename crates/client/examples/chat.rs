//! A chat room across nodes. Start `belfry dev`, then in two terminals:
//!
//!     cargo run --example chat -- ada 127.0.0.1:7379
//!     cargo run --example chat -- bob 127.0.0.1:7380,127.0.0.1:7381

use belfry_client::Client;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut args = std::env::args().skip(1);
    let name = args.next().ok_or("usage: chat NAME [NODES]")?;
    let client = Client::connect(args.next().unwrap_or("127.0.0.1:7379".into())).await?;

    let room = client.subscribe("chat").await?;
    let printer = room.with_callback(async |delivery| match delivery {
        Ok(message) => println!("{}", message.text().replace(char::is_control, " ")),
        Err(notice) => eprintln!("({notice})"),
    });

    client.publish("chat", format!("{name} joined")).await?;
    let mut lines = BufReader::new(stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        client.publish("chat", format!("{name}: {line}")).await?;
    }
    printer.unsubscribe().await;
    client.publish("chat", format!("{name} left")).await?;
    Ok(())
}
