//! belfry's settings and access policy.
//!
//! Each field of [`Settings`] is a flag, a `BELFRY_*` variable and a key of the TOML file, in that
//! order of precedence. [`SettingsArgs`] gathers the three, and [`Policy`] says who may do what.

mod accounts;
mod args;
mod document;
mod error;
mod policy;
mod secret;
mod settings;
mod source;
mod user;
mod validate;
mod value;

pub use accounts::Account;
pub use args::SettingsArgs;
pub use error::Error;
pub use policy::{AuthError, Policy};
pub use secret::Secret;
pub use settings::{LogFormat, PublishAck, Settings};
pub use user::User;
