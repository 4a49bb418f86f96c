//! The belfry command: a clustered pub/sub broker and its tools.

mod allocator;
mod bench;
mod cluster;
mod completions;
mod connect;
mod dev;
mod health;
mod hint;
mod import;
mod mirror;
mod output;
mod publish;
mod secret;
mod serve;
mod servers;
mod stream;
mod subscribe;
mod watch;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// A clustered pub/sub broker for Redis and gRPC clients
#[derive(Parser)]
#[command(name = "belfry", bin_name = "belfry", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a node
    Serve(belfry_config::SettingsArgs),
    /// Run a throwaway cluster on this machine
    Dev(dev::Args),
    /// Publish a message, or each line of standard input
    Pub(publish::Args),
    /// Print the messages of channels and patterns
    Sub(subscribe::Args),
    /// Print the changes to a key or a prefix
    Watch(watch::Args),
    /// Append to a stream, read it, and consume it in a group
    #[command(subcommand)]
    Stream(stream::Command),
    /// Show and change the members; back up and restore
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Copy the keys of Redis, Valkey or an RDB file into belfry
    Import(import::Args),
    #[command(hide = true)]
    TryRdb { file: PathBuf },
    /// Join the channels of Redis or Valkey with belfry's, both ways
    Mirror(mirror::Args),
    /// Measure a cluster, or Redis or NATS, checking every message
    Bench(Box<bench::Args>),
    /// Exit with 0 if a node is ready
    Health(connect::Connection),
    /// Write a random secret to each file that does not exist
    Secret(secret::Args),
    /// Print a script that completes belfry's commands in a shell
    Completions(completions::Args),
}

impl Command {
    fn run(self) -> Result<()> {
        match self {
            Self::Serve(args) => serve::run(args),
            Self::Dev(args) => dev::run(args),
            Self::Pub(args) => block_on(publish::run(args)),
            Self::Sub(args) => block_on(subscribe::run(args)),
            Self::Watch(args) => block_on(watch::run(args)),
            Self::Stream(command) => block_on(stream::run(command)),
            Self::Cluster(command) => block_on(cluster::run(command)),
            Self::Import(args) => block_on(import::run(args)),
            Self::TryRdb { file } => import::try_rdb(&file),
            Self::Mirror(args) => block_on(mirror::run(args)),
            Self::Bench(args) => bench::run(*args),
            Self::Health(connection) => block_on(health::run(connection)),
            Self::Secret(args) => secret::run(args),
            Self::Completions(args) => completions::run(args),
        }
    }
}

/// Exits with 0 on success or a closed pipe, 1 on failure and 2 on bad usage.
pub fn main() -> ExitCode {
    match Cli::parse().command.run() {
        Err(error) if !is_closed_pipe(&error) => {
            output::notice(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let error = error.downcast_ref::<io::Error>();
    error.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Runs a client command on this thread and its connection on another, so that the node's pings
/// are answered while a full pipe blocks the command.
fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(command);
    // A read of standard input cannot be cancelled, and must not be waited for.
    runtime.shutdown_background();
    outcome
}
