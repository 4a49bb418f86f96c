//! A checking load generator for belfry, Redis, Valkey and NATS.
//!
//! Each publisher keeps at most a window of messages undelivered. Each subscriber checks that it
//! gets exactly its messages, once, intact and in each publisher's order; any other run is void.
//! Pipelines of key commands have each reply checked against a model of their keys.
//! Everything runs on one thread, so that the generator fits on one core beside the servers.

mod args;
mod check;
mod connection;
mod error;
mod keys;
mod measure;
mod names;
mod queues;
mod relay;
mod report;
mod shape;
mod slots;
mod streams;
mod target;
mod task;
mod tracker;
mod traffic;
mod usage;
mod wire;

use std::io::Write;

use serde::Serialize;

pub use args::Args;
pub use check::Violation;
pub use error::Error;
pub use target::Credentials;

/// Runs the workloads that `args` asks for and writes their results to `out`.
///
/// This blocks and starts its own runtime, so it must not be called from an async task.
pub fn run(args: &Args, credentials: Credentials, mut out: impl Write) -> Result<(), Error> {
    let mut print = |text: String| writeln!(out, "{text}").map_err(Error::Output);
    let mut target = args.target(credentials);
    if args.cluster {
        target = task::on_this_thread(task::within(args.run.patience, slots::discover(target)))?;
    }
    usage::allow_many_connections()?;
    if let [peers @ .., address] = &args.relay[..] {
        return relay::serve(*address, peers).map_err(Error::Relay);
    }
    if args.stream {
        let reports = streams::measure(target, args.entry_bytes, args.run.clone())?;
        return print(match args.json {
            true => reports.each_ref().map(json).join("\n"),
            false => report::table(streams::COLUMNS, &reports),
        });
    }
    if let Some(kind) = args.queue.queue {
        let report = queues::measure(kind, args.queue.clone(), target, args.run.clone())?;
        return print(match args.json {
            true => json(&report),
            false => report::table(queues::COLUMNS, &[report]),
        });
    }
    if let Some(pipelines) = args.pipelines()? {
        let report = keys::measure::measure(pipelines, target, args.run.clone())?;
        return print(match args.json {
            true => json(&report),
            false => report::table(report::KEY_COLUMNS, &[report]),
        });
    }
    let mut reports = Vec::new();
    for (name, shape) in args.workloads()? {
        let report = measure::measure(name, shape, &target, &args.run)?;
        if args.json {
            print(json(&report))?;
        }
        reports.push(report);
    }
    if !args.json {
        print(report::table(report::COLUMNS, &reports))?;
    }
    Ok(())
}

fn json(report: &impl Serialize) -> String {
    serde_json::to_string(report).expect("a report is plain data")
}
