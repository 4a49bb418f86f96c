//! Who may connect: what the node says of it at the start, and how that changes while it runs.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use belfry_config::Settings;

use crate::node::Node;

/// Changes a running node's users.
#[derive(Clone)]
pub struct Users(pub(crate) Arc<Node>);

impl Users {
    /// Takes over the `password` and `users` of `settings`, and ends the connections and calls of each
    /// user who is gone, has another password or has lost a right.
    pub fn replace(&self, settings: &Settings) -> Result<(), belfry_config::Error> {
        settings.validate()?;
        let node = &self.0;
        let revoked = node.logins.policy.write().update(settings);
        node.logins.reload_failed.store(false, Relaxed);
        log_warnings(settings);
        // gRPC calls and tails wait on their user themselves.
        node.clients.close_revoked();
        let disconnected: Vec<_> = revoked.iter().map(|user| user.name()).collect();
        tracing::info!(
            users = user_count(settings),
            ?disconnected,
            "reloaded the users"
        );
        Ok(())
    }

    /// Says, in the log and the metrics, that newer users could not be read.
    pub fn report_failed_reload(&self, error: &belfry_config::Error) {
        self.0.logins.reload_failed.store(true, Relaxed);
        tracing::warn!(%error, "keeping the previous users");
    }
}

fn log_warnings(settings: &Settings) {
    for warning in settings.warnings() {
        tracing::warn!("{warning}");
    }
}

fn user_count(settings: &Settings) -> usize {
    settings.users.len() + usize::from(settings.password.is_some())
}

pub(crate) fn log_summary(settings: &Settings) {
    let passwords = match (settings.has_users(), settings.allow_anonymous) {
        (false, _) => "off",
        (true, true) => "optional",
        (true, false) => "required",
    };
    let tls = match (&settings.tls_cert, &settings.tls_client_ca) {
        (None, _) => "off",
        (Some(_), None) => "on",
        (Some(_), Some(_)) => "mutual",
    };
    let cluster_secret = match (&settings.cluster_secret, &settings.previous_cluster_secret) {
        (None, _) => "off",
        (Some(_), None) => "on",
        (Some(_), Some(_)) => "rotating",
    };
    let peer_tls = if settings.peer_tls_cert.is_some() {
        "mutual"
    } else {
        "off"
    };
    tracing::info!(%passwords, users = user_count(settings), %tls, %cluster_secret, %peer_tls, "security");
    log_warnings(settings);
}
