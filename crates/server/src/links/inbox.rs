//! What arrives on the bus goes to this node's subscribers, and no further.

use std::sync::Arc;
use std::time::{Duration, Instant};

use belfry_broker::{Broker, Message, Missed, Origin};
use belfry_bus::{Gap, Sink, Wait};
use belfry_proto::v1::NoticeKind;
use belfry_store::Store;
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::notice::notice;

/// How long a link waits for the log to deliver publishes in order with their key events.
const LOG_PATIENCE: Duration = Duration::from_millis(250);
/// The same when the link has no copy of them, so that its later messages would overtake them.
const LOG_PATIENCE_WITHOUT_COPY: Duration = Duration::from_secs(2);

pub(super) struct Inbox {
    broker: Arc<Broker>,
    store: Arc<Store>,
    times: PublishTimes,
}

impl Inbox {
    pub(super) fn new(broker: Arc<Broker>, store: Arc<Store>) -> Self {
        Self {
            broker,
            store,
            times: PublishTimes::default(),
        }
    }
}

impl Sink for Inbox {
    fn deliver(
        &self,
        peer: u64,
        messages: &[Message<'_>],
        age: Duration,
        mut counts: Option<&mut Vec<u64>>,
    ) -> Option<Wait> {
        let origin = Origin {
            published_at: self.times.next(peer, age, Instant::now()),
            ..Origin::default()
        };
        let pressure = self.broker.publish(messages, origin, |count| {
            counts.iter_mut().for_each(|counts| counts.push(count))
        });
        (!pressure.is_none()).then(|| Box::pin(pressure.relieve()) as Wait)
    }

    fn gap(&self, peer: u64, gap: Gap, age: Duration) {
        let channels: Vec<_>;
        let missed = match &gap {
            Gap::All => Missed::Anything,
            Gap::Channels(names) => {
                channels = names
                    .iter()
                    .map(|(shard, name)| (*shard, name.as_ref()))
                    .collect();
                Missed::Channels(&channels)
            }
        };
        let notice = notice(
            NoticeKind::Gap,
            format!("messages from node {peer:016x} were lost"),
        );
        let published_at = self.times.next(peer, age, Instant::now());
        self.broker.report_gap(missed, published_at, &notice);
    }

    fn peer_lost(&self, peer: u64) {
        self.broker.notify_streams(&notice(
            NoticeKind::PeerLost,
            format!("node {peer:016x} was lost"),
        ));
    }

    fn marker(&self, index: u64, messages: &[Message<'_>]) -> Option<Wait> {
        let channels = Vec::from_iter(
            messages
                .iter()
                .map(|message| (message.shard, message.channel)),
        );
        let patience = match messages {
            [] => LOG_PATIENCE_WITHOUT_COPY,
            _ if self.broker.has_subscribers(&channels) => LOG_PATIENCE,
            _ => return None,
        };
        Some(Box::pin(self.store.reach(index, patience)?))
    }
}

/// For each peer, the latest time at which its last messages can have been published.
#[derive(Default)]
struct PublishTimes(Mutex<HashMap<u64, Instant>>);

impl PublishTimes {
    /// Ages are too low by varying amounts, so `now - age` can go back. This never does, or a new
    /// subscriber could get one message and then miss the next as older than its subscription.
    fn next(&self, peer: u64, age: Duration, now: Instant) -> Option<Instant> {
        let at = now.checked_sub(age)?;
        let mut times = self.0.lock();
        let latest = times.entry(peer).or_insert(at);
        *latest = at.max(*latest);
        Some(*latest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_peers_publish_times_never_go_back() {
        let (times, start) = (PublishTimes::default(), Instant::now());
        let at = |millis| start + Duration::from_millis(millis);
        let next = |peer, age, now| times.next(peer, Duration::from_millis(age), at(now));
        assert_eq!(next(1, 0, 100), Some(at(100)));
        assert_eq!(next(1, 30, 101), Some(at(100)));
        assert_eq!(next(2, 30, 101), Some(at(71)));
        assert_eq!(next(1, 30, 200), Some(at(170)));
    }
}
