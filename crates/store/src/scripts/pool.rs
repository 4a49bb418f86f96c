//! The VMs that run scripts outside the log, on the threads that also deliver messages.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use belfry_broker::run_long;
use belfry_script::{Failure, Limits, Script, Vm};
use parking_lot::Mutex;

/// A script has this much before its thread's other tasks are moved elsewhere, and it starts again.
const QUICK: Limits = Limits {
    instructions: 30_000,
    memory_bytes: 1 << 20,
};
/// A longer source takes too long to compile in passing.
const QUICK_SOURCE_BYTES: usize = 4 << 10;
/// Each takes a thread.
const MOST_LONG_WAITERS: usize = 32;
const MOST_IDLE: usize = 16;

#[derive(Default)]
pub(crate) struct VmPool {
    idle: Mutex<Vec<Vm>>,
    /// Long scripts take turns, which bounds their memory and leaves the other cores to messages.
    long_turn: Mutex<()>,
    long_waiters: AtomicUsize,
}

/// How much a run may do.
#[derive(Clone, Copy)]
pub(super) struct Allowance {
    pub limits: Limits,
    /// It may not wait or take long. If it would, its host stops it.
    pub is_quick: bool,
}

impl Allowance {
    /// Whether a command that goes through so many bytes may run.
    pub(super) fn permits_scan(self, bytes: usize) -> bool {
        !self.is_quick || bytes as u64 <= QUICK.memory_bytes
    }
}

impl VmPool {
    /// Has `attempt` run the script, and again with all of `limits` if it fails with less. `None`
    /// means that this node cannot run it now, so the log must.
    pub(super) fn run<T>(
        &self,
        script: &Script,
        limits: Limits,
        attempt: impl Fn(&mut Vm, Allowance) -> Result<T, Failure>,
    ) -> Option<Result<T, Failure>> {
        let quick = self.with_vm(|vm| {
            let is_ready = script.source().len() <= QUICK_SOURCE_BYTES || vm.is_compiled(script);
            let limits = Limits {
                instructions: limits.instructions.min(QUICK.instructions),
                memory_bytes: limits.memory_bytes.min(QUICK.memory_bytes),
            };
            let is_quick = true;
            run_long(!is_ready, || vm.compile(script))?;
            attempt(vm, Allowance { limits, is_quick })
        });
        if let done @ (Ok(_) | Err(Failure::Compile(_))) = quick.ok()? {
            return Some(done);
        }
        let has_place = self.long_waiters.fetch_add(1, Relaxed) < MOST_LONG_WAITERS;
        let long = has_place.then(|| {
            run_long(true, || {
                let (_turn, is_quick) = (self.long_turn.lock(), false);
                self.with_vm(|vm| attempt(vm, Allowance { limits, is_quick }))
            })
        });
        self.long_waiters.fetch_sub(1, Relaxed);
        long?.ok()
    }

    fn with_vm<T>(&self, work: impl FnOnce(&mut Vm) -> T) -> io::Result<T> {
        let idle = self.idle.lock().pop();
        let mut vm = idle.map_or_else(Vm::new, Ok)?;
        let result = work(&mut vm);
        let mut idle = self.idle.lock();
        if idle.len() < MOST_IDLE {
            idle.push(vm);
        }
        Ok(result)
    }
}
