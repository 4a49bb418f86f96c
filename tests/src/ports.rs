//! Ports that stay a test's own, even while its node is down.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use tokio::net::TcpSocket;

/// Below the ephemeral range, so that no outgoing connection takes the port of a stopped node.
const FIRST: u16 = 12_000;
const BLOCKS: u16 = 2_000;
const BLOCK_SIZE: u16 = 10;

/// Ten consecutive loopback ports. Listening on the first one claims the block against every other
/// test, in this process or another, until the value is dropped.
#[derive(Debug)]
pub struct Ports {
    claim: TcpListener,
    first: u16,
}

impl Ports {
    pub fn claim() -> Self {
        (0..BLOCKS)
            .find_map(|_| {
                let first = FIRST + fastrand::u16(..BLOCKS) * BLOCK_SIZE;
                let claim = TcpListener::bind(loopback(first)).ok()?;
                let rest_is_free = (first + 1..first + BLOCK_SIZE).all(is_free);
                rest_is_free.then_some(Self { claim, first })
            })
            .expect("no free block of ports")
    }

    /// One of the nine free addresses, counted from 0.
    pub fn address(&self, index: u16) -> SocketAddr {
        assert!(index + 1 < BLOCK_SIZE);
        loopback(self.first + 1 + index)
    }

    /// The listener that holds the claim, which the fault proxy also accepts on.
    pub(crate) fn listener(&self) -> &TcpListener {
        &self.claim
    }
}

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// Binds without listening: a child being spawned may hold a copy of the socket for a moment.
fn is_free(port: u16) -> bool {
    TcpSocket::new_v4()
        .and_then(|socket| {
            socket.set_reuseaddr(true)?;
            socket.bind(loopback(port))
        })
        .is_ok()
}
