//! A TLS configuration that follows its files.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use crate::pem::{Contents, Sources, TlsError};

const CHECK_EVERY: Duration = Duration::from_secs(1);

type Build<T> = fn(&Contents) -> Result<T, TlsError>;

/// Only a new connection needs the files, so that is when they are looked at. Contents are
/// compared, since Kubernetes swaps symbolic links and copies may keep their times.
pub(crate) struct Reloading<T> {
    sources: Sources,
    build: Build<T>,
    state: Mutex<State<T>>,
}

struct State<T> {
    checked: Instant,
    contents: Contents,
    config: Arc<T>,
    /// Why newer files are not in use. They are tried again, since a certificate's time may come.
    failure: Option<TlsError>,
}

impl<T> Reloading<T> {
    pub(crate) fn new(sources: Sources, build: Build<T>) -> Result<Arc<Self>, TlsError> {
        let contents = sources.read()?;
        let state = Mutex::new(State {
            checked: Instant::now(),
            config: Arc::new(build(&contents)?),
            contents,
            failure: None,
        });
        Ok(Arc::new(Self {
            sources,
            build,
            state,
        }))
    }

    /// The newest configuration that was usable.
    pub(crate) async fn current(&self) -> Arc<T> {
        let mut state = self.state.lock().await;
        if state.checked.elapsed() >= CHECK_EVERY {
            let sources = self.sources.clone();
            if let Ok(contents) = tokio::task::spawn_blocking(move || sources.read()).await {
                let failure = contents
                    .and_then(|contents| self.adopt(&mut state, contents))
                    .err();
                if let Some(error) = failure.as_ref().filter(|_| failure != state.failure) {
                    tracing::warn!(%error, "keeping the previous TLS files");
                }
                state.failure = failure;
            }
            state.checked = Instant::now();
        }
        Arc::clone(&state.config)
    }

    fn adopt(&self, state: &mut State<T>, contents: Contents) -> Result<(), TlsError> {
        if contents != state.contents {
            state.config = Arc::new((self.build)(&contents)?);
            state.contents = contents;
            let certificate = self
                .sources
                .identity
                .as_ref()
                .map(|[cert, _]| cert.to_string());
            tracing::info!(certificate, "reloaded TLS files");
        }
        Ok(())
    }
}
