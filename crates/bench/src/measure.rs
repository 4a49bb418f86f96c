//! One run of one workload: connect, warm up, measure.

use std::panic::resume_unwind;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::oneshot;
use tokio::task::{JoinError, JoinHandle, spawn_blocking};

use crate::args::RunArgs;
use crate::report::{Memory, Report};
use crate::shape::{Shape, Workload};
use crate::traffic::Traffic;
use crate::wire::Target;
use crate::{Error, usage};

const PROBES_PER_SECOND: usize = 1000;

pub fn measure(
    name: String,
    shape: Shape,
    target: &Target,
    run: &RunArgs,
) -> Result<Report, Error> {
    let style = ProgressStyle::with_template("{prefix:>14} {bar:30} {msg}");
    let progress = ProgressBar::no_length()
        .with_style(style.expect("the template is valid"))
        .with_prefix(name)
        .with_finish(ProgressFinish::AndClear);
    on_this_thread(conduct(shape, target.clone(), run.clone(), progress, None))
}

fn on_this_thread(
    run: impl Future<Output = Result<Report, Error>> + 'static,
) -> Result<Report, Error> {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .build_local(LocalOptions::default())
        .map_err(Error::Setup)?;
    // A task is woken without a system call, unlike the future that a runtime blocks on.
    joined(runtime.block_on(runtime.spawn_local(run)))
}

/// The result of a task that nobody cancels.
pub fn joined<T>(result: Result<T, JoinError>) -> T {
    result.unwrap_or_else(|error| resume_unwind(error.into_panic()))
}

async fn conduct(
    shape: Shape,
    target: Target,
    run: RunArgs,
    progress: ProgressBar,
    on_start: Option<oneshot::Sender<()>>,
) -> Result<Report, Error> {
    let pids = &run.pid[..];
    progress.set_message("connecting");
    let mut traffic = Traffic::new(shape, target.clone(), run.clone(), progress.clone());
    traffic.connect_publishers().await?;
    let before = usage::resident_bytes(pids)?;
    if run.storm {
        traffic.connect_subscribers().await?;
    }
    let meter = Meter::start(pids)?;
    traffic.connect_subscribers().await?;
    let connecting = meter.stop()?;
    target.await_routes(run.patience).await?;
    tokio::time::sleep(run.idle).await;
    let subscribed = usage::resident_bytes(pids)?;

    if !run.warmup.is_zero() {
        traffic.flow(run.warmup).await?;
    }
    let probe = match run.probe {
        true => Some(start_probe(target.clone(), run.clone()).await),
        false => None,
    };
    if let Some(on_start) = on_start {
        let _ = on_start.send(());
    }
    // Nothing is in flight at either end, so the work measured is that of the messages counted.
    let meter = Meter::start(pids)?;
    let flow = traffic.flow(run.duration).await?;
    let used = meter.stop()?;
    let after = usage::resident_bytes(pids)?;
    let probe_latency_us = match probe {
        Some(probe) => joined(probe.await)?.latency_us,
        None => None,
    };

    let deliveries = flow.published * shape.fanout as u64;
    Ok(Report {
        workload: progress.prefix(),
        protocol: target.protocol,
        nodes: target.addresses.len(),
        shape,
        seconds: used.seconds,
        published: flow.published,
        deliveries,
        deliveries_per_second: deliveries as f64 / used.seconds,
        deliveries_per_cpu_second: used.all_servers().map(|cpu| deliveries as f64 / cpu),
        server_cpu_seconds: used.servers,
        generator_cpu_seconds: used.generator,
        latency_us: flow.latency,
        probe_latency_us,
        guests: flow.guests,
        connect_seconds: connecting.seconds,
        connect_cpu_seconds: connecting.all_servers(),
        resident_bytes: (!pids.is_empty()).then_some(Memory {
            before,
            subscribed,
            after,
        }),
    })
}

/// Runs on a thread of its own, so that it does not queue behind the flood in the generator.
async fn start_probe(target: Target, flood: RunArgs) -> JoinHandle<Result<Report, Error>> {
    let run = RunArgs {
        warmup: Duration::ZERO,
        pid: Vec::new(),
        rate: Some(PROBES_PER_SECOND),
        relaxed: true,
        churn: None,
        probe: false,
        storm: false,
        idle: Duration::ZERO,
        ..flood
    };
    let (on_start, started) = oneshot::channel();
    let probe = spawn_blocking(move || {
        let (shape, hidden) = (Workload::Pipe.shape(), ProgressBar::hidden());
        on_this_thread(conduct(shape, target, run, hidden, Some(on_start)))
    });
    // If it fails to start, its result says why.
    let _ = started.await;
    probe
}

struct Meter<'a> {
    pids: &'a [i32],
    start: Instant,
    servers: Vec<f64>,
    generator: f64,
}

/// Wall seconds, and the CPU seconds of each server and of the generator.
struct Used {
    seconds: f64,
    servers: Vec<f64>,
    generator: f64,
}

impl<'a> Meter<'a> {
    fn start(pids: &'a [i32]) -> Result<Self, Error> {
        Ok(Self {
            pids,
            servers: usage::cpu_seconds(pids)?,
            generator: usage::own_cpu_seconds(),
            start: Instant::now(),
        })
    }

    fn stop(self) -> Result<Used, Error> {
        let seconds = self.start.elapsed().as_secs_f64();
        let servers = usage::cpu_seconds(self.pids)?.into_iter().zip(self.servers);
        Ok(Used {
            seconds,
            servers: servers.map(|(now, then)| now - then).collect(),
            generator: usage::own_cpu_seconds() - self.generator,
        })
    }
}

impl Used {
    fn all_servers(&self) -> Option<f64> {
        self.servers.iter().copied().reduce(|sum, one| sum + one)
    }
}
