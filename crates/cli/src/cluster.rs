//! `belfry cluster`: looking after the members and their data.

use std::io::{IsTerminal, Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use belfry_proto::v1::cluster_client::ClusterClient;
use belfry_proto::v1::{BackupRequest, Member, RemoveRequest, StatusRequest, StatusResponse};
use belfry_raft::FIRST_LEVEL;
use comfy_table::{Table, presets};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::connect::{Connection, with_advice};
use crate::output::{Output, notice};

const STALE: &str = "this backup was taken without a quorum, so it may lack acknowledged writes";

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
        /// The file to write, or - for standard output
        file: PathBuf,
        /// Replace the file if it exists
        #[arg(long)]
        force: bool,
        /// With no quorum, save what the node has; the backup is marked as possibly stale
        #[arg(long)]
        allow_stale: bool,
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
        Command::Backup {
            file,
            force,
            allow_stale,
            connection,
        } => {
            let request = BackupRequest { allow_stale };
            if file == Path::new("-") {
                ensure!(
                    !stdout().is_terminal(),
                    "a backup is binary: redirect standard output, or name a file"
                );
                download(
                    &connection,
                    request,
                    stdout(),
                    "cannot write to standard output",
                )
                .await?;
            } else {
                backup(&connection, request, &file, force).await?;
            }
        }
        Command::Restore { file, data_dir } => {
            if belfry_raft::restore(&file, &data_dir, belfry_server::new_history())?.possibly_stale
            {
                notice(STALE);
            }
            notice(format_args!("restored {}; {NEXT}", data_dir.display()));
        }
        Command::Recover { data_dir } => {
            let copy = belfry_raft::recover(&data_dir, belfry_server::new_history())?;
            notice(format_args!(
                "the directory as it was is kept in {}",
                copy.display()
            ));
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
        "other_cluster": status.other_cluster,
        "restore_pending": status.restore_pending,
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
            (false, _) if status.other_cluster.contains(&member.address) => {
                (String::new(), "another cluster's node answers".to_owned())
            }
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
    let mut text = format!(
        "Cluster {}, term {}{leader}, feature level {}, as node {} sees it\n\n{}",
        status.cluster_id,
        status.term,
        status.feature_level.max(FIRST_LEVEL),
        status.node_id,
        table.trim_fmt()
    );
    if !status.other_cluster.is_empty() {
        text += &format!(
            "\n\nThese peers belong to another cluster: {}",
            status.other_cluster.join(", ")
        );
    }
    if status.restore_pending {
        text += "\n\nThis node was restored or recovered. It serves no keys until its peers show that the old cluster is not running.";
    }
    text
}

async fn download(
    connection: &Connection,
    request: BackupRequest,
    mut output: impl Write,
    unwritable: &str,
) -> Result<()> {
    let node = connection.connect().await?;
    let mut client = ClusterClient::new(node.transport().await?);
    let mut responses = client.backup(request).await.map_err(|status| {
        let is_no_quorum =
            !request.allow_stale && status.message() == belfry_raft::Error::NoQuorum.to_string();
        match is_no_quorum {
            true => anyhow!("{}; --allow-stale saves what it has", status.message()),
            false => explain(status),
        }
    })?;
    let mut possibly_stale = false;
    while let Some(response) = responses.get_mut().message().await.map_err(explain)? {
        output
            .write_all(&response.chunk)
            .with_context(|| unwritable.to_owned())?;
        possibly_stale |= response.possibly_stale;
    }
    if possibly_stale {
        notice(STALE);
    }
    output.flush().with_context(|| unwritable.to_owned())
}

/// An earlier file at `path` is replaced only with `force`, and by a backup that is whole and on disk.
async fn backup(
    connection: &Connection,
    request: BackupRequest,
    path: &Path,
    force: bool,
) -> Result<()> {
    let unwritable = || format!("cannot write {}", path.display());
    if path.symlink_metadata().is_ok() {
        ensure!(path.is_file(), "{} is not a regular file", path.display());
        ensure!(force, "{} exists; --force replaces it", path.display());
    }
    let folder = std::path::absolute(path)?.with_file_name("");
    let mut file = NamedTempFile::new_in(&folder).with_context(unwritable)?;
    download(connection, request, &mut file, &unwritable()).await?;
    file.as_file().sync_all().with_context(unwritable)?;
    belfry_raft::check_backup(file.path())?;
    let kept = if force {
        file.persist(path)
    } else {
        file.persist_noclobber(path)
    };
    let bytes = kept.with_context(unwritable)?.metadata()?.len();
    std::fs::File::open(folder)?.sync_all()?;
    notice(format_args!(
        "wrote {} ({})",
        path.display(),
        bytesize::ByteSize(bytes)
    ));
    Ok(())
}
