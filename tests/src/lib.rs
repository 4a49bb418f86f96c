//! The harness for black-box tests of real belfry processes.
//!
//! Whatever waits gives up after [`patience`] and panics, unless its name starts with `try_`.
//! `BELFRY=path` tests another binary, and `BELFRY_FULL_SIZE=1` runs loads at full size.

mod cluster;
mod http;
mod metrics;
mod node;
mod pki;
mod ports;
mod proxy;
mod publisher;
mod resp;
mod subscriber;
mod wait;

use std::env;
use std::process::Command;

pub use belfry_resp::Value;
pub use cluster::{Cluster, ClusterBuilder};
pub use http::{HttpResponse, http_exchange};
pub use metrics::Metrics;
pub use node::{Node, Settings};
pub use pki::{Authority, Identity};
pub use ports::Ports;
pub use proxy::{Fault, Links, Proxy};
pub use publisher::{Flood, Publisher};
pub use resp::{Resp, array, bulk, ok};
pub use subscriber::{Seen, Subscriber, Tally};
pub use wait::{eventually, eventually_some, patience, within};

/// The two ways in which a client reaches a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Api {
    Resp,
    Grpc,
}

impl Api {
    pub const BOTH: [Self; 2] = [Self::Resp, Self::Grpc];
}

/// The `belfry` command under test, with none of the caller's `BELFRY_*` settings.
pub fn belfry() -> Command {
    let binary = env::var_os("BELFRY")
        .or_else(|| env::var_os("CARGO_BIN_EXE_belfry-under-test"))
        .expect("run the tests through cargo, or set BELFRY to a belfry binary");
    let mut command = Command::new(binary);
    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"BELFRY") {
            command.env_remove(name);
        }
    }
    command
}

/// Whether loads should run at full size, with default limits, rather than scaled down.
pub fn full_size() -> bool {
    env::var_os("BELFRY_FULL_SIZE").is_some_and(|value| value != "0" && !value.is_empty())
}
