//! An accept loop in which no handshake waits for another.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::LogLimit;

/// Bounds the memory that unauthenticated connections can hold. Further connections wait in the kernel's queue.
const MAX_HANDSHAKES: usize = 4096;
/// Accepting fails when descriptors run out, and would fail again at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

type Handshake<T> = Box<dyn Fn(TcpStream) -> BoxFuture<'static, io::Result<T>> + Send + Sync>;

/// A listener's connections, once their handshakes have succeeded. Failures are logged, without
/// floods. Dropping it closes the port and ends unfinished handshakes.
pub struct Incoming<T> {
    listener: TcpListener,
    handshake: Handshake<T>,
    pending: JoinSet<(io::Result<T>, SocketAddr)>,
    paused_until: Option<Instant>,
    log_limit: LogLimit,
}

impl<T: Send + 'static> Incoming<T> {
    pub(crate) fn new(
        listener: TcpListener,
        handshake: impl Fn(TcpStream) -> BoxFuture<'static, io::Result<T>> + Send + Sync + 'static,
    ) -> Self {
        Self {
            listener,
            handshake: Box::new(handshake),
            pending: JoinSet::new(),
            paused_until: None,
            log_limit: LogLimit::new(1),
        }
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// The next connection, and where it came from. Safe to cancel.
    pub async fn accept(&mut self) -> (T, SocketAddr) {
        loop {
            let has_room = self.pending.len() < MAX_HANDSHAKES;
            let accepted = async {
                if let Some(resume) = self.paused_until {
                    sleep_until(resume).await;
                }
                self.listener.accept().await
            };
            tokio::select! {
                biased;
                Some(finished) = self.pending.join_next() => match finished {
                    Ok((Ok(connection), from)) => return (connection, from),
                    Ok((Err(error), from)) => self.log_failure(&error, Some(from)),
                    Err(panic) => self.log_failure(&panic.into(), None),
                },
                accepted = accepted, if has_room => match accepted {
                    Ok((tcp, from)) => {
                        self.paused_until = None;
                        let handshake = (self.handshake)(tcp);
                        self.pending.spawn(async move { (handshake.await, from) });
                    }
                    Err(error) => {
                        self.paused_until = Some(Instant::now() + PAUSE_AFTER_ERROR);
                        self.log_failure(&error, None);
                    }
                },
            }
        }
    }

    fn log_failure(&self, error: &io::Error, from: Option<SocketAddr>) {
        // Load balancers check a port by connecting and hanging up.
        use io::ErrorKind::{ConnectionReset, UnexpectedEof};
        if matches!(error.kind(), UnexpectedEof | ConnectionReset) {
            return;
        }
        let Some(unlogged) = self.log_limit.admit() else {
            return;
        };
        tracing::warn!(
            listener = self.local_addr().ok().map(tracing::field::display),
            from = from.map(tracing::field::display),
            %error,
            unlogged,
            "refused a connection"
        );
    }
}
