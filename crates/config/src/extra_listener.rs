//! The listeners for cluster-mode and Sentinel clients, which follow `resp` unless they are set.

use std::net::SocketAddr;

use crate::Settings;
use crate::value::{Parsed, listener};

const CLUSTER_OFFSET: u16 = 10_000;
/// From Redis's usual port to Sentinel's.
const SENTINEL_OFFSET: u16 = 20_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExtraListener {
    /// On the IP address of `resp`, at a fixed distance from its port.
    Auto,
    Off,
    At(SocketAddr),
}

pub(crate) fn extra_listener(text: &str) -> Parsed<ExtraListener> {
    match text.trim().to_ascii_lowercase().as_str() {
        "auto" => Ok(ExtraListener::Auto),
        "off" => Ok(ExtraListener::Off),
        _ => listener(text)
            .map(ExtraListener::At)
            .map_err(|_| format!("expected auto, off or an address with a port, got {text:?}")),
    }
}

impl ExtraListener {
    fn address(self, resp: SocketAddr, offset: u16) -> Option<SocketAddr> {
        match self {
            Self::Auto if resp.port() == 0 => Some(resp),
            Self::Auto => Some(SocketAddr::new(resp.ip(), resp.port().checked_add(offset)?)),
            Self::Off => None,
            Self::At(address) => Some(address),
        }
    }
}

impl Settings {
    /// Where cluster-mode clients connect, if anywhere.
    pub fn cluster_listener(&self) -> Option<SocketAddr> {
        self.resp_cluster.address(self.resp, CLUSTER_OFFSET)
    }

    /// Where Sentinel clients connect, if anywhere.
    pub fn sentinel_listener(&self) -> Option<SocketAddr> {
        self.resp_sentinel.address(self.resp, SENTINEL_OFFSET)
    }
}
