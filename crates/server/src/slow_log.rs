//! The latest commands that took long, for `SLOWLOG`.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use belfry_resp::split_command;
use parking_lot::Mutex;

/// Redis's defaults.
pub(crate) const SLOW: Duration = Duration::from_millis(10);
pub(crate) const ENTRIES: usize = 128;
const WORDS: usize = 32;
const WORD_BYTES: usize = 128;

#[derive(Clone)]
pub(crate) struct SlowCommand {
    pub id: u64,
    pub unix_time: Duration,
    pub duration: Duration,
    pub words: Vec<Vec<u8>>,
    pub address: SocketAddr,
    pub client_name: Box<str>,
}

#[derive(Default)]
pub(crate) struct SlowLog {
    /// The next id, and the entries, newest first.
    state: Mutex<(u64, VecDeque<SlowCommand>)>,
}

impl SlowLog {
    /// `commands` are RESP arrays that ran together. The entry shows the first.
    pub(crate) fn add(
        &self,
        commands: &[u8],
        duration: Duration,
        address: SocketAddr,
        client_name: Box<str>,
    ) {
        let mut arguments = Vec::new();
        let mut rest = split_command(commands, &mut arguments).unwrap_or_default();
        let shown = if arguments.len() > WORDS {
            WORDS - 1
        } else {
            WORDS
        };
        let more = |count: usize, what| {
            (count > 0).then(|| format!("... ({count} more {what})").into_bytes())
        };
        let shorten = |word: &&[u8]| {
            let (start, end) = word.split_at(word.len().min(WORD_BYTES));
            [start, &more(end.len(), "bytes").unwrap_or_default()].concat()
        };
        let mut words: Vec<_> = arguments.iter().take(shown).map(shorten).collect();
        words.extend(more(arguments.len() - words.len(), "arguments"));
        let others =
            std::iter::from_fn(|| split_command(rest, &mut arguments).map(|after| rest = after));
        words.extend(more(others.count(), "commands"));

        let (next_id, entries) = &mut *self.state.lock();
        entries.truncate(ENTRIES - 1);
        entries.push_front(SlowCommand {
            id: *next_id,
            unix_time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            duration,
            words,
            address,
            client_name,
        });
        *next_id += 1;
    }

    pub(crate) fn newest(&self, count: usize) -> Vec<SlowCommand> {
        self.state.lock().1.iter().take(count).cloned().collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.state.lock().1.len()
    }

    pub(crate) fn clear(&self) {
        self.state.lock().1.clear();
    }
}
