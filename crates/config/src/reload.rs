//! Following the files that hold users and passwords.

use crate::files::Files;
use crate::{Error, Settings, SettingsArgs};

/// The settings that a running node takes over.
const RELOADED: [&str; 2] = ["password", "users"];

pub struct Reloader {
    args: SettingsArgs,
    /// The newest that were usable.
    settings: Settings,
    /// What the last load saw, whether or not it was usable.
    loaded: Files,
    /// What the last poll saw.
    polled: Files,
}

impl Reloader {
    /// Reads the settings for the first time. Those that are not given come from `defaults`.
    pub fn new(args: SettingsArgs, defaults: Settings) -> Result<Self, Error> {
        let loaded = Files::default();
        Ok(Self {
            settings: args.read(&loaded, defaults, |_| true)?,
            args,
            loaded,
            polled: Files::default(),
        })
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Reloads if the files have changed, once two polls in a row find them the same: a file that is
    /// half written would disconnect the users in its other half.
    pub fn poll(&mut self) -> Option<Result<&Settings, Error>> {
        let now = self.loaded.read_again();
        if now == self.loaded || now != self.polled {
            self.polled = now;
            return None;
        }
        Some(self.load(now))
    }

    pub fn reload(&mut self) -> Result<&Settings, Error> {
        self.load(self.loaded.read_again())
    }

    fn load(&mut self, files: Files) -> Result<&Settings, Error> {
        self.loaded = files;
        let without_users = Settings {
            password: None,
            users: Vec::new(),
            ..self.settings.clone()
        };
        let wanted = |key: &str| RELOADED.contains(&key);
        let settings = self.args.read(&self.loaded, without_users, wanted)?;
        if self.settings.has_users() && !settings.has_users() {
            return Err(Error::Conflict(
                "no password or user is left, which would let anyone in: restart the node if that is meant".into(),
            ));
        }
        self.settings = settings;
        Ok(&self.settings)
    }
}
