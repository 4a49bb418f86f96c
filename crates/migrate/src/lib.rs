//! Moving from Redis or Valkey to belfry: [`import`] copies keys, and [`mirror`] joins channels.

mod connection;
mod endpoint;
mod error;
mod frames;
pub mod import;
pub mod mirror;
mod reply;
mod topology;

pub use endpoint::{Endpoint, RedisUrl};
pub use error::{Error, RdbError};
