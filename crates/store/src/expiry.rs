//! The proposals that no client asks for.

use std::time::Duration;

use belfry_raft::Role;
use tokio::time::sleep;

use crate::Keys;

/// Each proposal costs every node an fsync, so deadlines this close together share one.
const EXPIRY_PAUSE: Duration = Duration::from_millis(5);
/// The wall clock can jump, so it is read again this often.
const LONGEST_SLEEP_MS: u64 = 1000;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

impl Keys {
    /// Tells the cluster of this node's flags. Then, whenever this node leads, puts the time in the
    /// log as deadlines pass: applying any entry removes what has expired by its time.
    pub async fn keep_time(&self) {
        while self.untold_flags.lock().is_some() {
            if self.tick().await.is_err() {
                sleep(RETRY_PAUSE).await;
            }
        }
        let mut status = self.raft.status();
        let mut first_deadline = self.store.first_deadline.subscribe();
        while status
            .wait_for(|status| status.role == Role::Leader)
            .await
            .is_ok()
        {
            let (deadline, now) = (*first_deadline.borrow_and_update(), self.raft.now_ms());
            if deadline >= now {
                let wait = Duration::from_millis((deadline - now).min(LONGEST_SLEEP_MS) + 1);
                let _ = tokio::time::timeout(wait, first_deadline.changed()).await;
            } else if self.tick().await.is_err() {
                sleep(RETRY_PAUSE).await;
            } else if *first_deadline.borrow() >= now {
                sleep(EXPIRY_PAUSE).await;
            }
        }
    }
}
