//! Calls, errors and time for each RESP command. They are added up once for a batch.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use smallvec::SmallVec;

pub(crate) const MOST_COMMANDS: usize = 512;

/// A command's row in its table, below [`MOST_COMMANDS`], and its name.
pub(crate) type CommandId = (usize, &'static str);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Succeeded,
    /// It ran, and its reply was an error.
    Failed,
    /// It was not allowed to run.
    Rejected,
}

#[derive(Default)]
struct Counters {
    name: OnceLock<&'static str>,
    /// By [`Ending`].
    endings: [AtomicU64; 3],
    nanos: AtomicU64,
}

pub(crate) struct CommandTotals {
    pub name: &'static str,
    /// Those that ran.
    pub calls: u64,
    pub failed: u64,
    pub rejected: u64,
    pub time: Duration,
}

/// The counts of one batch.
#[derive(Default)]
pub(crate) struct Tally {
    /// Each command's endings, and how many of its calls waited for the store.
    rows: SmallVec<[(CommandId, [u32; 3], u32); 4]>,
}

impl Tally {
    #[inline]
    pub(crate) fn count(&mut self, command: CommandId, ending: Ending, uses_store: bool) {
        let at = self
            .rows
            .iter()
            .position(|(known, ..)| known.0 == command.0);
        let at = at.unwrap_or_else(|| {
            self.rows.push((command, [0; 3], 0));
            self.rows.len() - 1
        });
        let (_, endings, stored) = &mut self.rows[at];
        endings[ending as usize] += 1;
        *stored += u32::from(uses_store);
    }
}

pub(crate) struct CommandStats(Box<[Counters]>);

impl Default for CommandStats {
    fn default() -> Self {
        Self((0..MOST_COMMANDS).map(|_| Counters::default()).collect())
    }
}

impl CommandStats {
    #[inline]
    pub(crate) fn add_calls(&self, command: CommandId, calls: usize) {
        self.of(command).endings[Ending::Succeeded as usize].fetch_add(calls as u64, Relaxed);
    }

    #[inline]
    pub(crate) fn add_time(&self, command: CommandId, time: Duration) {
        self.of(command)
            .nanos
            .fetch_add(time.as_nanos() as u64, Relaxed);
    }

    /// The calls that waited for the store share `store_time` evenly.
    pub(crate) fn add_tally(&self, tally: &Tally, store_time: Duration) {
        let all_stored: u32 = tally.rows.iter().map(|(.., stored)| stored).sum();
        for &(command, endings, stored) in &tally.rows {
            let counts = self.of(command).endings.iter().zip(endings);
            for (counter, count) in counts.filter(|(_, count)| *count > 0) {
                counter.fetch_add(count.into(), Relaxed);
            }
            if stored > 0 {
                self.add_time(command, store_time * stored / all_stored);
            }
        }
    }

    /// Those of the commands that have been sent.
    pub(crate) fn totals(&self) -> impl Iterator<Item = CommandTotals> {
        self.0.iter().filter_map(|counters| {
            let [succeeded, failed, rejected] =
                counters.endings.each_ref().map(|count| count.load(Relaxed));
            Some(CommandTotals {
                name: counters.name.get()?,
                calls: succeeded + failed,
                failed,
                rejected,
                time: Duration::from_nanos(counters.nanos.load(Relaxed)),
            })
        })
    }

    #[inline]
    fn of(&self, (row, name): CommandId) -> &Counters {
        let counters = &self.0[row];
        counters.name.get_or_init(|| name);
        counters
    }
}
