//! `belfry completions`.

use std::io::{self, Write};

use anyhow::Result;
use clap::CommandFactory;

use crate::Cli;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(belfry completions bash)")]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: Args) -> Result<()> {
    // `generate` panics if a write fails, as it does on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "belfry", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
