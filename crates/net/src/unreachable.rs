//! Finds clients whose host has stopped answering.
//!
//! TCP keepalive covers only idle connections: with data in flight, the kernel goes on trying for a
//! quarter of an hour. A reader that merely pauses still answers each probe and retransmission, so
//! what marks a vanished one is a packet that stays unanswered.

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpListener;

use crate::tcp_info::{self, TcpInfo};

/// A client is suspected after 5/4 of `keepalive`, which a sweep sees by 6/4 and the next one
/// confirms by 7/4.
const SWEEPS_PER_KEEPALIVE: u32 = 4;
const MIN_PERIOD: Duration = Duration::from_millis(250);

pub struct UnreachableClients {
    listener: SocketAddr,
    period: Duration,
    /// One sweep cannot tell a vanished client from one whose answer is on its way.
    suspects: HashSet<SocketAddr>,
}

impl UnreachableClients {
    pub fn new(listener: &TcpListener, bound: SocketAddr, keepalive: Duration) -> Self {
        let period = (keepalive / SWEEPS_PER_KEEPALIVE).max(MIN_PERIOD);
        #[cfg(target_os = "linux")]
        linux::probe_at_least_every(listener, period);
        Self {
            listener: bound,
            period,
            suspects: HashSet::new(),
        }
    }

    /// Waits for the next sweep, and gives the addresses of the clients that it found gone.
    pub async fn next(&mut self) -> io::Result<HashSet<SocketAddr>> {
        tokio::time::sleep(self.period).await;
        let (listener, silence) = (self.listener, self.period * (SWEEPS_PER_KEEPALIVE + 1));
        let sweep = move || {
            let mut suspects = HashSet::new();
            tcp_info::for_each(listener, |info| {
                if info.since_acknowledgement >= silence && is_unanswered(&info) {
                    suspects.insert(info.remote);
                }
            })?;
            io::Result::Ok(suspects)
        };
        let suspects = tokio::task::spawn_blocking(sweep).await??;
        let earlier = std::mem::replace(&mut self.suspects, suspects);
        Ok(&earlier & &self.suspects)
    }
}

/// Whether something was sent after the last acknowledgement.
fn is_unanswered(info: &TcpInfo) -> bool {
    info.probes > 0
        || info.unacknowledged_segments > 0 && info.since_data_sent < info.since_acknowledgement
}

#[cfg(target_os = "linux")]
mod linux {
    use nix::sys::socket::setsockopt;
    use nix::{getsockopt_impl, libc, setsockopt_impl, sockopt_impl};

    use super::*;

    const TCP_RTO_MAX_MS: libc::c_int = 44;

    sockopt_impl!(RtoMaxMs, Both, libc::IPPROTO_TCP, TCP_RTO_MAX_MS, u32);

    /// The pauses between probes of a full window otherwise double up to two minutes, as they still
    /// do before Linux 6.15, which refuses the option. Accepted connections inherit it.
    pub(super) fn probe_at_least_every(listener: &TcpListener, period: Duration) {
        let milliseconds = period.as_millis().clamp(1000, 120_000) as u32;
        let _ = setsockopt(listener, RtoMaxMs, &milliseconds);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_sent_after_the_last_acknowledgement_is_unanswered() {
        for (probes, unacknowledged_segments, sent_seconds_ago, expected) in [
            (0, 0, 10, false),
            (1, 0, 100, true),
            (0, 3, 10, true),
            // A paused reader drops a retransmission, but answers it.
            (0, 3, 60, false),
            (0, 3, 61, false),
        ] {
            let info = TcpInfo {
                remote: ([127, 0, 0, 1], 1).into(),
                probes,
                unacknowledged_segments,
                since_data_sent: Duration::from_secs(sent_seconds_ago),
                since_acknowledgement: Duration::from_secs(60),
            };
            assert_eq!(is_unanswered(&info), expected, "{info:?}");
        }
    }
}
