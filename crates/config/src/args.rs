//! Flags, variables and the file, merged into [`Settings`].

use std::path::PathBuf;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};

use crate::files::Files;
use crate::settings::{SETTINGS, Setting};
use crate::source::{Entry, Source};
use crate::{Error, Settings};

pub(crate) const CONFIG: &str = "config";

/// The flags of `belfry serve`, to be flattened into a clap command.
///
/// Variables are looked up by name, so the `BELFRY_PORT` and the like that Kubernetes injects do
/// no harm. An empty variable counts as unset.
#[derive(Clone, Default)]
pub struct SettingsArgs {
    config: Option<PathBuf>,
    variables: Vec<Given>,
    flags: Vec<Given>,
    only_as_flags: &'static [&'static str],
}

#[derive(Clone)]
struct Given {
    key: String,
    place: String,
    text: String,
}

impl SettingsArgs {
    /// Reads the file and the secrets, and checks the result.
    pub fn resolve(&self) -> Result<Settings, Error> {
        self.read(&Files::default(), Settings::default(), |_| true)
    }

    /// Has `keys` count only when they are given as flags.
    pub fn only_as_flags(mut self, keys: &'static [&'static str]) -> Self {
        self.only_as_flags = keys;
        self
    }

    /// Changes those of the `wanted` settings that are given, and checks the result. Each comes from
    /// the first layer that has it.
    pub(crate) fn read(
        &self,
        files: &Files,
        mut settings: Settings,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Settings, Error> {
        let (name, text) = match &self.config {
            Some(path) => (path.display().to_string(), files.read(path)?),
            None => Default::default(),
        };
        let [flags, variables] = [&self.flags, &self.variables].map(|given| entries(given, files));
        Source::new(&name, &text, files).table(|file| {
            check_keys(file)?;
            let layers = [&flags, &variables, file];
            for setting in SETTINGS.iter().filter(|setting| wanted(&setting.key())) {
                let layers = match self.only_as_flags.contains(&setting.key().as_str()) {
                    true => &layers[..1],
                    false => &layers,
                };
                for layer in layers {
                    if assign(&mut settings, setting, layer)? {
                        break;
                    }
                }
            }
            Ok(())
        })?;
        settings.validate()?;
        Ok(settings)
    }
}

fn entries<'a>(given: &'a [Given], files: &'a Files) -> Vec<Entry<'a>> {
    let entries = given.iter().map(|Given { key, place, text }| Entry {
        key,
        source: Source::new(place, text, files),
    });
    entries.collect()
}

fn check_keys(file: &[Entry<'_>]) -> Result<(), Error> {
    let known: Vec<_> = Settings::keys().collect();
    match file
        .iter()
        .find(|entry| !known.iter().any(|key| key == entry.key))
    {
        Some(entry) => Err(entry.source.invalid(unknown_key(entry.key, &known))),
        None => Ok(()),
    }
}

fn unknown_key(key: &str, known: &[String]) -> String {
    let respelled = key.to_ascii_lowercase().replace('_', "-");
    match known.contains(&respelled) {
        true => format!("unknown key: write it as {respelled}"),
        false => "unknown key: `belfry serve --help` lists the settings".into(),
    }
}

/// Returns whether `layer` has the setting.
fn assign(settings: &mut Settings, setting: &Setting, layer: &[Entry<'_>]) -> Result<bool, Error> {
    let find = |key: String| layer.iter().find(|entry| entry.key == key);
    match (find(setting.key()), setting.file_key().and_then(find)) {
        (None, None) => return Ok(false),
        (Some(value), None) => (setting.assign)(settings, &value.source)?,
        (None, Some(path)) => path.source.file(|file| (setting.assign)(settings, file))?,
        (Some(value), Some(path)) => {
            let problem = format!("give {} or {}, not both", value.key, path.key);
            return Err(path.source.invalid(problem));
        }
    }
    Ok(true)
}

pub(crate) fn variable(key: &str) -> String {
    format!("BELFRY_{}", key.to_ascii_uppercase().replace('-', "_"))
}

fn flag(key: &str, shape: &'static str) -> Arg {
    Arg::new(key.to_owned())
        .long(key.to_owned())
        .value_name(shape)
        .env(variable(key))
        .hide_env_values(true)
        .overrides_with(key.to_owned())
}

fn flags_of(setting: &Setting) -> impl Iterator<Item = Arg> {
    let key = setting.key();
    let help = setting.help.trim();
    let value = flag(&key, setting.shape).help(match setting.default {
        Some(default) => format!("{help} [default: {default}]"),
        None => help.to_owned(),
    });
    let value = match setting.shape {
        "BOOL" => value.num_args(0..=1).default_missing_value("true"),
        // Otherwise clap would quote a secret that starts with a hyphen, as an unknown flag.
        "SECRET" => value.allow_hyphen_values(true),
        _ => value,
    };
    let file = setting
        .file_key()
        .map(|file_key| flag(&file_key, "FILE").help(format!("Read --{key} from this file")));
    let flags = [value].into_iter().chain(file);
    flags.map(|flag| flag.help_heading(setting.heading))
}

impl clap::Args for SettingsArgs {
    fn augment_args(command: Command) -> Command {
        let help = "A TOML file with any of the settings below; flags and variables override it";
        command
            .arg(flag(CONFIG, "FILE").help(help))
            .args(SETTINGS.iter().flat_map(flags_of))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for SettingsArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let config = matches.get_one::<String>(CONFIG);
        let mut args = Self {
            config: config.filter(|path| !path.is_empty()).map(PathBuf::from),
            ..Self::default()
        };
        for key in Settings::keys() {
            let Some(text) = matches.get_one::<String>(&key).cloned() else {
                continue;
            };
            let (layer, place) = match matches.value_source(&key) {
                Some(ValueSource::EnvVariable) if text.is_empty() => continue,
                Some(ValueSource::EnvVariable) => (&mut args.variables, variable(&key)),
                _ => (&mut args.flags, format!("--{key}")),
            };
            layer.push(Given { key, place, text });
        }
        Ok(args)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

/// Values are left out, since some are secrets.
impl std::fmt::Debug for SettingsArgs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let given = self.flags.iter().chain(&self.variables);
        f.debug_list().entries(given.map(|one| &one.place)).finish()
    }
}
