//! `belfry cluster`: looking after the members and their data.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use belfry_proto::v1::cluster_client::ClusterClient;
use belfry_proto::v1::{BackupRequest, Member, RemoveRequest, StatusRequest, StatusResponse};
use belfry_raft::FIRST_LEVEL;
use comfy_table::{Table, presets};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::connect::{Connection, with_advice};
use crate::output::{Output, notice};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the members, as one node sees them
    Status {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        connection: Connection,
    },
    /// Take a node out of the cluster for good; if it is running, it stops
    Remove {
        /// Its id or peer address, as `belfry cluster status` shows them
        member: String,
        #[command(flatten)]
        connection: Connection,
    },
    /// Save the keys of a running cluster to a file
    Backup {
        file: PathBuf,
        #[command(flatten)]
        connection: Connection,
    },
    /// Make a new data directory from a backup, as the first node of a new cluster
    Restore {
        file: PathBuf,
        /// The directory to make
        #[arg(long, env = "BELFRY_DATA_DIR", value_name = "DIR")]
        data_dir: PathBuf,
    },
    /// When a quorum is lost for good: make a stopped node the only member of a new cluster
    Recover {
        /// The stopped node's data directory
        #[arg(long, env = "BELFRY_DATA_DIR", value_name = "DIR")]
        data_dir: PathBuf,
    },
}

pub async fn run(command: Command) -> Result<()> {
    const NEXT: &str = "start its node, and the others with empty data directories";
    match command {
        Command::Status { json, connection } => return status(&connection, json).await,
        Command::Remove { member, connection } => {
            let node = connection.connect().await?;
            let mut client = ClusterClient::new(node.transport().await?);
            let removed = answer(client.remove(RemoveRequest { node: member }).await)?;
            notice(format_args!(
                "removed {} at {}",
                removed.id, removed.address
            ));
        }
        Command::Backup { file, connection } => backup(&connection, &file).await?,
        Command::Restore { file, data_dir } => {
            belfry_raft::restore(&file, &data_dir, belfry_server::new_history())?;
            notice(format_args!("restored {}; {NEXT}", data_dir.display()));
        }
        Command::Recover { data_dir } => {
            belfry_raft::recover(&data_dir, belfry_server::new_history())?;
            notice(format_args!(
                "{} is now a cluster of one; {NEXT}",
                data_dir.display()
            ));
        }
    }
    Ok(())
}

fn answer<T>(outcome: tonic::Result<tonic::Response<T>>) -> Result<T> {
    Ok(outcome.map_err(explain)?.into_inner())
}

fn explain(status: tonic::Status) -> anyhow::Error {
    with_advice(status.into())
}

async fn status(connection: &Connection, json: bool) -> Result<()> {
    let node = connection.connect().await?;
    let mut client = ClusterClient::new(node.transport().await?);
    let status = answer(client.status(StatusRequest {}).await)?;
    let mut out = Output::new();
    if json {
        out.json_line(&as_json(&status))?;
    } else {
        for line in as_text(&status).lines() {
            out.line([line.as_bytes()])?;
        }
    }
    Ok(out.flush()?)
}

fn role(member: &Member) -> String {
    member
        .role()
        .as_str_name()
        .trim_start_matches("ROLE_")
        .to_lowercase()
}

fn present(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

fn as_json(status: &StatusResponse) -> serde_json::Value {
    let members = status.members.iter().map(|member| {
        json!({
            "id": member.id,
            "address": member.address,
            "role": role(member),
            "reachable": member.reachable,
            "applied_index": member.reachable.then_some(member.applied_index),
            "version": present(&member.version),
            "max_feature_level": member.reachable.then_some(member.max_feature_level.max(FIRST_LEVEL)),
            "storage_error": present(&member.storage_error),
        })
    });
    json!({
        "cluster_id": present(&status.cluster_id),
        "node_id": status.node_id,
        "leader_id": present(&status.leader_id),
        "term": status.term,
        "feature_level": status.feature_level.max(FIRST_LEVEL),
        "members": members.collect::<Vec<_>>(),
    })
}

fn as_text(status: &StatusResponse) -> String {
    if status.members.is_empty() {
        return format!(
            "Node {} has not joined a cluster yet; its log says why.",
            status.node_id
        );
    }
    let levels = status.members.iter().map(|member| member.max_feature_level);
    let highest_level = levels.max().unwrap_or(FIRST_LEVEL);
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(["ID", "ADDRESS", "ROLE", "APPLIED", "VERSION", "STATE"]);
    for member in &status.members {
        let (applied, state) = match (member.reachable, present(&member.storage_error)) {
            (false, _) => (String::new(), "unreachable".to_owned()),
            (true, None) if member.max_feature_level < highest_level => (
                member.applied_index.to_string(),
                format!("up, needs an upgrade for feature level {highest_level}"),
            ),
            (true, None) => (member.applied_index.to_string(), "up".to_owned()),
            (true, Some(cause)) => (
                member.applied_index.to_string(),
                format!("storage failed: {cause}"),
            ),
        };
        table.add_row([
            &member.id,
            &member.address,
            &role(member),
            &applied,
            &member.version,
            &state,
        ]);
    }
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    let leader = if status.leader_id.is_empty() {
        ", no leader"
    } else {
        ""
    };
    format!(
        "Cluster {}, term {}{leader}, feature level {}, as node {} sees it\n\n{}",
        status.cluster_id,
        status.term,
        status.feature_level.max(FIRST_LEVEL),
        status.node_id,
        table.trim_fmt()
    )
}

/// An earlier file at `path` is replaced only by a backup that is whole and on disk.
async fn backup(connection: &Connection, path: &Path) -> Result<()> {
    let unwritable = || format!("cannot write {}", path.display());
    ensure!(
        !path.exists() || path.is_file(),
        "{} is not a regular file",
        path.display()
    );
    let folder = std::path::absolute(path)?.with_file_name("");
    let mut file = NamedTempFile::new_in(&folder).with_context(unwritable)?;
    let node = connection.connect().await?;
    let mut client = ClusterClient::new(node.transport().await?);
    let mut responses = answer(client.backup(BackupRequest {}).await)?;
    while let Some(response) = responses.message().await.map_err(explain)? {
        file.write_all(&response.chunk).with_context(unwritable)?;
    }
    file.as_file().sync_all().with_context(unwritable)?;
    belfry_raft::check_backup(file.path())?;
    let bytes = file
        .persist(path)
        .with_context(unwritable)?
        .metadata()?
        .len();
    std::fs::File::open(folder)?.sync_all()?;
    notice(format_args!(
        "wrote {} ({})",
        path.display(),
        bytesize::ByteSize(bytes)
    ));
    Ok(())
}
