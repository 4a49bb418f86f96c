//! A TLS configuration that follows its files.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use crate::tls::{TlsError, TlsFiles, TlsPaths};

const CHECK_EVERY: Duration = Duration::from_secs(1);

type Build<T> = Box<dyn Fn(&TlsFiles) -> Result<T, TlsError> + Send + Sync>;

/// Only a new connection needs the files, so that is when they are looked at. Contents are
/// compared, since Kubernetes swaps symbolic links and copies may keep their times.
pub(crate) struct Reloading<T> {
    paths: TlsPaths,
    build: Build<T>,
    state: Mutex<State<T>>,
}

struct State<T> {
    checked: Instant,
    /// Kept even when unusable, so that each change is logged once.
    seen: Result<TlsFiles, TlsError>,
    config: Arc<T>,
}

impl<T> Reloading<T> {
    pub(crate) fn new(
        paths: TlsPaths,
        build: impl Fn(&TlsFiles) -> Result<T, TlsError> + Send + Sync + 'static,
    ) -> Result<Arc<Self>, TlsError> {
        let files = paths.read()?;
        let state = Mutex::new(State {
            checked: Instant::now(),
            config: Arc::new(build(&files)?),
            seen: Ok(files),
        });
        Ok(Arc::new(Self {
            paths,
            build: Box::new(build),
            state,
        }))
    }

    /// The newest configuration that was usable.
    pub(crate) async fn current(&self) -> Arc<T> {
        let mut state = self.state.lock().await;
        if state.checked.elapsed() >= CHECK_EVERY {
            let paths = self.paths.clone();
            if let Ok(files) = tokio::task::spawn_blocking(move || paths.read()).await
                && files != state.seen
            {
                self.adopt(&mut state, files);
            }
            state.checked = Instant::now();
        }
        state.config.clone()
    }

    fn adopt(&self, state: &mut State<T>, files: Result<TlsFiles, TlsError>) {
        match files.as_ref().map_err(Clone::clone).and_then(&self.build) {
            Ok(config) => {
                state.config = Arc::new(config);
                tracing::info!(certificate = %self.paths.cert.display(), "reloaded TLS files");
            }
            Err(error) => tracing::warn!(%error, "keeping the previous TLS files"),
        }
        state.seen = files;
    }
}
