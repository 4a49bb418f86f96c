//! Waiting on conditions, with one generous deadline.

use std::time::Duration;

use tokio::time::{sleep, timeout};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// How long any one wait may take. Only a failing test spends it.
pub fn patience() -> Duration {
    Duration::from_secs(if crate::full_size() { 300 } else { 60 })
}

/// Awaits `work`, and panics with `what` if it takes longer than [`patience`].
pub async fn within<T>(what: &str, work: impl Future<Output = T>) -> T {
    timeout(patience(), work)
        .await
        .unwrap_or_else(|_| panic!("gave up after {:?} waiting for: {what}", patience()))
}

/// Polls `probe` until it gives a value.
pub async fn eventually_some<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    within(what, async {
        loop {
            match probe().await {
                Some(value) => return value,
                None => sleep(POLL_INTERVAL).await,
            }
        }
    })
    .await
}

/// Polls `holds` until it is true.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually_some(what, async || holds().await.then_some(())).await;
}
