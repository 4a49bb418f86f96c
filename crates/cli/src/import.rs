//! `belfry import`.

use std::convert::Infallible;
use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use belfry_migrate::RedisUrl;
use belfry_migrate::import::{Import, Progress, Report, Source, try_unverifiable_rdb};

use crate::output::{notice, write_escaped};
use crate::servers::{Destination, RedisLogin};

const PROGRESS_EVERY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// An RDB file, or Redis or Valkey or any node of its cluster: redis://[USER@]HOST[:PORT][/DB],
    /// or rediss:// for TLS
    source: OsString,
    /// Read and compare everything, but write nothing
    #[arg(long)]
    dry_run: bool,
    /// Overwrite the keys that belfry has
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    belfry: Destination,
    #[command(flatten)]
    redis: RedisLogin,
}

pub async fn run(args: Args) -> Result<()> {
    let source = match args.source.to_str().filter(|text| text.contains("://")) {
        Some(url) => {
            let url: RedisUrl = url.parse()?;
            Source::Server {
                db: url.db,
                endpoint: args.redis.endpoint(url)?,
            }
        }
        None => {
            refuse_if_parser_crashes(args.source.as_ref())?;
            Source::RdbFile(args.source.into())
        }
    };
    let import = Import {
        source,
        belfry: args.belfry.endpoint()?,
        dry_run: args.dry_run,
        replace: args.replace,
    };
    let mut output = take_standard_output()?;
    let (progress, started) = (Progress::default(), Instant::now());
    let outcome = tokio::select! {
        outcome = import.run(&progress) => outcome,
        never = show(&progress) => match never {},
    };
    let report = progress.report();
    if let Err(error) = outcome {
        return match report.copied {
            0 => Err(error.into()),
            _ => Err(error).context(format!("stopped after {} keys", report.handled())),
        };
    }
    // The exit status must tell of what is left out, even if nobody reads the list.
    let printed =
        summary(&report, args.dry_run, started.elapsed()).and_then(|text| output.write_all(&text));
    match report.left_out_count() {
        0 => Ok(printed?),
        count => bail!("{count} left out"),
    }
}

/// The hidden command `try-rdb`.
pub fn try_rdb(file: &Path) -> Result<()> {
    Ok(try_unverifiable_rdb(file)?)
}

/// Any other error is left for the import to meet and report.
fn refuse_if_parser_crashes(file: &Path) -> Result<()> {
    let mut trial = Command::new(env::current_exe()?);
    let status = trial.args(["try-rdb", "--"]).arg(file).output()?.status;
    if let Some(signal) = status.signal() {
        bail!(
            "cannot import {}: it is damaged: its parser ended with signal {signal}",
            file.display()
        );
    }
    Ok(())
}

/// The RDB parser prints a log on standard output, and has no setting to stop it.
fn take_standard_output() -> io::Result<File> {
    let output = io::stdout().as_fd().try_clone_to_owned()?;
    nix::unistd::dup2_stdout(File::options().write(true).open("/dev/null")?)?;
    Ok(output.into())
}

async fn show(progress: &Progress) -> Infallible {
    loop {
        tokio::time::sleep(PROGRESS_EVERY).await;
        let report = progress.report();
        match report.total {
            Some(total) => notice(format_args!("{} of {total} keys", report.handled())),
            None => notice("checking the source"),
        }
    }
}

fn summary(report: &Report, dry_run: bool, time: Duration) -> io::Result<Vec<u8>> {
    let Report {
        copied,
        unchanged,
        expired,
        ..
    } = report;
    let verb = if dry_run { "to copy" } else { "copied" };
    let mut text = Vec::new();
    writeln!(
        text,
        "{copied} {verb}, {unchanged} already there, {expired} expired, {} left out, in {time:.1?}",
        report.left_out_count()
    )?;
    for ((type_name, reason), group) in &report.left_out {
        write_escaped(
            &mut text,
            format!("{type_name}: {} left out: {reason}", group.count).as_bytes(),
        )?;
        for (db, name) in &group.examples {
            write!(text, "\n  db {db}: ")?;
            write_escaped(&mut text, name)?;
        }
        writeln!(text)?;
    }
    Ok(text)
}
