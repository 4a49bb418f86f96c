//! Lets the requests that are about to arrive share a sync or a round trip, with no timer.

/// A steady stream of requests must not hold back the first for long.
const MOST_ROUNDS: usize = 4;

/// Lets the runtime poll its sockets and run its other tasks, until that adds nothing to `count`.
pub async fn gather(count: impl Fn() -> u64) {
    for _ in 0..MOST_ROUNDS {
        let before = count();
        tokio::task::yield_now().await;
        if count() == before {
            return;
        }
    }
}
