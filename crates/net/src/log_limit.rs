//! A bound on log lines that a client can cause at will.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const PERIOD: Duration = Duration::from_secs(10);

/// Allows a few lines in each ten seconds.
pub struct LogLimit {
    lines: u32,
    state: Mutex<State>,
}

struct State {
    since: Option<Instant>,
    logged: u32,
    unlogged: u64,
}

impl LogLimit {
    pub const fn new(lines: u32) -> Self {
        let state = Mutex::new(State {
            since: None,
            logged: 0,
            unlogged: 0,
        });
        Self { lines, state }
    }

    /// If a line may be written now, how many were left out since the last one.
    pub fn admit(&self) -> Option<u64> {
        let mut state = self.state.lock();
        if state.since.is_none_or(|since| since.elapsed() >= PERIOD) {
            (state.since, state.logged) = (Some(Instant::now()), 0);
        }
        if state.logged == self.lines {
            state.unlogged += 1;
            return None;
        }
        state.logged += 1;
        Some(std::mem::take(&mut state.unlogged))
    }
}
