//! belfry's settings and access policy.
//!
//! Each field of [`Settings`] is a flag, a `BELFRY_*` variable and a key of the TOML file, in that
//! order of precedence. [`SettingsArgs`] gathers the three, and [`Policy`] says who may do what.

mod accounts;
mod args;
mod document;
mod error;
mod extra_listener;
mod files;
mod misspelt;
mod policy;
mod reload;
mod rights;
mod secret;
mod settings;
mod source;
pub mod units;
mod user;
mod validate;
mod value;

pub use accounts::Account;
pub use args::SettingsArgs;
pub use error::Error;
pub use extra_listener::ExtraListener;
pub use misspelt::{Misspelt, misspelt_variables};
pub use policy::{AuthError, Policy, credentials};
pub use reload::Reloader;
pub use secret::Secret;
pub use settings::{LogFormat, PublishAck, Settings};
pub use user::{Patterns, User};
