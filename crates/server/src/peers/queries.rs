//! Cluster-wide answers about clients: this node's own, plus those of every live peer.

use std::time::Duration;

use belfry_broker::{MANY_NAMES, Namespace, Refused, run_long};
use belfry_config::User;
use belfry_proto::peer::{
    self, CountsRequest, IntroduceRequest, NamedClientsRequest, NamesRequest, NodeInfo,
    ReportRequest, ReportResponse,
};
use bytes::Bytes;
use foldhash::HashSet;
use tonic::Status;

use super::answers::{local_counts, local_names};
use crate::links::queries::Client;
use crate::node::Node;

/// A peer that does not start to answer in this time is taken to be down.
const PATIENCE: Duration = Duration::from_secs(1);
/// For each page of a list, of which the first may take a walk over millions of names.
const PAGE_PATIENCE: Duration = Duration::from_secs(5);

impl Node {
    /// The channels with a subscriber that `user` may know of.
    pub(crate) async fn channels_for(
        &self,
        user: &User,
        namespace: Namespace,
        pattern: Option<&[u8]>,
    ) -> Result<Vec<Bytes>, Refused> {
        let names = self.names_everywhere(namespace, pattern).await?;
        Ok(run_long(names.len() > MANY_NAMES, || {
            names
                .into_iter()
                .filter(|name| user.may_subscribe(name))
                .collect()
        }))
    }

    pub(crate) async fn names_everywhere(
        &self,
        namespace: Namespace,
        pattern: Option<&[u8]>,
    ) -> Result<HashSet<Bytes>, Refused> {
        let local = local_names(&self.broker, namespace, pattern)?;
        let request = &NamesRequest {
            namespace: on_the_wire(namespace),
            pattern: pattern.map(Bytes::copy_from_slice),
        };
        let question = |mut client: Client| async move {
            let mut pages = within(PATIENCE, client.names(request.clone()))
                .await?
                .into_inner();
            let mut names = Vec::new();
            while let Some(page) = within(PAGE_PATIENCE, pages.message()).await? {
                names.extend(page.names);
            }
            Ok(names)
        };
        let answers = self.queries.ask(self.bus.live_peers(), question).await;
        let mut lists: Vec<_> = answers.into_iter().map(|(_, names)| names).collect();
        lists.push(local);
        Ok(run_long(
            lists.iter().any(|list| list.len() > MANY_NAMES),
            || lists.into_iter().flatten().collect(),
        ))
    }

    pub(crate) async fn counts_everywhere(
        &self,
        namespace: Namespace,
        channels: &[impl AsRef<[u8]>],
    ) -> Result<Vec<u64>, Refused> {
        let (names, mut counts) = run_long(channels.len() > MANY_NAMES, || {
            let checked = |name: &[u8]| {
                self.broker
                    .limits()
                    .check_channel(name)
                    .map(|()| Bytes::copy_from_slice(name))
            };
            let names = channels
                .iter()
                .map(|name| checked(name.as_ref()))
                .collect::<Result<Vec<_>, _>>()?;
            let counts = local_counts(&self.broker, namespace, &names);
            Ok::<_, Refused>((names, counts))
        })?;
        let elsewhere = self.counts_elsewhere(namespace, names).await;
        counts
            .iter_mut()
            .zip(elsewhere)
            .for_each(|(sum, count)| *sum = sum.saturating_add(count));
        Ok(counts)
    }

    /// The subscribers of each channel on the live peers together.
    pub(crate) async fn counts_elsewhere(
        &self,
        namespace: Namespace,
        names: Vec<Bytes>,
    ) -> Vec<u64> {
        let mut counts = vec![0u64; names.len()];
        let request = &CountsRequest {
            namespace: on_the_wire(namespace),
            names,
        };
        let question = |mut client: Client| async move {
            within(PATIENCE, client.counts(request.clone())).await
        };
        for (_, answer) in self.queries.ask(self.bus.live_peers(), question).await {
            counts
                .iter_mut()
                .zip(answer.into_inner().counts)
                .for_each(|(sum, count)| *sum = sum.saturating_add(count));
        }
        counts
    }

    /// The lines of `CLIENT LIST` for the live peers' connections that have a name.
    pub(crate) async fn named_clients_elsewhere(&self) -> String {
        let question = |mut client: Client| async move {
            let response = within(PATIENCE, client.named_clients(NamedClientsRequest {})).await?;
            Ok(response.into_inner().lines)
        };
        let answers = self.queries.ask(self.bus.live_peers(), question).await;
        answers.into_iter().map(|(_, lines)| lines).collect()
    }

    pub(crate) async fn peer_reports(&self) -> Vec<(String, ReportResponse)> {
        let question = |mut client: Client| async move {
            let response = within(PATIENCE, client.report(ReportRequest {})).await?;
            Ok(response.into_inner())
        };
        self.queries.ask(self.bus.live_peers(), question).await
    }

    /// A node of the release before does not answer, and so gets no clients sent to it.
    pub(crate) async fn introduce(&self, own: &NodeInfo) -> Vec<NodeInfo> {
        let question = |mut client: Client| async move {
            let node = Some(own.clone());
            within(PATIENCE, client.introduce(IntroduceRequest { node })).await
        };
        let answers = self.queries.ask(self.bus.live_peers(), question).await;
        (answers.into_iter())
            .filter_map(|(_, answer)| answer.into_inner().node)
            .collect()
    }
}

async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, Status>>,
) -> Result<T, Status> {
    tokio::time::timeout(limit, call)
        .await
        .map_err(|_| Status::deadline_exceeded("the peer is silent"))?
}

fn on_the_wire(namespace: Namespace) -> i32 {
    let namespace = match namespace {
        Namespace::Channel => peer::Namespace::Channel,
        Namespace::Pattern => peer::Namespace::Pattern,
        Namespace::Shard => peer::Namespace::Shard,
    };
    namespace.into()
}
