//! `belfry health`, for images that have no shell.

use anyhow::{Context, Result, ensure};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::connect::Connection;

pub async fn run(connection: Connection) -> Result<()> {
    let client = connection.connect().await?;
    let mut health = HealthClient::new(client.transport().await?);
    let response = health.check(HealthCheckRequest::default()).await;
    let status = response
        .context("the health check failed")?
        .get_ref()
        .status();
    ensure!(status == ServingStatus::Serving, "the node is not ready");
    Ok(())
}
