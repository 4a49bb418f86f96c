//! Socket options.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

/// Room for every client to reconnect at once. The kernel caps it at `somaxconn`.
const BACKLOG: u32 = 65_535;
const KEEPALIVE_PROBES: u32 = 3;

/// Binds a port, even one that a previous run has only just left. Call it inside a runtime.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Sends writes at once, and gives up on an idle connection to a vanished host after about twice `keepalive`.
pub fn tune(tcp: &TcpStream, keepalive: Duration) -> io::Result<()> {
    // The kernel counts in whole seconds, in 15 bits.
    let in_range = |time: Duration| time.clamp(Duration::from_secs(1), Duration::from_secs(32_767));
    let probes = TcpKeepalive::new()
        .with_time(in_range(keepalive))
        .with_interval(in_range(keepalive / KEEPALIVE_PROBES))
        .with_retries(KEEPALIVE_PROBES);
    tcp.set_nodelay(true)?;
    // `TCP_USER_TIMEOUT` would cover unacknowledged writes too, but also drops a reader that pauses.
    // `UnreachableClients` tells the two apart.
    SockRef::from(tcp).set_tcp_keepalive(&probes)
}

/// Fails `work` with `TimedOut` once `limit` has passed.
pub(crate) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let late = |_| {
        io::Error::new(
            io::ErrorKind::TimedOut,
            format!("no handshake in {limit:?}"),
        )
    };
    tokio::time::timeout(limit, work).await.map_err(late)?
}
