//! The command line.

use std::net::SocketAddr;
use std::time::Duration;

use belfry_config::units;
use bytesize::ByteSize;
use clap::ValueEnum;
use clap::builder::RangedU64ValueParser;

use crate::error::Error;
use crate::keys::model::{Operation, Pipelines, VALUE_DIGITS};
use crate::queues::QueueArgs;
use crate::shape::{Shape, Subscription, Workload};
use crate::target::{Credentials, Protocol, Target};
use crate::tracker::{HEADER_BYTES, MAX_PUBLISHERS};

const MAX_PAYLOAD_BYTES: u64 = 512 << 20;
/// Well below the backlog at which servers drop a subscriber.
const DEFAULT_WINDOW_BYTES: usize = 4 << 20;
/// Bounds the generator's own tables of subscriptions and of messages in flight.
const MAX_TABLE_ROWS: usize = 50_000_000;

/// The arguments of `belfry bench`.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The workloads to run [default: all that suit the number of nodes]
    #[arg(value_name = "WORKLOAD")]
    workloads: Vec<Workload>,
    /// Print a line of JSON for each workload in place of the table
    #[arg(long)]
    pub(crate) json: bool,
    /// In place of a workload: append to a durable stream, then consume it with acks
    #[arg(long, conflicts_with_all = ["workloads", "ShapeArgs", "commands", "acked"])]
    #[arg(conflicts_with_all = ["rate", "churn", "probe", "storm", "idle"])]
    pub(crate) stream: bool,
    /// The size of a stream's entries
    #[arg(long, value_name = "SIZE", default_value = "128", requires = "stream")]
    #[arg(value_parser = payload_size)]
    pub(crate) entry_bytes: usize,
    /// In place of a workload: be a bare relay at the last address, linked with those at the others
    #[arg(long, value_name = "IP:PORT", value_delimiter = ',', exclusive = true)]
    pub(crate) relay: Vec<SocketAddr>,
    /// Ask the first node for CLUSTER SLOTS, and put each shard channel on the node of its slot
    #[arg(long, help_heading = "Connection")]
    pub(crate) cluster: bool,
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    shape: ShapeArgs,
    #[command(flatten)]
    keys: KeyArgs,
    #[command(flatten)]
    pub(crate) queue: QueueArgs,
    #[command(flatten)]
    pub(crate) run: RunArgs,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct ServerArgs {
    /// The nodes; clients are dealt over them in turn [default: the protocol's port on 127.0.0.1]
    #[arg(short, long = "node", alias = "nodes", value_name = "HOST:PORT")]
    #[arg(value_delimiter = ',')]
    pub nodes: Vec<String>,
    /// What to speak to the nodes
    #[arg(long, default_value = "resp2")]
    pub protocol: Protocol,
    /// Keep a message in the window until its publish is answered too. Over gRPC, ask for cluster acks
    #[arg(long)]
    pub acked: bool,
    /// Make gRPC subscriptions resumable
    #[arg(long)]
    pub resumable: bool,
}

