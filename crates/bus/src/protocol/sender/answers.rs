//! When a publisher who waits for the peers may be answered.

use std::ops::Range;

use super::Sender;
use crate::Config;
use crate::protocol::peer::Peer;
use crate::protocol::ring::PeerSet;
use crate::protocol::routes::Routes;
use crate::protocol::{Acks, Nanos};

pub(super) const ALL_SEQUENCES: Range<u64> = 0..u64::MAX;

/// A publish is answered without a peer only while the node's record says that it may be.
#[derive(Default)]
pub(super) struct DebtRecord {
    until: Nanos,
    needs_extending: bool,
}

impl Sender {
    /// Waits until each live peer has all that it had a subscriber for.
    pub fn flush_interested(&mut self, now: Nanos) -> Option<Acks> {
        self.flush_to(|peer| peer.lacks_wanted_messages(), now)
    }

    /// Waits until every live peer has the stream up to `position`.
    pub fn flush(&mut self, position: u64, now: Nanos) -> Option<Acks> {
        self.flush_to(|peer| peer.live && peer.acked < position, now)
    }

    fn flush_to(&mut self, is_behind: impl Fn(&Peer) -> bool, now: Nanos) -> Option<Acks> {
        let behind = self.routes.peers().filter(|peer| is_behind(peer));
        let peers = behind.fold(0, |bits, peer| bits | peer.bit);
        self.wait_for(self.ring.next()..self.ring.next(), peers, now)
    }

    /// `counted` must end where the ring does.
    pub(super) fn wait_for(
        &mut self,
        counted: Range<u64>,
        peers: PeerSet,
        now: Nanos,
    ) -> Option<Acks> {
        if peers == 0
            || is_answerable(
                &mut self.routes,
                &mut self.debt,
                &self.config,
                counted.end,
                peers,
                now,
            )
        {
            return None;
        }
        (self.routes.peers_mut())
            .filter(|peer| peer.bit & peers != 0)
            .for_each(|peer| peer.want_ack(counted.end));
        Some(self.waiters.add(counted, peers, now))
    }

    /// Until when the node should now record that it may answer publishes without a peer.
    pub fn debt_to_record(&self, now: Nanos) -> Option<Nanos> {
        self.debt
            .needs_extending
            .then(|| now + self.config.debt_margin())
    }

    pub fn debt_recorded(&mut self, until: Nanos, now: Nanos) {
        self.debt = DebtRecord {
            until,
            needs_extending: false,
        };
        self.settle(ALL_SEQUENCES, now);
    }

    /// Answers the publishers of `sequences` whose wait is over, and trims the ring.
    pub(super) fn settle(&mut self, sequences: Range<u64>, now: Nanos) {
        if std::mem::take(&mut self.routes.has_changed) && self.waiters.widen() {
            self.routes
                .peers_mut()
                .for_each(|peer| peer.want_ack(self.ring.next()));
        }
        self.waiters.release(sequences, now, |end, peers| {
            is_answerable(
                &mut self.routes,
                &mut self.debt,
                &self.config,
                end,
                peers,
                now,
            )
        });
        self.trim(now);
    }
}

/// Whether the messages up to `end`, which `peers` want, may be answered. If so, those that lack
/// them are not live, and are owed them from now on.
fn is_answerable(
    routes: &mut Routes,
    debt: &mut DebtRecord,
    config: &Config,
    end: u64,
    peers: PeerSet,
    now: Nanos,
) -> bool {
    let lacks = |peer: &Peer| peer.bit & peers != 0 && peer.acked < end;
    match routes
        .peers()
        .filter(|peer| lacks(peer))
        .map(|peer| peer.live)
        .max()
    {
        None => true,
        Some(true) => false,
        Some(false) if now < routes.leased_until => false,
        Some(false) => {
            debt.needs_extending |= now + config.debt_margin() / 2 >= debt.until;
            if now < debt.until {
                (routes.peers_mut())
                    .filter(|peer| lacks(peer))
                    .for_each(|peer| peer.owed = peer.owed.max(end));
            }
            now < debt.until
        }
    }
}
