//! `belfry mirror`.

use std::ffi::OsString;

use anyhow::Result;
use belfry_migrate::mirror::{Channels, Event, Mirror};
use humantime::format_rfc3339_millis;

use crate::output::notice;
use crate::serve::stop_signal;
use crate::servers::{Destination, RedisLogin};

#[derive(clap::Args)]
pub struct Args {
    /// Redis or Valkey, or any node of its cluster: redis://[USER@]HOST[:PORT], or rediss:// for TLS
    url: String,
    /// Join only the channels and shard channels that match; may be repeated
    #[arg(short, long = "pattern", value_name = "PATTERN")]
    patterns: Vec<OsString>,
    /// Join this shard channel even before it has a subscriber; may be repeated
    #[arg(long = "shard-channel", value_name = "NAME")]
    shard_channels: Vec<OsString>,
    #[command(flatten)]
    belfry: Destination,
    #[command(flatten)]
    redis: RedisLogin,
}

pub async fn run(args: Args) -> Result<()> {
    let bytes = |names: Vec<OsString>| {
        names
            .into_iter()
            .map(OsString::into_encoded_bytes)
            .collect()
    };
    let mirror = Mirror {
        redis: args.redis.endpoint(args.url.parse()?)?,
        belfry: args.belfry.endpoint()?,
        channels: Channels::new(bytes(args.patterns), bytes(args.shard_channels))?,
    };
    let totals = mirror.run(stop_signal()?, report).await?;
    notice(format_args!(
        "stopped; messages to belfry: {}, to Redis: {}, refused: {}; gaps: {}",
        totals.to_belfry, totals.to_redis, totals.refused, totals.gaps
    ));
    Ok(())
}

fn report(event: Event) {
    match event {
        Event::Joined { redis, belfry } => {
            notice(format_args!("mirroring between {redis} and {belfry}"))
        }
        Event::Interrupted(error) => notice(format_args!("not mirroring: {error}")),
        Event::Gap { from, until } => notice(format_args!(
            "gap: messages published from {} to {} may not have crossed",
            format_rfc3339_millis(from),
            format_rfc3339_millis(until)
        )),
        Event::Refused { count, error } => notice(format_args!("{count} refused: {error}")),
        Event::NoShardDiscovery(error) => notice(format_args!(
            "shard channels cross only if --shard-channel names them: {error}"
        )),
    }
}
