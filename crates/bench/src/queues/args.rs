//! The flags of a job queue.

use std::path::PathBuf;

use super::commands::Kind;
use super::ledger::LEAST_BYTES;
use crate::args::{payload_size, up_to};
use crate::error::Error;
use crate::target::Protocol;

/// Bounds the jobs that are added and not yet done, together.
const MOST_OPEN_BYTES: usize = 512 << 20;

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Job queue (in place of a workload)")]
#[group(requires = "queue", conflicts_with_all = ["workloads", "ShapeArgs", "KeyArgs", "stream"])]
#[group(conflicts_with_all = ["acked", "rate", "churn", "probe", "storm", "idle"])]
pub struct QueueArgs {
    /// Pass jobs from producers to workers in this way, and check that each is taken once
    #[arg(long, value_name = "KIND")]
    pub queue: Option<Kind>,
    /// Connections that add jobs
    #[arg(long, value_name = "N", default_value = "25", value_parser = up_to(10_000))]
    pub(super) producers: usize,
    /// Connections that take them; `polled` and `publish-script` always have one
    #[arg(long, value_name = "N", default_value = "25", value_parser = up_to(10_000))]
    pub(super) workers: usize,
    /// Jobs that a producer pipelines, and that a worker of a list or sorted set pops at once
    #[arg(long, value_name = "N", default_value = "1", value_parser = up_to(10_000))]
    pub(super) batch: usize,
    /// Batches that each producer may be ahead of the workers
    #[arg(long, value_name = "N", default_value = "4", value_parser = up_to(10_000))]
    pub(super) ahead: usize,
    /// Jobs that the queue holds throughout
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(super) backlog: usize,
    /// The size of a job
    #[arg(long, value_name = "SIZE", default_value = "128", value_parser = payload_size)]
    pub(super) job_bytes: usize,
    /// For `bullmq`: the folder `commands` of an installed Python package of BullMQ 3
    #[arg(long, value_name = "FOLDER", required_if_eq("queue", "bullmq"))]
    pub(super) bullmq_scripts: Option<PathBuf>,
}

impl QueueArgs {
    pub(super) fn validate(&self, kind: Kind, protocol: Protocol) -> Result<(), Error> {
        let open_jobs = (self.producers * self.batch * self.ahead).saturating_add(self.backlog);
        let problem = if protocol != Protocol::Resp2 {
            "--queue needs --protocol resp2".to_owned()
        } else if self.job_bytes < LEAST_BYTES {
            format!("--job-bytes must be at least {LEAST_BYTES}")
        } else if self.backlog > 0 && matches!(kind, Kind::Bullmq | Kind::PublishScript) {
            "--backlog applies only to lists and sorted sets".to_owned()
        } else if open_jobs.saturating_mul(self.job_bytes) > MOST_OPEN_BYTES {
            let most = bytesize::ByteSize(MOST_OPEN_BYTES as u64);
            format!("the backlog and the jobs that producers are ahead by may take at most {most}")
        } else {
            return Ok(());
        };
        Err(Error::Usage(problem))
    }
}
