//! A checking load generator for belfry, Redis, Valkey and NATS.
//!
//! Each publisher keeps at most a window of messages undelivered. Each subscriber checks that it
//! gets exactly its messages, once, intact and in each publisher's order; any other run is void.
//! Everything runs on one thread, so that the generator fits on one core beside the servers.

mod args;
mod check;
mod error;
mod ledger;
mod measure;
mod names;
mod report;
mod shape;
mod traffic;
mod usage;
mod wire;

use std::io::Write;

pub use args::Args;
pub use check::Violation;
pub use error::Error;

/// Runs the workloads that `args` asks for and writes their results to `out`.
///
/// This blocks and starts its own runtime, so it must not be called from an async task.
pub fn run(args: &Args, mut out: impl Write) -> Result<(), Error> {
    let workloads = args.workloads()?;
    let target = wire::Target::new(&args.server)?;
    usage::allow_many_connections()?;
    let mut reports = Vec::new();
    for (name, shape) in workloads {
        let report = measure::measure(name, shape, &target, &args.run)?;
        if args.json {
            let line = serde_json::to_string(&report).expect("a report is plain data");
            writeln!(out, "{line}").map_err(Error::Output)?;
        }
        reports.push(report);
    }
    if !args.json {
        writeln!(out, "{}", report::table(&reports)).map_err(Error::Output)?;
    }
    Ok(())
}
