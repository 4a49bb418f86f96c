//! Keeps a local copy of the hash `settings`, and reloads only the fields that change.
//! Start `belfry dev`, then:
//!
//!     redis-cli CONFIG SET notify-keyspace-events KSA
//!     cargo run --example cache
//!     redis-cli -p 6380 HSET settings theme dark
//!
//! `S` turns on the events that name fields, `K` those of the whole key, and `A` every class.

use std::collections::HashMap;

use belfry_client::{Bytes, Client, Topics};

const KEY: &str = "settings";
const FIELD_EVENTS: &str = "__subkeyspace@0__:settings";
const KEY_EVENTS: &str = "__keyspace@0__:settings";

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let nodes = std::env::args().nth(1).unwrap_or("127.0.0.1:7379".into());
    let client = Client::connect(nodes).await?;

    // Subscribing comes first, so that no change falls between the load and the events.
    let topics = Topics::new().channels([FIELD_EVENTS, KEY_EVENTS]);
    let mut events = client.subscribe_to(topics).await?;
    let mut cache = client.hash_get_all(KEY).await?;
    show("loaded", &cache);

    while let Some(delivery) = events.next().await {
        match delivery {
            Ok(event) if event.channel == FIELD_EVENTS => {
                for field in changed_fields(&event.payload).ok_or("a malformed event")? {
                    match client.hash_get(KEY, field).await? {
                        Some(value) => cache.insert(Bytes::copy_from_slice(field), value),
                        None => cache.remove(field),
                    };
                    show(&format!("reloaded {}", field.escape_ascii()), &cache);
                }
            }
            // A hash command, whose fields come on the other channel.
            Ok(event) if event.payload.starts_with(b"h") => {}
            // The whole key changed, or events may have been missed.
            _ => {
                cache = client.hash_get_all(KEY).await?;
                show("loaded", &cache);
            }
        }
    }
    Ok(())
}

/// Reads `hset|5:theme,4:font`. The lengths let a name hold any bytes.
fn changed_fields(event: &[u8]) -> Option<Vec<&[u8]>> {
    let mut rest = &event[event.iter().position(|&byte| byte == b'|')?..];
    let mut fields = Vec::new();
    while !rest.is_empty() {
        let colon = rest.iter().position(|&byte| byte == b':')?;
        let length = str::from_utf8(&rest[1..colon]).ok()?.parse().ok()?;
        let field;
        (field, rest) = rest[colon + 1..].split_at_checked(length)?;
        fields.push(field);
    }
    Some(fields)
}

fn show(what: &str, cache: &HashMap<Bytes, Bytes>) {
    let mut fields: Vec<_> = cache.iter().collect();
    fields.sort();
    println!("{what}: {fields:?}");
}
