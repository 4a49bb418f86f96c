//! The readers that wait for this node to catch up.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce, oneshot};
use tokio::time::Instant;

use crate::error::Error;

struct Reader {
    number: u64,
    since: Instant,
    answer: oneshot::Sender<Result<(), Error>>,
}

#[derive(Default)]
struct Readers {
    waiting: VecDeque<Reader>,
    last_number: u64,
}

#[derive(Default)]
pub struct ReadQueue {
    readers: Mutex<Readers>,
    arrived: Notify,
    /// This node is the only member and has applied its whole log once, so nobody can know more.
    pub alone: AtomicBool,
    /// The machine has what this node's disk held at the start.
    pub loaded: SetOnce<()>,
}

impl ReadQueue {
    pub fn push(&self) -> oneshot::Receiver<Result<(), Error>> {
        let (answer, outcome) = oneshot::channel();
        let mut readers = self.readers.lock();
        readers.last_number += 1;
        let (number, since) = (readers.last_number, Instant::now());
        readers.waiting.push_back(Reader {
            number,
            since,
            answer,
        });
        if readers.waiting.len() == 1 {
            self.arrived.notify_one();
        }
        outcome
    }

    /// Waits until there is a reader.
    pub async fn occupied(&self) {
        while self.readers.lock().waiting.is_empty() {
            self.arrived.notified().await;
        }
    }

    /// The number of the last reader to arrive.
    pub fn last_number(&self) -> u64 {
        self.readers.lock().last_number
    }

    pub fn release_through(&self, number: u64) {
        self.answer_while(|reader| reader.number <= number, &Ok(()));
    }

    /// Fails the readers that came before `cutoff`.
    pub fn expire(&self, cutoff: Instant, error: Error) {
        self.answer_while(|reader| reader.since <= cutoff, &Err(error));
    }

    fn answer_while(&self, is_due: impl Fn(&Reader) -> bool, outcome: &Result<(), Error>) {
        let due: Vec<_> = {
            let waiting = &mut self.readers.lock().waiting;
            waiting.drain(..waiting.partition_point(is_due)).collect()
        };
        for reader in due {
            let _ = reader.answer.send(outcome.clone());
        }
    }
}
