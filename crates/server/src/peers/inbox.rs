//! What arrives on the bus goes to this node's subscribers, and no further.

use std::sync::Arc;
use std::time::{Duration, Instant};

use belfry_broker::{Broker, Message, Missed, Origin};
use belfry_bus::{Gap, Sink, Wait};
use belfry_proto::v1::NoticeKind;
use smallvec::SmallVec;

use crate::grpc::notice;
use crate::keys::Store;

pub(super) struct Inbox(pub Arc<Broker>, pub Arc<Store>);

impl Sink for Inbox {
    fn deliver(
        &self,
        messages: &[belfry_bus::Message<'_>],
        age: Duration,
        mut counts: Option<&mut Vec<u64>>,
    ) -> Option<Wait> {
        let messages: SmallVec<[_; 8]> = messages
            .iter()
            .map(
                |&belfry_bus::Message {
                     shard,
                     channel,
                     payload,
                 }| Message {
                    shard,
                    channel,
                    payload,
                },
            )
            .collect();
        let origin = Origin {
            published_at: published_at(age),
            key: None,
        };
        let pressure = self.0.publish(&messages, origin, |count| {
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
        self.0.report_gap(missed, published_at(age), &notice);
    }

    fn peer_lost(&self, peer: u64) {
        self.0.notify_streams(&notice(
            NoticeKind::PeerLost,
            format!("node {peer:016x} was lost"),
        ));
    }

    fn marker(&self, index: u64) -> Wait {
        let store = Arc::clone(&self.1);
        Box::pin(async move { store.reach(index).await })
    }
}

/// Fresh messages, which are nearly all, need no clock.
fn published_at(age: Duration) -> Option<Instant> {
    if age.is_zero() {
        None
    } else {
        Instant::now().checked_sub(age)
    }
}
