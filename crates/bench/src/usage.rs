//! What processes use: CPU time, memory and file descriptors.

use std::{fs, io};

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::Error;

pub fn allow_many_connections() -> Result<(), Error> {
    // macOS reports an infinite hard limit, and refuses it as a soft one.
    const PLENTY: u64 = 1 << 20;
    getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard.min(PLENTY), hard))
        .map_err(|errno| Error::Setup(errno.into()))
}

/// The CPU seconds that each process has used: all threads, user and kernel.
pub fn cpu_seconds(pids: &[i32]) -> Result<Vec<f64>, Error> {
    each(pids, process_cpu_seconds)
}

pub fn own_cpu_seconds() -> f64 {
    let now = nix::time::ClockId::CLOCK_PROCESS_CPUTIME_ID.now();
    std::time::Duration::from(now.expect("a process can read its own clock")).as_secs_f64()
}

/// The resident memory of the processes together, in bytes.
pub fn resident_bytes(pids: &[i32]) -> Result<u64, Error> {
    let resident = |pid| {
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let kibibytes = status
            .lines()
            .find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))
            .and_then(|number| number.trim().parse::<u64>().ok());
        kibibytes.ok_or_else(|| io::Error::other("it has exited"))
    };
    Ok(each(pids, resident)?.iter().sum::<u64>() * 1024)
}

fn each<T>(pids: &[i32], read: impl Fn(i32) -> io::Result<T>) -> Result<Vec<T>, Error> {
    let read = |&pid| read(pid).map_err(|source| Error::Process { pid, source });
    pids.iter().map(read).collect()
}

/// The process's CPU clock counts nanoseconds, where `/proc` counts in steps of 10 ms.
#[cfg(target_os = "linux")]
fn process_cpu_seconds(pid: i32) -> io::Result<f64> {
    let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid))?;
    Ok(std::time::Duration::from(clock.now()?).as_secs_f64())
}

#[cfg(not(target_os = "linux"))]
fn process_cpu_seconds(_: i32) -> io::Result<f64> {
    Err(io::Error::other("--pid needs Linux"))
}
