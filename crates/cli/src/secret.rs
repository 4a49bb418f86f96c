//! `belfry secret`, for images that have no shell.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use belfry_config::Secret;
use ring::rand::{self, SystemRandom};
use tempfile::NamedTempFile;

#[derive(clap::Args)]
pub struct Args {
    /// Files that exist already are left as they are
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Print each file's secret, and create nothing
    #[arg(long)]
    show: bool,
}

pub fn run(args: Args) -> Result<()> {
    for path in &args.files {
        if args.show {
            writeln!(io::stdout(), "{}", Secret::from_file(path)?.expose())?;
        } else if !path.is_file() {
            create(path).with_context(|| format!("cannot create {}", path.display()))?;
        }
    }
    Ok(())
}

/// The file appears whole or not at all, and only its owner can read it.
fn create(path: &Path) -> io::Result<()> {
    let random = rand::generate(&SystemRandom::new());
    let random = random.map_err(|_| io::Error::other("the system gives no randomness"))?;
    let secret = random.expose();
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    writeln!(file, "{:032x}", u128::from_be_bytes(secret))?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        // Another process was first.
        Err(_) if path.is_file() => Ok(()),
        outcome => outcome.map(drop).map_err(io::Error::from),
    }
}
