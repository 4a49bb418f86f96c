//! What arrives on the bus goes to this node's subscribers, and no further.

use std::sync::Arc;
use std::time::{Duration, Instant};

use belfry_broker::{Broker, Format, Message, Missed, Origin, Position};
use belfry_bus::{Arrival, Gap, InterestKey, Place, Sink, Wait};
use belfry_proto::v1::NoticeKind;
use belfry_raft::unix_time_ms;
use belfry_resume::source;
use belfry_store::Store;
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::notice::notice;
use crate::resumption::Resumption;

/// How long a link waits for the log to deliver publishes in order with their key events.
const LOG_PATIENCE: Duration = Duration::from_millis(250);
/// The same when the link has no copy of them, so that its later messages would overtake them.
const LOG_PATIENCE_WITHOUT_COPY: Duration = Duration::from_secs(2);

pub(super) struct Inbox {
    broker: Arc<Broker>,
    store: Arc<Store>,
    resumption: Arc<Resumption>,
    times: PublishTimes,
}

impl Inbox {
    pub(super) fn new(broker: Arc<Broker>, store: Arc<Store>, resumption: Arc<Resumption>) -> Self {
        Self {
            broker,
            store,
            resumption,
            times: PublishTimes::default(),
        }
    }
}

impl Sink for Inbox {
    fn deliver(
        &self,
        arrival: Arrival,
        messages: &[Message<'_>],
        mut counts: Option<&mut Vec<u64>>,
    ) -> Option<Wait> {
        let Arrival {
            peer,
            place,
            age,
            producer,
        } = arrival;
        let counted = |count| counts.iter_mut().for_each(|counts| counts.push(count));
        let pressure = match place {
            Place::Log(position) => (self.resumption).deliver_logged(
                source::of_logged(peer),
                position,
                messages,
                counted,
            ),
            Place::Stream {
                incarnation,
                sequence,
            } => {
                let origin = Origin {
                    published_at: self.times.next(peer, age, Instant::now()),
                    position: Some(Position::new(
                        source::of_incarnation(peer, incarnation),
                        sequence,
                    )),
                    ..Origin::default()
                };
                self.resumption.deliver(messages, origin, producer, counted)
            }
        };
        (!pressure.is_none()).then(|| Box::pin(pressure.relieve()) as Wait)
    }

    fn gap(&self, peer: u64, gap: Gap, age: Duration) {
        let channels: Vec<_>;
        let missed = match &gap {
            Gap::All => {
                self.resumption
                    .history
                    .lock()
                    .sources
                    .lose(unix_time_ms().saturating_sub(age.as_millis() as u64));
                Missed::Anything
            }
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

    fn resumed(&self, peer: u64, incarnation: u64, sequence: u64, has_jumped: bool) {
        let has_gap = (self.resumption.history.lock().sources).resumed(
            peer,
            incarnation,
            sequence,
            has_jumped,
            unix_time_ms(),
        );
        if has_gap {
            let detail = format!("this node has not had all messages from node {peer:016x}");
            self.broker
                .notify_streams(Format::Resumable, &notice(NoticeKind::Gap, detail));
        }
        // A cursor can resume on that node only once it names it.
        self.resumption.cursors_are_stale.notify_one();
    }

    fn retain(&self, keys: &[InterestKey]) {
        self.resumption.retain(keys);
    }

    fn retired(&self, peer: u64) {
        (self.resumption.history.lock().sources).retire(peer, unix_time_ms());
    }

    fn peer_lost(&self, peer: u64) {
        self.broker.notify_streams(
            Format::Grpc,
            &notice(NoticeKind::PeerLost, format!("node {peer:016x} was lost")),
        );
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