#[derive(Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Shape (changes the named workloads, or else `pipe`)")]
struct ShapeArgs {
    /// Publishing connections
    #[arg(long, value_name = "N", value_parser = up_to(MAX_PUBLISHERS))]
    publishers: Option<usize>,
    /// Subscribing connections
    #[arg(long, value_name = "N", value_parser = up_to(1_000_000))]
    subscribers: Option<usize>,
    /// Channels, which the publishers go round
    #[arg(long, value_name = "N", value_parser = up_to(MAX_TABLE_ROWS))]
    channels: Option<usize>,
    /// Subscribers of each channel [default: subscribers / channels, rounded up]
    #[arg(long, value_name = "N", value_parser = up_to(1_000_000))]
    fanout: Option<usize>,
    /// How each channel is subscribed to
    #[arg(long, value_name = "HOW")]
    subscription: Option<Subscription>,
    /// The size of a payload, such as 64 or 4MiB
    #[arg(long, value_name = "SIZE", value_parser = payload_size)]
    bytes: Option<usize>,
    /// Messages that each publisher may have undelivered [default: the workload's, up to 4 MiB]
    #[arg(long, value_name = "N", value_parser = up_to(MAX_TABLE_ROWS))]
    window: Option<usize>,
    /// Pass over this many nodes between dealing the publishers and the subscribers
    #[arg(long, value_name = "N")]
    skip_nodes: Option<u8>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Key commands (in place of a workload)")]
#[group(requires = "commands", conflicts_with_all = ["workloads", "ShapeArgs", "acked"])]
#[group(conflicts_with_all = ["rate", "churn", "probe", "storm", "idle"])]
struct KeyArgs {
    /// Send these in turn to the first node, and check each reply. Publishes are heard on the last
    #[arg(long, value_name = "COMMAND", value_delimiter = ',')]
    commands: Vec<Operation>,
    /// Draw each command at random from --commands, starting from this seed
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Connections, each with keys of its own
    #[arg(long, value_name = "N", default_value = "1", value_parser = up_to(10_000))]
    connections: usize,
    /// Commands that a connection sends before it waits for their replies
    #[arg(long, value_name = "N", default_value = "500", value_parser = up_to(100_000))]
    pipeline: usize,
    /// The size of a value
    #[arg(long, value_name = "SIZE", default_value = "16", value_parser = payload_size)]
    value_bytes: usize,
    /// Subscribe each connection to a quiet channel first (resp3 only)
    #[arg(long)]
    subscribed: bool,
}

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Run")]
pub struct RunArgs {
    /// How long to measure each workload
    #[arg(long, default_value = "2s", value_parser = positive_duration)]
    pub duration: Duration,
    /// How long to run it first, unmeasured
    #[arg(long, default_value = "200ms", value_parser = units::duration)]
    pub warmup: Duration,
    /// The servers' processes, to report their CPU time and memory (Linux)
    #[arg(long, value_delimiter = ',', value_parser = clap::value_parser!(i32).range(1..))]
    pub pid: Vec<i32>,
    /// Offer this many publishes a second in all, and count latency from when each was due
    #[arg(long, value_name = "N", value_parser = up_to(1_000_000_000))]
    pub rate: Option<usize>,
    /// Keep to --rate by sleeping, not spinning. Latency then counts from the actual send
    #[arg(long, requires = "rate")]
    pub relaxed: bool,
    /// Have this many more subscribers join each second, and leave 100 ms later
    #[arg(long, value_name = "N", value_parser = up_to(100_000))]
    pub churn: Option<usize>,
    /// Time the messages of a quiet channel beside the workload
    #[arg(long)]
    pub probe: bool,
    /// Drop all subscribers at once before the run, and time their return
    #[arg(long)]
    pub storm: bool,
    /// Leave the subscribers idle this long after the run, before reading the servers' memory
    #[arg(long, default_value = "0s", value_parser = units::duration)]
    pub idle: Duration,
    /// Void the run when nothing arrives for this long
    #[arg(long, default_value = "10s", value_parser = units::duration)]
    pub patience: Duration,
}

pub(crate) fn up_to(most: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most as u64)
}

fn name_of(choice: &impl ValueEnum) -> String {
    let value = choice.to_possible_value().expect("none is skipped");
    value.get_name().to_owned()
}

fn positive_duration(text: &str) -> Result<Duration, String> {
    match units::duration(text)? {
        Duration::ZERO => Err("must be more than 0".to_owned()),
        duration => Ok(duration),
    }
}

pub(crate) fn payload_size(text: &str) -> Result<usize, String> {
    let ByteSize(bytes) = units::size(text)?;
    if (HEADER_BYTES as u64..=MAX_PAYLOAD_BYTES).contains(&bytes) {
        Ok(bytes as usize)
    } else {
        let most = ByteSize(MAX_PAYLOAD_BYTES);
        Err(format!("must be from {HEADER_BYTES} B to {most}"))
    }
}

impl Args {
    pub(crate) fn target(&self, credentials: Credentials) -> Target {
        let server = &self.server;
        Target {
            protocol: server.protocol,
            addresses: match &server.nodes[..] {
                [] => vec![format!("127.0.0.1:{}", server.protocol.default_port())],
                given => given.to_vec(),
            },
            slot_owners: Vec::new(),
            acked: server.acked,
            resumable: server.resumable,
            credentials,
        }
    }

