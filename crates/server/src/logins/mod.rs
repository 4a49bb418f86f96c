//! Logins on every port: checked, throttled, logged and counted.

mod throttle;

use std::hash::{BuildHasher, Hash, RandomState};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use belfry_config::{AuthError, Policy, Settings, User, credentials};
use belfry_net::LogLimit;
use parking_lot::{Mutex, RwLock};

use throttle::Throttle;

const LOG_LINES: u32 = 10;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Listener {
    Resp,
    Grpc,
    Http,
}

impl Listener {
    pub(crate) const ALL: [Self; 3] = [Self::Resp, Self::Grpc, Self::Http];

    pub(crate) fn name(self) -> &'static str {
        ["resp", "grpc", "http"][self as usize]
    }
}

pub(crate) struct Logins {
    pub policy: RwLock<Policy>,
    /// Whether the files hold users that could not be taken over.
    pub reload_failed: AtomicBool,
    throttle: Mutex<Throttle>,
    /// Leaves a throttled client the time to log in.
    max_delay: Duration,
    hasher: RandomState,
    failures: [AtomicU64; Listener::ALL.len()],
    log_limit: LogLimit,
}

impl Logins {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            policy: RwLock::new(Policy::new(settings)),
            reload_failed: AtomicBool::new(false),
            throttle: Mutex::default(),
            max_delay: settings.auth_timeout / 4,
            hasher: RandomState::new(),
            failures: Default::default(),
            log_limit: LogLimit::new(LOG_LINES),
        }
    }

    /// The user that a new connection starts as, unless it has to authenticate first.
    pub(crate) fn anonymous(&self) -> Option<Arc<User>> {
        self.policy.read().anonymous()
    }

    /// Redis's `AUTH [user] password`. A connection must not have two of these under way.
    pub(crate) async fn log_in(
        &self,
        listener: Listener,
        address: SocketAddr,
        user: Option<&[u8]>,
        password: &[u8],
    ) -> Result<Arc<User>, AuthError> {
        let outcome = self.policy.read().authenticate(user, password);
        let delay = match outcome {
            Err(AuthError::WrongPassword) => {
                self.report_failure(listener, address, user.unwrap_or(b"default"));
                let credentials = self.fingerprint((user, password));
                self.throttle
                    .lock()
                    .failed(address.ip(), credentials, Instant::now())
            }
            _ => self.throttle.lock().succeeded(address.ip(), Instant::now()),
        };
        if delay.is_zero() {
            return outcome;
        }
        tokio::time::sleep(delay.min(self.max_delay)).await;
        // The users may have been reloaded meanwhile.
        outcome.and_then(|_| self.policy.read().authenticate(user, password))
    }

    /// As [`log_in`](Self::log_in), with an `authorization` header.
    pub(crate) async fn log_in_by_header(
        &self,
        listener: Listener,
        address: SocketAddr,
        header: Option<&[u8]>,
    ) -> Result<Arc<User>, AuthError> {
        let Some(header) = header else {
            return self.anonymous().ok_or(AuthError::Required);
        };
        // No user has an empty name, so a malformed header fails like any other.
        let (user, password) = credentials(header).unwrap_or_default();
        self.log_in(listener, address, Some(&user), &password).await
    }

    /// Stands in for credentials that must be recognised but not kept.
    pub(crate) fn fingerprint(&self, credentials: impl Hash) -> u64 {
        self.hasher.hash_one(credentials)
    }

    pub(crate) fn failures(&self, listener: Listener) -> u64 {
        self.failures[listener as usize].load(Relaxed)
    }

    fn report_failure(&self, listener: Listener, address: SocketAddr, user: &[u8]) {
        self.failures[listener as usize].fetch_add(1, Relaxed);
        if let Some(unlogged) = self.log_limit.admit() {
            // An unknown name may be a password in the wrong place.
            let user = match self.policy.read().knows(user) {
                true => String::from_utf8_lossy(user),
                false => "(unknown)".into(),
            };
            tracing::warn!(listener = listener.name(), %address, %user, unlogged, "a login failed");
        }
    }
}
