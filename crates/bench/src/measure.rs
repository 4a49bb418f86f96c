//! One run of one workload: connect, warm up, measure.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::args::RunArgs;
use crate::error::Error;
use crate::report::{Memory, Report};
use crate::shape::{Shape, Workload};
use crate::target::Target;
use crate::task::{joined, on_this_thread};
use crate::traffic::Traffic;
use crate::usage::{self, Meter};
use crate::wire;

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
    on_this_thread(run_workload(
        shape,
        target.clone(),
        run.clone(),
        progress,
        None,
    ))
}

async fn run_workload(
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
    wire::await_routes(&target, run.patience).await?;

    if !run.warmup.is_zero() {
        traffic.run_phase(run.warmup).await?;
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
    let phase = traffic.run_phase(run.duration).await?;
    let used = meter.stop()?;
    tokio::time::sleep(run.idle).await;
    let after = usage::resident_bytes(pids)?;
    let probe_latency_us = match probe {
        Some(probe) => joined(probe.await)?.latency_us,
        None => None,
    };

    let deliveries = phase.published * shape.fanout as u64;
    Ok(Report {
        workload: progress.prefix(),
        protocol: target.protocol,
        nodes: target.addresses.len(),
        shape,
        published: phase.published,
        deliveries,
        deliveries_per_second: used.per_second(deliveries),
        deliveries_per_cpu_second: used.per_cpu_second(deliveries),
        usage: used,
        latency_us: phase.latency,
        probe_latency_us,
        churned: phase.churned,
        connect_seconds: connecting.seconds,
        connect_cpu_seconds: connecting.all_servers(),
        resident_bytes: (!pids.is_empty()).then_some(Memory { before, after }),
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
        on_this_thread(run_workload(shape, target, run, hidden, Some(on_start)))
    });
    // If it fails to start, its result says why.
    let _ = started.await;
    probe
}
