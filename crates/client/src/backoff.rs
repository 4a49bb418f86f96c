use std::time::Duration;

use tokio::time::{Instant, sleep};

const SHORTEST: Duration = Duration::from_millis(20);
const LONGEST: Duration = Duration::from_millis(500);

/// Paces retries: the first is immediate, and so is one that follows a quiet spell.
#[derive(Default)]
pub(crate) struct Backoff {
    delay: Duration,
    last_try: Option<Instant>,
}

impl Backoff {
    pub(crate) async fn wait(&mut self) {
        if self.last_try.is_some_and(|at| at.elapsed() < 2 * LONGEST) {
            self.delay = (2 * self.delay).clamp(SHORTEST, LONGEST);
            // Jitter keeps the clients of a lost node from all coming back at once.
            sleep(self.delay.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
        } else {
            self.delay = Duration::ZERO;
        }
        self.last_try = Some(Instant::now());
    }
}
