//! h2 wakes its task whenever it is given something to send, even by that task.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Wake, Waker};

/// Wakes the connection's task, unless that is about to poll h2 anyway.
pub(super) struct H2Waker {
    gate: Arc<Gate>,
    pub waker: Waker,
}

struct Gate {
    task: Waker,
    is_about_to_poll: AtomicBool,
}

impl H2Waker {
    pub(super) fn new(task: &Waker) -> Self {
        let gate = Arc::new(Gate {
            task: task.clone(),
            is_about_to_poll: AtomicBool::new(false),
        });
        let waker = Arc::clone(&gate).into();
        Self { gate, waker }
    }

    /// Ignores the wakes during `work`, after which h2 must be polled.
    pub(super) fn before_polling(&self, work: impl FnOnce()) {
        self.gate.is_about_to_poll.store(true, SeqCst);
        work();
        self.gate.is_about_to_poll.store(false, SeqCst);
    }
}

impl Wake for Gate {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_about_to_poll.load(SeqCst) {
            self.task.wake_by_ref();
        }
    }
}
