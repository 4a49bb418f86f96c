//! The running script's work and memory. `include/metered.h` counts what Lua itself does.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// Work is in units of one byte copied. Changing a cost changes how old log entries apply.
pub(crate) const INSTRUCTION: usize = 32;
/// One turn of a short loop.
pub(crate) const STEP: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    pub instructions: u64,
    pub memory_bytes: u64,
}

impl Limits {
    /// What a heap has room for.
    pub const MAX_MEMORY_BYTES: u64 = 1 << 30;

    fn work(self) -> i64 {
        (self.instructions.saturating_mul(INSTRUCTION as u64)).min(i64::MAX as u64) as i64
    }
}

/// Why a run was abandoned.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Abort {
    Instructions,
    Memory,
    Host,
}

/// `struct belfry_meter`.
#[repr(C)]
struct Meter {
    work_left: Cell<i64>,
    bytes_left: Cell<i64>,
    read_only_end: Cell<usize>,
}

unsafe extern "C" {
    safe fn belfry_meter() -> *const Meter;
}

#[inline]
fn with_meter<T>(action: impl FnOnce(&Meter) -> T) -> T {
    // SAFETY: it is this thread's own, and C writes it only while no reference exists.
    action(unsafe { &*belfry_meter() })
}

/// Runs `action` within `limits`. After an abort, the Lua state that it used must not run again.
pub(crate) fn metered<T>(limits: Limits, action: impl FnOnce() -> T) -> Result<T, Abort> {
    with_meter(|meter| {
        meter.work_left.set(limits.work());
        (meter.bytes_left).set(limits.memory_bytes.min(Limits::MAX_MEMORY_BYTES) as i64);
        meter.read_only_end.set(0);
    });
    catch_unwind(AssertUnwindSafe(action)).map_err(|payload| match payload.downcast() {
        Ok(abort) => *abort,
        Err(panic) => resume_unwind(panic),
    })
}

/// Unwinds to [`metered`]. It is no panic: nothing is printed.
#[cold]
pub(crate) fn abort(reason: Abort) -> ! {
    resume_unwind(Box::new(reason))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn belfry_out_of_work() -> ! {
    abort(Abort::Instructions)
}

#[inline]
fn take(left: &Cell<i64>, amount: usize, reason: Abort) {
    match left.get().checked_sub_unsigned(amount as u64) {
        Some(rest @ 0..) => left.set(rest),
        _ => abort(reason),
    }
}

#[inline]
pub(crate) fn spend(work: usize) {
    with_meter(|meter| take(&meter.work_left, work, Abort::Instructions));
}

/// Counts memory until it is [released](release) or the script ends.
#[inline]
pub(crate) fn hold(bytes: usize) {
    with_meter(|meter| take(&meter.bytes_left, bytes, Abort::Memory));
}

pub(crate) fn release(bytes: usize) {
    with_meter(|meter| meter.bytes_left.update(|left| left + bytes as i64));
}

pub(crate) fn bytes_left() -> usize {
    with_meter(|meter| meter.bytes_left.get() as usize)
}

/// Aborts unless a buffer of this size would fit.
#[inline]
pub(crate) fn require_room(bytes: usize) {
    if bytes > bytes_left() {
        abort(Abort::Memory);
    }
}

/// Bytes outside the heap, which count as the script's for as long as they live.
#[derive(Default)]
pub(crate) struct Buffer(Vec<u8>);

impl Buffer {
    #[inline]
    pub(crate) fn append(&mut self, bytes: &[u8]) {
        with_meter(|meter| {
            take(&meter.work_left, STEP + bytes.len(), Abort::Instructions);
            take(&meter.bytes_left, bytes.len(), Abort::Memory);
        });
        self.0.extend_from_slice(bytes);
    }

    #[inline]
    pub(crate) fn push(&mut self, byte: u8) {
        self.append(&[byte]);
    }
}

impl std::ops::Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        release(self.0.len());
    }
}

/// Makes the tables below `end` read-only.
pub(crate) fn protect(end: usize) {
    with_meter(|meter| meter.read_only_end.set(end));
}

pub(crate) fn is_protected(table: usize) -> bool {
    with_meter(|meter| table < meter.read_only_end.get())
}

/// What is left of the limit on instructions.
pub(crate) fn instructions_left() -> u64 {
    with_meter(|meter| meter.work_left.get() as u64 / INSTRUCTION as u64)
}
