//! Every setting, declared once.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use belfry_keyspace::NotifyFlags;

use crate::accounts::accounts;
use crate::extra_listener::extra_listener;
use crate::secret::secret;
use crate::source::Source;
use crate::value::{
    choice, count, duration, flags, host, hosts, level, listener, names, path, percent, remote,
    remotes, size, switch,
};
use crate::{Account, Error, ExtraListener, Secret};

/// When `PUBLISH` answers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum PublishAck {
    /// Once each live peer with a subscriber has queued the message, with this node's deliveries.
    Peers,
    /// At the same moment, with the whole cluster's deliveries.
    Cluster,
    /// At once, with this node's deliveries. A crash can lose what was answered.
    Local,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// What flags, variables and the file need to know of one field of [`Settings`].
pub(crate) struct Setting {
    field: &'static str,
    pub(crate) heading: &'static str,
    pub(crate) help: &'static str,
    /// The value's placeholder in `--help`.
    pub(crate) shape: &'static str,
    pub(crate) default: Option<&'static str>,
    pub(crate) assign: fn(&mut Settings, &Source<'_>) -> Result<(), Error>,
}

impl Setting {
    pub(crate) fn key(&self) -> String {
        self.field.replace('_', "-")
    }

    /// The key that names a file with the value, for settings that hold secrets.
    pub(crate) fn file_key(&self) -> Option<String> {
        matches!(self.shape, "SECRET" | "TOML").then(|| format!("{}-file", self.key()))
    }
}

macro_rules! settings {
    (@read $source:ident TOML $parse:expr) => { $parse($source) };
    (@read $source:ident LIST $parse:expr) => { $source.list($parse) };
    (@read $source:ident $shape:ident $parse:expr) => { $source.text($parse) };
    (@initial $parse:ident) => { Default::default() };
    (@initial $parse:ident $default:literal) => { $parse($default).expect("a valid default") };
    (@text) => { None };
    (@text $default:literal) => { Some($default) };
    ($($heading:literal {
        $($(#[doc = $doc:literal])+ $field:ident: $type:ty = $parse:ident$(::<$of:ty>)?($shape:ident $(, $default:literal)?);)+
    })+) => {
        /// All that can be set on a node. After changing fields, call [`Settings::validate`].
        #[derive(Debug, Clone)]
        pub struct Settings {
            $($($(#[doc = $doc])+ pub $field: $type,)+)+
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($($field: settings!(@initial $parse $($default)?),)+)+ }
            }
        }

        pub(crate) const SETTINGS: &[Setting] = &[$($(Setting {
            field: stringify!($field),
            heading: $heading,
            help: concat!($($doc),+),
            shape: stringify!($shape),
            default: settings!(@text $($default)?),
            assign: |settings, source| {
                settings.$field = settings!(@read source $shape $parse$(::<$of>)?)?.into();
                Ok(())
            },
        },)+)+];
    };
}

settings! {
    "Node" {
        /// Where Redis clients connect
        resp: SocketAddr = listener(ADDRESS, "127.0.0.1:6379");
        /// Where gRPC clients connect
        grpc: SocketAddr = listener(ADDRESS, "127.0.0.1:7379");
        /// Where the probes, the metrics and the status page are served
        http: SocketAddr = listener(ADDRESS, "127.0.0.1:8379");
        /// Where other nodes connect
        peer: SocketAddr = listener(ADDRESS, "127.0.0.1:9379");
        /// The HOST:PORT at which other nodes reach this one, if not the peer address
        advertise: Option<String> = remote(ADDRESS);
        /// The cluster's nodes as HOST:PORT,HOST:PORT; give every node the same list
        peers: Vec<String> = remotes(LIST);
        /// Where the node keeps its identity, Raft log and snapshots
        data_dir: PathBuf = path(DIR, "belfry-data");
        /// Worker threads, if not one per core
        threads: Option<usize> = count(N);
        /// When PUBLISH answers: peers (once each live node with a subscriber has the message), cluster (the same, counting their deliveries too) or local (at once)
        publish_ack: PublishAck = choice::<PublishAck>(WHEN, "peers");
        /// Redis's key event flags, such as KEA, until CONFIG SET changes them
        notify_keyspace_events: Option<NotifyFlags> = flags(FLAGS);
        /// How logs are written: text or json
        log_format: LogFormat = choice::<LogFormat>(FORMAT, "text");
        /// The least severe lines to log: error, warn, info, debug or trace
        log_level: tracing::Level = level(LEVEL, "info");
    }
    "Cluster-mode and Sentinel clients" {
        /// Where cluster-mode clients connect: an address, off, or auto (resp's port plus 10000)
        resp_cluster: ExtraListener = extra_listener(ADDRESS, "auto");
        /// Where Sentinel clients connect: an address, off, or auto (resp's port plus 20000)
        resp_sentinel: ExtraListener = extra_listener(ADDRESS, "auto");
        /// The host at which they are told to reach this node, if not that of the listener or of advertise
        client_host: Option<String> = host(HOST);
        /// The HOST:PORT of resp, resp-cluster and resp-sentinel for clients outside a container's network
        published: Vec<String> = remotes(LIST);
        /// The service names that SENTINEL MASTERS lists
        sentinel_masters: Vec<String> = names(LIST, "mymaster");
        /// Answer Sentinel clients without a password, which shows anyone the nodes' addresses
        sentinel_anonymous: bool = switch(BOOL, "false");
    }
    "Access" {
        /// The password of the user "default", who may do everything
        password: Option<Secret> = secret(SECRET);
        /// Named users and their rights, as TOML
        users: Vec<Account> = accounts(TOML);
        /// Serve clients without a password, even beyond loopback
        allow_anonymous: bool = switch(BOOL, "false");
        /// What nodes prove to each other that they know; at least 16 bytes
        cluster_secret: Option<Secret> = secret(SECRET);
        /// The secret that cluster-secret replaces, which is accepted until every node has the new one
        previous_cluster_secret: Option<Secret> = secret(SECRET);
        /// Further host names under which the status page may be opened
        http_hosts: Vec<String> = hosts(LIST);
    }
    "TLS" {
        /// The PEM certificate chain that turns on TLS for RESP, gRPC and HTTP
        tls_cert: Option<PathBuf> = path(FILE);
        /// The PEM private key of tls-cert
        tls_key: Option<PathBuf> = path(FILE);
        /// Require clients to show a certificate from one of these PEM authorities
        tls_client_ca: Option<PathBuf> = path(FILE);
        /// The PEM certificate chain that turns on mutual TLS between nodes
        peer_tls_cert: Option<PathBuf> = path(FILE);
        /// The PEM private key of peer-tls-cert
        peer_tls_key: Option<PathBuf> = path(FILE);
        /// The PEM authorities whose certificates make a node a peer
        peer_tls_ca: Option<PathBuf> = path(FILE);
    }
    "Limits" {
        /// The largest message or value
        max_payload: usize = size(SIZE, "16MiB");
        /// The largest whole command or transaction
        max_command: usize = size(SIZE, "64MiB");
        /// The longest channel, key or field name
        max_name: usize = size(SIZE, "8KiB");
        /// The longest pattern
        max_pattern: usize = size(SIZE, "1KiB");
        /// The unsent output at which a subscriber is closed
        max_backlog: usize = size(SIZE, "32MiB");
        /// The memory of all backlogs together, at which the furthest behind are closed
        max_total_backlog: usize = size(SIZE, "256MiB");
        /// All clients' unfinished input together
        max_total_input: usize = size(SIZE, "256MiB");
        /// A subscriber near its limit that reads this much a second slows publishers rather than
        /// being closed
        min_read_rate: usize = size(SIZE, "16MiB");
        /// How much is kept to resend to a peer after a broken link
        replay_bytes: usize = size(SIZE, "64MiB");
        /// How long it is kept
        replay_age: Duration = duration(TIME, "30s");
        /// How many recent messages are kept for resumable subscriptions
        resume_bytes: usize = size(SIZE, "64MiB");
        /// How long they are kept
        resume_age: Duration = duration(TIME, "30s");
        /// The table of what one peer has subscribers for. Past it, that peer counts as wanting everything
        max_interest: usize = size(SIZE, "64MiB");
        /// The keyspace's size, past which writes that grow it are refused
        max_keyspace: usize = size(SIZE, "1GiB");
        /// The Lua instructions, or other work of the same cost, after which a script is undone
        max_script_instructions: usize = count(N, "100000000");
        /// The memory of one script and of its writes, past which it is undone
        max_script_memory: usize = size(SIZE, "64MiB");
        /// The sources of the scripts that the cluster knows, past which the oldest are forgotten
        max_script_cache: usize = size(SIZE, "64MiB");
        /// How much key history is kept for watchers to resume from
        watch_history: usize = size(SIZE, "64MiB");
        /// Keys tracked for client-side caches, past which the oldest are invalidated
        max_tracked_keys: usize = count(N, "1000000");
        /// How much Raft log is written between snapshots
        snapshot_after: usize = size(SIZE, "64MiB");
        /// How much of the disk streams leave free
        min_free_disk: u8 = percent(PERCENT, "10%");
        /// Client connections, as far as file descriptors allow
        max_connections: usize = count(N, "100000");
        /// Subscriptions on one connection
        max_subscriptions: usize = count(N, "1000000");
        /// The memory of all subscriptions together
        max_total_subscriptions: usize = size(SIZE, "1GiB");
    }
    "Timeouts" {
        /// How long a key command waits for a majority of the nodes
        leader_timeout: Duration = duration(TIME, "2s");
        /// How long a stopping node waits for its output to drain
        shutdown_timeout: Duration = duration(TIME, "5s");
        /// The silence after which a connection is probed
        keepalive: Duration = duration(TIME, "30s");
        /// How long a new connection has for TLS, and then to authenticate
        auth_timeout: Duration = duration(TIME, "10s");
    }
}

impl Settings {
    /// The keys of the file. Each is also a flag and a variable.
    pub fn keys() -> impl Iterator<Item = String> {
        SETTINGS
            .iter()
            .flat_map(|setting| [Some(setting.key()), setting.file_key()])
            .flatten()
    }

    /// Whether `password` or `users` is set.
    pub fn has_users(&self) -> bool {
        self.password.is_some() || !self.users.is_empty()
    }

    /// The address by which other nodes know this one, once its peer listener is `bound`.
    pub fn advertised(&self, bound: SocketAddr) -> String {
        self.advertise.clone().unwrap_or_else(|| bound.to_string())
    }
}
