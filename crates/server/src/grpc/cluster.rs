//! The `Cluster` gRPC service.

use belfry_proto::v1::cluster_server::{Cluster, ClusterServer};
use belfry_proto::v1::{
    BackupRequest, BackupResponse, Member, RemoveRequest, RemoveResponse, Role, StatusRequest,
    StatusResponse,
};
use belfry_raft::{Backup, Raft, RemoveError};
use futures_util::stream::{BoxStream, StreamExt};
use tonic::{Request, Response, Result, Status};

use super::caller::Caller;
use crate::access;

pub(crate) struct Service(Raft);

pub(crate) fn service(raft: Raft) -> ClusterServer<Service> {
    ClusterServer::new(Service(raft))
}

fn require_admin<T>(request: &Request<T>, command: &'static str) -> Result<()> {
    Ok(access::admin(&Caller::of(request)?.user, command)?)
}

fn unavailable(error: belfry_raft::Error) -> Status {
    Status::unavailable(error.to_string())
}

#[tonic::async_trait]
impl Cluster for Service {
    type BackupStream = BoxStream<'static, Result<BackupResponse>>;

    async fn status(&self, request: Request<StatusRequest>) -> Result<Response<StatusResponse>> {
        require_admin(&request, "cluster status")?;
        let survey = self.0.survey().await.map_err(unavailable)?;
        let status = self.0.status().borrow().clone();
        let members = survey.into_iter().map(|(member, report)| {
            let role = match member.voter {
                _ if status.leader == Some(member.id) => Role::Leader,
                true => Role::Follower,
                false => Role::Learner,
            };
            let reachable = report.is_some();
            let report = report.unwrap_or_default();
            Member {
                id: member.id.to_string(),
                address: member.address,
                role: role.into(),
                reachable,
                applied_index: report.applied_index,
                version: report.version,
                max_feature_level: report.max_level,
                storage_error: report.storage_error.unwrap_or_default(),
            }
        });
        Ok(Response::new(StatusResponse {
            cluster_id: status
                .cluster_id
                .map(|id| format!("{id:016x}"))
                .unwrap_or_default(),
            node_id: status.node_id.to_string(),
            leader_id: status.leader.map(|id| id.to_string()).unwrap_or_default(),
            term: status.term,
            feature_level: self.0.level(),
            members: members.collect(),
            other_cluster: status.other_cluster,
            restore_pending: status.restore_pending,
        }))
    }

    async fn remove(&self, request: Request<RemoveRequest>) -> Result<Response<RemoveResponse>> {
        require_admin(&request, "cluster remove")?;
        let member = self
            .0
            .remove(&request.get_ref().node)
            .await
            .map_err(|error| match error {
                RemoveError::Unknown(_) => Status::not_found(error.to_string()),
                RemoveError::Refused(reason) => Status::failed_precondition(reason),
                RemoveError::Unavailable(error) => unavailable(error),
            })?;
        Ok(Response::new(RemoveResponse {
            id: member.id.to_string(),
            address: member.address,
        }))
    }

    async fn backup(
        &self,
        request: Request<BackupRequest>,
    ) -> Result<Response<Self::BackupStream>> {
        require_admin(&request, "cluster backup")?;
        if access::read_all_keys(&Caller::of(&request)?.user, "cluster backup").is_err() {
            return Err(Status::permission_denied(
                "a backup needs the right to read every key",
            ));
        }
        let allow_stale = request.get_ref().allow_stale;
        let (chunks, Backup { possibly_stale }) =
            self.0.backup(allow_stale).await.map_err(unavailable)?;
        let responses = chunks.map(move |chunk| {
            Ok(BackupResponse {
                chunk: chunk?,
                possibly_stale,
            })
        });
        Ok(Response::new(responses.boxed()))
    }
}
