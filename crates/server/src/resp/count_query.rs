//! One question to the peers for all the `PUBSUB NUMSUB` calls of a pipeline.

use std::sync::Arc;

use belfry_broker::Namespace;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;

use crate::node::Node;

/// It is sent when its answer is first awaited.
pub(super) struct CountQuery {
    pub namespace: Namespace,
    names: Arc<Mutex<Vec<Bytes>>>,
    answer: Shared<BoxFuture<'static, Arc<[u64]>>>,
}

impl CountQuery {
    pub(super) fn new(node: Arc<Node>, namespace: Namespace) -> Self {
        let names = Arc::<Mutex<Vec<Bytes>>>::default();
        let asked = Arc::clone(&names);
        let answer = async move {
            let names = std::mem::take(&mut *asked.lock());
            node.counts_elsewhere(namespace, names).await.into()
        };
        Self {
            namespace,
            names,
            answer: answer.boxed().shared(),
        }
    }

    /// The subscribers of each channel on the peers.
    pub(super) fn add(&self, channels: &[Bytes]) -> impl Future<Output = Vec<u64>> + use<> {
        let mut names = self.names.lock();
        let range = names.len()..names.len() + channels.len();
        names.extend_from_slice(channels);
        self.answer.clone().map(|counts| counts[range].to_vec())
    }
}
