//! What processes use: CPU time, memory and file descriptors.

use std::time::Instant;
use std::{fs, io};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::Serialize;

use crate::error::Error;

pub fn allow_many_connections() -> Result<(), Error> {
    // macOS reports an infinite hard limit, and refuses it as a soft one.
    const PLENTY: u64 = 1 << 20;
    getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard.min(PLENTY), hard))
        .map_err(|errno| Error::Setup(errno.into()))
}

pub struct Meter<'a> {
    pids: &'a [i32],
    start: Instant,
    servers: Vec<f64>,
    generator: f64,
}

#[derive(Debug, Serialize)]
pub struct Usage {
    pub seconds: f64,
    /// One for each process.
    pub server_cpu_seconds: Vec<f64>,
    pub generator_cpu_seconds: f64,
}

impl<'a> Meter<'a> {
    pub fn start(pids: &'a [i32]) -> Result<Self, Error> {
        Ok(Self {
            pids,
            servers: cpu_seconds(pids)?,
            generator: own_cpu_seconds(),
            start: Instant::now(),
        })
    }

    pub fn stop(self) -> Result<Usage, Error> {
        let seconds = self.start.elapsed().as_secs_f64();
        let servers = cpu_seconds(self.pids)?.into_iter().zip(self.servers);
        Ok(Usage {
            seconds,
            server_cpu_seconds: servers.map(|(now, then)| now - then).collect(),
            generator_cpu_seconds: own_cpu_seconds() - self.generator,
        })
    }
}

impl Usage {
    pub fn per_second(&self, count: u64) -> f64 {
        count as f64 / self.seconds
    }

    pub fn per_cpu_second(&self, count: u64) -> Option<f64> {
        self.all_servers().map(|cpu| count as f64 / cpu)
    }

    pub fn all_servers(&self) -> Option<f64> {
        self.server_cpu_seconds
            .iter()
            .copied()
            .reduce(|sum, one| sum + one)
    }
}

/// The CPU seconds that each process has used: all threads, user and kernel.
fn cpu_seconds(pids: &[i32]) -> Result<Vec<f64>, Error> {
    each(pids, process_cpu_seconds)
}

fn own_cpu_seconds() -> f64 {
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
