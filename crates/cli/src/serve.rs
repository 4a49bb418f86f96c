//! `belfry serve`, and what any command that runs nodes needs of its process.

use std::io::{self, IsTerminal};
use std::num::NonZero;

use anyhow::Result;
use belfry_config::{LogFormat, Settings, SettingsArgs};
use belfry_server::Server;
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

pub fn run(args: SettingsArgs) -> Result<()> {
    let settings = args.resolve()?;
    host(&settings.clone(), async {
        let stop = stop_signal()?;
        run_until(Server::start(settings).await?, stop).await;
        Ok(())
    })
}

/// Shuts `server` down at `stop`, or once it has been removed from its cluster.
pub async fn run_until(server: Server, stop: impl Future<Output = ()>) {
    tokio::select! {
        () = stop => {}
        () = server.removed() => {}
    }
    server.shutdown().await;
}

/// Runs `nodes` with the logging and the threads that `settings` ask for.
pub fn host(settings: &Settings, nodes: impl Future<Output = Result<()>>) -> Result<()> {
    start_logging(settings.log_format, settings.log_level);
    let threads = settings
        .threads
        .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, NonZero::get));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .thread_name("belfry")
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(nodes);
    runtime.shutdown_background();
    outcome
}

/// Resolves on SIGTERM or Ctrl-C. Both are caught from this call on.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

fn start_logging(format: LogFormat, level: Level) {
    // Libraries log each retry; belfry says once what went wrong.
    let libraries = if level >= Level::DEBUG {
        LevelFilter::INFO
    } else {
        LevelFilter::OFF
    };
    let filter = Targets::new()
        .with_default(libraries)
        .with_target("belfry", level);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_target(level >= Level::DEBUG);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry()
        .with(lines)
        .with(filter)
        .init();
}
