//! The handlers that the command table names.

/// The lines of a reply such as `INFO`'s.
macro_rules! fields {
    ($($name:ident: $value:expr),* $(,)?) => {
        [$(format!(concat!(stringify!($name), ":{}\r\n"), $value)),*].concat()
    };
}

pub(super) mod blocking;
pub(super) mod caching;
pub(super) mod client;
pub(super) mod cluster;
pub(super) mod connection;
pub(super) mod describe;
pub(super) mod durability;
pub(super) mod info;
pub(super) mod introspect;
pub(super) mod pubsub;
pub(super) mod settings;
pub(super) mod slowlog;

/// The Redis whose answers belfry gives. Clients read it to learn which commands they may use.
const REDIS_VERSION: &str = "8.8.0";
