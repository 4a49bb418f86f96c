//! What every front-end shares.

use std::sync::Arc;
use std::time::Instant;

use belfry_broker::{Broker, Limits};
use belfry_bus::Bus;
use belfry_config::Settings;
use belfry_raft::{Raft, Role};
use belfry_store::{Keys, Store};
use tokio::sync::watch;

use crate::admission::Admission;
use crate::budget::MemoryBudget;
use crate::clients::Clients;
use crate::cluster;
use crate::command_stats::CommandStats;
use crate::error::StartError;
use crate::intake::Intake;
use crate::links::{self, queries::Queries};
use crate::listeners::Addresses;
use crate::logins::Logins;
use crate::resumption::Resumption;
use crate::slow_log::SlowLog;
use crate::topology::Discovery;

/// After this much input from one client more is likely waiting, and others get their turn first.
pub(crate) const BUSY_BYTES: usize = 16 * 1024;

/// A node goes through these in order, but that it may cease to be ready.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    /// Serving, but not yet linked with its peers and caught up, or among peers of another cluster.
    Starting,
    Ready,
    /// Publishes are refused, and those accepted are on their way to the peers.
    Draining,
    /// Connections are being flushed and closed.
    Closing,
}

pub(crate) struct Node {
    pub settings: Settings,
    pub addresses: Addresses,
    pub logins: Logins,
    pub broker: Arc<Broker>,
    pub bus: Bus,
    pub resumption: Arc<Resumption>,
    pub raft: Raft,
    pub keys: Keys,
    pub queries: Queries,
    pub discovery: Discovery,
    pub intake: Intake,
    pub admission: Admission,
    pub input: Arc<MemoryBudget>,
    /// gRPC responses that their clients are not taking.
    pub stalled_output: Arc<MemoryBudget>,
    pub clients: Clients,
    pub commands: CommandStats,
    pub slow_log: SlowLog,
    pub phase: watch::Sender<Phase>,
    pub started_at: Instant,
    /// Names this boot to Redis clients.
    pub run_id: String,
}

impl Node {
    pub(crate) fn new(settings: Settings, addresses: Addresses) -> Result<Arc<Self>, StartError> {
        let broker = Broker::new(Limits {
            name: settings.max_name,
            pattern: settings.max_pattern,
            payload: settings.max_payload,
            subscriptions: settings.max_subscriptions,
            total_subscriptions: settings.max_total_subscriptions,
            backlog: settings.max_backlog,
            total_backlog: settings.max_total_backlog,
            min_read_rate: settings.min_read_rate,
        });
        let advertised = settings.advertised(addresses.peer);
        let dialer = crate::listeners::peer_dialer(&settings, &advertised)?;
        let store = Store::new(settings.watch_history, settings.max_tracked_keys);
        let gap_notice = crate::notice::notice(
            belfry_proto::v1::NoticeKind::Gap,
            "this node caught up by snapshot, and skipped key events",
        );
        let resumption = Resumption::new(&settings, Arc::clone(&broker));
        let machine = store.machine(Arc::clone(&broker), resumption.clone(), gap_notice);
        let (raft, proposer) = cluster::start(&settings, advertised, dialer.clone(), machine)?;
        let node_id = raft.status().borrow().node_id;
        let bus = links::start_bus(
            &settings,
            node_id.0,
            dialer.clone(),
            Arc::clone(&broker),
            Arc::clone(&store),
            Arc::clone(&resumption),
        );
        resumption.attach(&bus);
        Ok(Arc::new(Self {
            addresses,
            logins: Logins::new(&settings),
            discovery: Discovery::new(&settings, addresses, bus.clone()),
            broker,
            bus,
            resumption,
            keys: Keys::new(
                key_limits(&settings),
                script_limits(&settings),
                settings.notify_keyspace_events,
                store,
                raft.clone(),
                proposer,
            ),
            raft,
            queries: Queries::new(dialer),
            intake: Intake::default(),
            admission: Admission::new(settings.max_connections)
                .map_err(StartError::DescriptorLimit)?,
            input: MemoryBudget::new(settings.max_total_input),
            stalled_output: MemoryBudget::new(settings.max_total_backlog),
            clients: Clients::default(),
            commands: CommandStats::default(),
            slow_log: SlowLog::default(),
            phase: watch::Sender::new(Phase::Starting),
            started_at: Instant::now(),
            run_id: (0..40).map(|_| fastrand::digit(16)).collect(),
            settings,
        }))
    }

    /// Moves on to `phase`, unless the node is already past it.
    pub(crate) fn enter(&self, phase: Phase) {
        self.phase
            .send_modify(|current| *current = phase.max(*current));
    }

    pub(crate) async fn reached(&self, phase: Phase) {
        // The sender is ours, so this cannot fail.
        let _ = self
            .phase
            .subscribe()
            .wait_for(|current| *current >= phase)
            .await;
    }

    pub(crate) fn is_ready(&self) -> bool {
        *self.phase.borrow() == Phase::Ready
    }

    /// Why key commands would fail just now.
    pub(crate) fn quorum_problem(&self) -> Option<&'static str> {
        let status = self.raft.status().borrow().clone();
        match (status.storage_error, status.role, status.leader) {
            (Some(_), ..) => Some("storage has failed"),
            _ if status.restore_pending => Some("restored, and waiting to hear from the peers"),
            (_, Role::Joining, _) => Some("not a member yet"),
            (.., None) => Some("no leader"),
            _ => None,
        }
    }

    pub(crate) fn is_draining(&self) -> bool {
        *self.phase.borrow() >= Phase::Draining
    }
}

fn script_limits(settings: &Settings) -> belfry_store::ScriptLimits {
    belfry_store::ScriptLimits {
        run: belfry_script::Limits {
            instructions: settings.max_script_instructions as u64,
            memory_bytes: settings.max_script_memory as u64,
        },
        cache_bytes: settings.max_script_cache as u64,
    }
}

fn key_limits(settings: &Settings) -> belfry_keyspace::Limits {
    let narrow = |bytes: usize| u32::try_from(bytes).unwrap_or(u32::MAX);
    belfry_keyspace::Limits {
        keyspace_bytes: settings.max_keyspace as u64,
        value_bytes: narrow(settings.max_payload),
        name_bytes: narrow(settings.max_name),
        disk_low: false,
    }
}
