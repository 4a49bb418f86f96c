//! Waking writers once for many deliveries.
//!
//! A thread that applies the log delivers its publishes one by one. Each would wake another thread,
//! which would then write that one message.

use std::cell::RefCell;
use std::task::Waker;

thread_local! {
    static DEFERRED: RefCell<Option<Vec<Waker>>> = const { RefCell::new(None) };
}

/// Wakes a writer, or leaves that to the [`DeferredWakes`] within which this runs.
#[inline]
pub fn wake(writer: Waker) {
    let writer = DEFERRED.with_borrow_mut(|deferred| match deferred {
        Some(deferred) => {
            deferred.push(writer);
            None
        }
        None => Some(writer),
    });
    if let Some(writer) = writer {
        writer.wake();
    }
}

/// Writers that have something to write and have not been woken. Dropping it wakes them.
#[derive(Default)]
pub struct DeferredWakes(Vec<Waker>);

impl DeferredWakes {
    pub fn collect<T>(&mut self, deliver: impl FnOnce() -> T) -> T {
        let outer = DEFERRED.replace(Some(std::mem::take(&mut self.0)));
        let delivered = deliver();
        self.0 = DEFERRED.replace(outer).unwrap_or_default();
        delivered
    }

    pub fn wake_all(&mut self) {
        self.0.drain(..).for_each(Waker::wake);
    }
}

impl Drop for DeferredWakes {
    fn drop(&mut self) {
        self.wake_all();
    }
}
