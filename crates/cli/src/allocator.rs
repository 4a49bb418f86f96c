//! The process's allocator.

use std::time::Duration;
use std::{io, thread};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// mimalloc returns memory that has been free for a few seconds, but looks for it only while it is
/// busy. This has it look in a quiet process too.
pub fn return_free_memory() -> io::Result<()> {
    // Only its owner can release a page, which an idle thread never does. So each owns few.
    mimalloc::option_set(mimalloc::sys::mi_option_page_max_reclaim, 4);
    let collect = || {
        loop {
            thread::sleep(Duration::from_secs(1));
            mimalloc::collect(false);
        }
    };
    let thread = thread::Builder::new().name("belfry-collect".to_owned());
    thread.spawn(collect).map(drop)
}
