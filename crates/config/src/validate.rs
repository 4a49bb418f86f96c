//! Checks of settings against each other.

use std::net::SocketAddr;

use bytesize::ByteSize;

use crate::accounts::DEFAULT_USER;
use crate::{Error, Secret, Settings};

/// A shorter secret could be guessed offline from one overheard handshake.
const MIN_CLUSTER_SECRET: usize = 16;
const COMMAND_FLOOR: usize = 256 << 10;
/// Lengths on the wire have 32 bits.
const COMMAND_CEILING: usize = 1 << 30;
const SCRIPT_MEMORY_CEILING: usize = 1 << 30;
const MAX_THREADS: usize = 1024;

fn refuse(message: impl Into<String>) -> Result<(), Error> {
    Err(Error::Conflict(message.into()))
}

fn is_exposed(address: SocketAddr) -> bool {
    !address.ip().to_canonical().is_loopback()
}

impl Settings {
    /// Refuses settings that contradict each other or would leave the node open to anyone.
    pub fn validate(&self) -> Result<(), Error> {
        self.check_tls()?;
        self.check_client_access()?;
        self.check_peer_access()?;
        if !matches!(self.published.len(), 0 | 3) {
            return refuse(
                "published takes three different addresses: for resp, resp-cluster and resp-sentinel",
            );
        }
        self.check_limits()
    }

    /// What is allowed but probably a slip.
    pub fn warnings(&self) -> Vec<String> {
        let own = [
            ("password", &self.password),
            ("cluster-secret", &self.cluster_secret),
            ("previous-cluster-secret", &self.previous_cluster_secret),
        ];
        let users = self
            .users
            .iter()
            .map(|user| (format!("the password of {}", user.name), &user.password));
        let secrets = own
            .map(|(key, secret)| (key.to_owned(), secret))
            .into_iter()
            .chain(users);
        secrets
            .filter(|(_, secret)| secret.as_ref().is_some_and(Secret::has_invisible_space))
            .map(|(what, _)| format!("{what} has space at one end or a non-breaking space, which counts as part of it"))
            .collect()
    }

    fn check_tls(&self) -> Result<(), Error> {
        if self.tls_cert.is_some() != self.tls_key.is_some() {
            return refuse("tls-cert and tls-key go together");
        }
        if self.tls_client_ca.is_some() && self.tls_cert.is_none() {
            return refuse("tls-client-ca needs tls-cert and tls-key");
        }
        let peer_files = [&self.peer_tls_cert, &self.peer_tls_key, &self.peer_tls_ca];
        if matches!(peer_files.into_iter().flatten().count(), 1 | 2) {
            return refuse("peer-tls-cert, peer-tls-key and peer-tls-ca go together");
        }
        Ok(())
    }

    fn check_client_access(&self) -> Result<(), Error> {
        let mut accounts = self.users.iter();
        let default = accounts.find(|account| account.name == DEFAULT_USER);
        if default.is_some() && self.password.is_some() {
            return refuse("password and users.default both define the default user: keep one");
        }
        let has_guest = default.is_some_and(|account| account.password.is_none());
        let is_guarded = self.has_users();
        if has_guest && !self.allow_anonymous {
            return refuse("users.default has no password: give it one, or set allow-anonymous");
        }
        if is_guarded && !has_guest && self.allow_anonymous {
            return refuse(
                "allow-anonymous would let anyone past the passwords: drop it, or give anonymous \
                 clients their rights as users.default, without a password",
            );
        }
        if is_guarded || self.allow_anonymous {
            return Ok(());
        }
        let listeners = [
            ("resp", Some(self.resp)),
            ("resp-cluster", self.cluster_listener()),
            (
                "resp-sentinel",
                self.sentinel_listener()
                    .filter(|_| !self.sentinel_anonymous),
            ),
            ("grpc", Some(self.grpc)),
            ("http", Some(self.http)),
        ];
        let mut listeners =
            (listeners.into_iter()).filter_map(|(key, address)| Some((key, address?)));
        match listeners.find(|(_, address)| is_exposed(*address)) {
            Some((key, address)) => refuse(format!(
                "{key} = {address} would be open to anyone on the network: set --password-file, \
                 --password or users, or accept that with --allow-anonymous"
            )),
            None => Ok(()),
        }
    }

    fn check_peer_access(&self) -> Result<(), Error> {
        let peer = self.peer;
        for (key, secret) in [
            ("cluster-secret", &self.cluster_secret),
            ("previous-cluster-secret", &self.previous_cluster_secret),
        ] {
            if secret
                .as_ref()
                .is_some_and(|secret| secret.expose().len() < MIN_CLUSTER_SECRET)
            {
                return refuse(format!(
                    "{key} must be at least {MIN_CLUSTER_SECRET} bytes long: \
                     make one with `openssl rand -hex 32`"
                ));
            }
        }
        match &self.cluster_secret {
            None if self.previous_cluster_secret.is_some() => {
                refuse("previous-cluster-secret needs cluster-secret")
            }
            None if is_exposed(peer) && self.peer_tls_ca.is_none() => refuse(format!(
                "peer = {peer} would let anyone on the network join the cluster: set \
                 --cluster-secret-file or --cluster-secret, or mutual TLS with --peer-tls-cert"
            )),
            None if self.peer_tls_ca.is_some() && self.peer_tls_ca == self.tls_client_ca => refuse(
                "peer-tls-ca is also tls-client-ca, so any client could pose as a node: \
                 use another authority, or set cluster-secret too",
            ),
            _ if peer.ip().is_unspecified() && self.advertise.is_none() => refuse(format!(
                "other nodes cannot dial peer = {peer}: set --advertise to this node's HOST:PORT"
            )),
            _ => Ok(()),
        }
    }

    fn check_limits(&self) -> Result<(), Error> {
        let payload = ("max-payload", self.max_payload);
        let command = ("max-command", self.max_command);
        let backlog = ("max-backlog", self.max_backlog);
        let must_fit = [
            (payload, command),
            (("a client's batch of publishes", COMMAND_FLOOR), command),
            (("max-name", self.max_name), command),
            (("max-pattern", self.max_pattern), command),
            (command, ("max-total-input", self.max_total_input)),
            (command, ("the protocol's limit", COMMAND_CEILING)),
            (payload, backlog),
            (
                ("max-script-memory", self.max_script_memory),
                ("the most that Lua can have", SCRIPT_MEMORY_CEILING),
            ),
            (backlog, ("max-total-backlog", self.max_total_backlog)),
        ];
        for ((inner_key, inner), (outer_key, outer)) in must_fit {
            if inner > outer {
                let [inner, outer] = [inner, outer].map(|size| ByteSize(size as u64));
                return refuse(format!(
                    "{inner_key} ({inner}) must not exceed {outer_key} ({outer})"
                ));
            }
        }
        if self.threads > Some(MAX_THREADS) {
            return refuse(format!("threads must not exceed {MAX_THREADS}"));
        }
        Ok(())
    }
}
