//! `belfry serve`, and what any command that runs nodes needs of its process.

use std::env;
use std::io::{self, IsTerminal};
use std::num::NonZero;
use std::time::Duration;

use anyhow::Result;
use belfry_config::{LogFormat, Misspelt, Reloader, Settings, SettingsArgs, misspelt_variables};
use belfry_server::{Server, Users};
use futures_util::{Stream, StreamExt, stream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::output::notice;

/// How often the files with users and passwords are looked at.
const POLL_EVERY: Duration = Duration::from_secs(1);

pub fn run(args: SettingsArgs) -> Result<()> {
    let reloader = read_settings(args, Settings::default())?;
    let settings = reloader.settings().clone();
    host(&settings.clone(), async {
        let (stop, mut hangups) = (stop_signal()?, signal(SignalKind::hangup())?);
        let server = Server::start(settings).await?;
        tokio::spawn(follow_users(
            reloader,
            vec![server.users()],
            stream::poll_fn(move |context| hangups.poll_recv(context)),
        ));
        run_until(server, stop).await;
        Ok(())
    })
}

/// A misspelt variable is often why the settings are refused, so it is named then too.
pub fn read_settings(args: SettingsArgs, defaults: Settings) -> Result<Reloader> {
    Ok(Reloader::new(args, defaults).inspect_err(|_| misspelt().into_iter().for_each(notice))?)
}

fn misspelt() -> Vec<Misspelt> {
    misspelt_variables(env::vars_os().filter_map(|(name, _)| name.into_string().ok()))
}

/// Gives `nodes` the users in the files when those change, and at each of `requests`.
pub async fn follow_users(
    mut reloader: Reloader,
    nodes: Vec<Users>,
    mut requests: impl Stream + Unpin,
) {
    loop {
        let is_requested = timeout(POLL_EVERY, requests.next()).await.is_ok();
        let nodes = nodes.clone();
        let check = spawn_blocking(move || {
            let outcome = if is_requested {
                Some(reloader.reload())
            } else {
                reloader.poll()
            };
            let replace = |settings| nodes.iter().try_for_each(|node| node.replace(settings));
            if let Some(Err(error)) = outcome.map(|outcome| outcome.and_then(replace)) {
                nodes
                    .iter()
                    .for_each(|node| node.report_failed_reload(&error));
            }
            reloader
        });
        match check.await {
            Ok(returned) => reloader = returned,
            Err(_) => return,
        }
    }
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
    for variable in misspelt() {
        tracing::warn!("{variable}");
    }
    crate::allocator::return_free_memory()?;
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
