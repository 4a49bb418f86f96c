//! Settings as an operator gives them, and the policy that follows.

mod example;
mod policy;
mod refusals;
mod reload;
mod sources;

use std::io::Write;

use belfry_config::{Settings, SettingsArgs};
use clap::{Args, Command, FromArgMatches};
use tempfile::NamedTempFile;

fn command() -> Command {
    SettingsArgs::augment_args(Command::new("serve").no_binary_name(true))
}

fn file(text: &str) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    file
}

fn path(file: &NamedTempFile) -> &str {
    file.path().to_str().unwrap()
}

/// The error calls the file `FILE`.
fn resolve(flags: &[&str], toml: &str) -> Result<Settings, String> {
    let config = file(toml);
    let matches = command().try_get_matches_from([&["--config", path(&config)], flags].concat());
    let args = SettingsArgs::from_arg_matches(&matches.unwrap()).unwrap();
    let settings = args.resolve();
    settings.map_err(|error| error.to_string().replace(path(&config), "FILE"))
}

fn load(toml: &str) -> Settings {
    resolve(&[], toml).unwrap()
}

#[track_caller]
fn assert_refused(toml: &str, start: &str) {
    let error = resolve(&[], toml).unwrap_err();
    assert!(error.starts_with(start), "{toml:?} gave {error:?}");
    assert_eq!(error.lines().count(), 1, "{error}");
}
