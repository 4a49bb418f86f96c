//! The process's memory, as the system counts it.

use nix::sys::resource::{UsageWho, getrusage};
use nix::unistd::{SysconfVar, sysconf};

/// In bytes.
#[derive(Clone, Copy)]
pub(crate) struct Memory {
    pub resident: u64,
    /// The part of that which is not the program or another file.
    pub anonymous: u64,
    /// The most that has been resident.
    pub peak: u64,
}

/// Only Linux has this file.
pub(crate) fn memory() -> Option<Memory> {
    let sizes = std::fs::read_to_string("/proc/self/statm").ok()?;
    let page = sysconf(SysconfVar::PAGE_SIZE).ok()?? as u64;
    let mut sizes = sizes
        .split(' ')
        .skip(1)
        .map_while(|pages| pages.parse::<u64>().ok());
    let (resident, shared) = (sizes.next()? * page, sizes.next()? * page);
    let anonymous = resident.saturating_sub(shared);
    let peak = resident.max(getrusage(UsageWho::RUSAGE_SELF).ok()?.max_rss() as u64 * 1024);
    Some(Memory {
        resident,
        anonymous,
        peak,
    })
}
