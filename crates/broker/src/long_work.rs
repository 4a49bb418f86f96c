use tokio::runtime::{Handle, RuntimeFlavor};

/// Runs `work`. If it `is_long`, this worker's other tasks move to another thread first, so that one
/// client's heavy request does not keep the rest waiting.
#[inline]
pub fn run_long<T>(is_long: bool, work: impl FnOnce() -> T) -> T {
    let can_move = |runtime: Handle| runtime.runtime_flavor() == RuntimeFlavor::MultiThread;
    if is_long && Handle::try_current().is_ok_and(can_move) {
        tokio::task::block_in_place(work)
    } else {
        work()
    }
}
