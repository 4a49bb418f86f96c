//! `belfry sub`.

use std::ffi::OsString;

use anyhow::Result;
use belfry_client::{Message, Notice, Topics};
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::connect::{Connection, with_advice};
use crate::output::{Output, bytes_entry, notice};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  belfry sub news
  belfry sub --pattern 'orders.*' --json
  belfry sub logs --raw | grep ERROR")]
pub struct Args {
    /// Channels, by their exact names
    #[arg(value_name = "CHANNEL", required_unless_present = "patterns")]
    channels: Vec<OsString>,
    /// Also the channels that match this Redis glob; may be repeated
    #[arg(short, long = "pattern", value_name = "GLOB")]
    patterns: Vec<OsString>,
    /// Print each message as a line of JSON
    #[arg(long, conflicts_with = "raw")]
    json: bool,
    /// Print only the payloads, byte for byte, each followed by a newline
    #[arg(long)]
    raw: bool,
    /// Have the nodes keep no history for this subscription, and report a gap when it changes nodes
    #[arg(long)]
    no_resume: bool,
    /// Exit after this many messages
    #[arg(short, long, value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<()> {
    args.channels
        .iter()
        .for_each(|name| crate::hint::subscribed_channel(name));
    let client = args.connection.connect().await?;
    let topics = Topics::new()
        .channels(args.channels.iter().map(|name| name.as_encoded_bytes()))
        .patterns(args.patterns.iter().map(|glob| glob.as_encoded_bytes()));
    let topics = if args.no_resume {
        topics.without_resuming()
    } else {
        topics
    };
    let mut subscription = client.subscribe_to(topics).await.map_err(with_advice)?;
    notice("subscribed");

    let mut output = Output::new();
    let mut left = args.count.unwrap_or(u64::MAX);
    while left > 0
        && let Some(delivery) = output.next(&mut subscription).await?
    {
        let message = match delivery {
            Ok(message) => message,
            Err(Notice::Ended(error)) => return Err(with_advice(error)),
            Err(other) => {
                output.flush()?;
                notice(other);
                continue;
            }
        };
        if args.json {
            output.json_line(&Json(&message))?;
        } else if args.raw {
            output.raw_line(&message.payload)?;
        } else {
            output.line([&message.channel[..], b": ", &message.payload])?;
        }
        left -= 1;
    }
    Ok(output.flush()?)
}

struct Json<'a>(&'a Message);

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        bytes_entry(&mut map, "channel", &self.0.channel)?;
        if let Some(pattern) = &self.0.pattern {
            bytes_entry(&mut map, "pattern", pattern)?;
        }
        bytes_entry(&mut map, "payload", &self.0.payload)?;
        map.end()
    }
}