    /// The pipelines of key commands, if they are asked for.
    pub(crate) fn pipelines(&self) -> Result<Option<Pipelines>, Error> {
        let (keys, protocol) = (&self.keys, self.server.protocol);
        let resp_only = keys.commands.iter().find(|command| !command.has_rpc());
        let problem = if keys.commands.is_empty() {
            return Ok(None);
        } else if protocol == Protocol::Nats {
            "--commands does not apply to NATS".to_owned()
        } else if let Some(command) = resp_only.filter(|_| !protocol.is_resp()) {
            format!("{} needs --protocol resp2 or resp3", name_of(command))
        } else if keys.subscribed && protocol != Protocol::Resp3 {
            "--subscribed needs --protocol resp3".to_owned()
        } else if keys.value_bytes < VALUE_DIGITS {
            format!("--value-bytes must be at least {VALUE_DIGITS}")
        } else if keys.connections * keys.pipeline * keys.value_bytes > MAX_PAYLOAD_BYTES as usize {
            let most = ByteSize(MAX_PAYLOAD_BYTES);
            format!("--connections times --pipeline times --value-bytes may be at most {most}")
        } else {
            let names: Vec<_> = keys.commands.iter().map(name_of).collect();
            return Ok(Some(Pipelines {
                name: names.join(","),
                operations: keys.commands.clone(),
                seed: keys.seed,
                connections: keys.connections,
                depth: keys.pipeline,
                value_bytes: keys.value_bytes,
                subscribed: keys.subscribed,
            }));
        };
        Err(Error::Usage(problem))
    }

    /// Each workload's name and shape.
    pub(crate) fn workloads(&self) -> Result<Vec<(String, Shape)>, Error> {
        let changed = self.shape != ShapeArgs::default();
        let workloads = match &self.workloads[..] {
            [] if changed => &[Workload::Pipe],
            [] => Workload::defaults(self.server.nodes.len().max(1)),
            named => named,
        };
        let resolve = |workload: &Workload| {
            let shape = self.shape.applied_to(workload.shape());
            self.validate(&shape)?;
            let name = match name_of(workload) {
                _ if changed && self.workloads.is_empty() => "custom".to_owned(),
                name if changed => format!("{name} (changed)"),
                name => name,
            };
            Ok((name, shape))
        };
        workloads.iter().map(resolve).collect()
    }

    fn validate(&self, shape: &Shape) -> Result<(), Error> {
        let protocol = self.server.protocol;
        let publishers_per_channel = shape.publishers.div_ceil(shape.channels);
        let problem = if shape.fanout > shape.subscribers {
            "--fanout cannot be more than --subscribers".to_owned()
        } else if shape.channels * shape.fanout * publishers_per_channel > MAX_TABLE_ROWS {
            format!("subscriptions times the publishers of each may be at most {MAX_TABLE_ROWS}")
        } else if shape.publishers * shape.window > MAX_TABLE_ROWS {
            format!("--publishers times --window may be at most {MAX_TABLE_ROWS}")
        } else if shape.subscription == Subscription::Shard && !protocol.is_resp() {
            "shard channels need --protocol resp2 or resp3".to_owned()
        } else if self.server.acked && protocol == Protocol::Nats {
            "--acked does not apply to NATS, which does not answer a publish".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::Usage(problem))
    }
}

impl ShapeArgs {
    fn applied_to(&self, base: Shape) -> Shape {
        let subscribers = self.subscribers.unwrap_or(base.subscribers);
        let channels = self.channels.unwrap_or(base.channels);
        let even_fanout = Shape::even_fanout(subscribers, channels);
        let bytes = self.bytes.unwrap_or(base.bytes);
        let safe_window = base.window.min(DEFAULT_WINDOW_BYTES.div_ceil(bytes));
        Shape {
            publishers: self.publishers.unwrap_or(base.publishers),
            subscribers,
            channels,
            fanout: self.fanout.unwrap_or(even_fanout),
            subscription: self.subscription.unwrap_or(base.subscription),
            bytes,
            window: self.window.unwrap_or(safe_window),
            skip_nodes: self.skip_nodes.map_or(base.skip_nodes, usize::from),
        }
    }
}
