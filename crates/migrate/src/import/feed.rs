//! Makes jobs of a source's keys: batches of small ones, and a large one in pieces.

use std::mem;
use std::sync::Arc;

use belfry_keyspace::DATABASES;
use tokio::sync::mpsc;

use super::key::{Element, Key, Sink};
use super::{Context, Reason};

/// The weight of a batch, and that from which a key goes in pieces.
const JOB_BYTES: usize = 256 << 10;

pub(super) type Whole = (Key, Vec<Element>);

pub(super) enum Job {
    /// All of one database.
    Batch(Vec<Whole>),
    /// If the pieces end before the last, the key has been dropped.
    Large(Key, mpsc::Receiver<Piece>),
}

pub(super) struct Piece {
    pub elements: Vec<Element>,
    pub is_last: bool,
}

struct OpenKey {
    key: Key,
    elements: Vec<Element>,
    weight: usize,
    pieces: Option<mpsc::Sender<Piece>>,
}

/// It ignores a failure to send: that means that a writer has failed, which ends the import.
pub(super) struct Feed {
    pub context: Arc<Context>,
    jobs: mpsc::Sender<Job>,
    batch: Vec<Whole>,
    batch_weight: usize,
    open: Option<OpenKey>,
}

impl Feed {
    pub(super) fn new(jobs: mpsc::Sender<Job>, context: Arc<Context>) -> Self {
        Self {
            context,
            jobs,
            batch: Vec::new(),
            batch_weight: 0,
            open: None,
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.jobs.is_closed()
    }

    pub(super) async fn flush(&mut self) {
        self.batch_weight = 0;
        if !self.batch.is_empty() {
            drop(self.jobs.send(Job::Batch(mem::take(&mut self.batch))).await);
        }
    }

    fn skip_key(&mut self, key: &Key, reason: Reason) {
        self.skip(key.db, &key.name, key.kind.name(), reason);
    }
}

impl OpenKey {
    async fn send_piece(&mut self, jobs: &mpsc::Sender<Job>, is_last: bool) {
        let pieces = match &self.pieces {
            Some(pieces) => pieces,
            None => {
                let (sender, receiver) = mpsc::channel(1);
                drop(jobs.send(Job::Large(self.key.clone(), receiver)).await);
                self.pieces.insert(sender)
            }
        };
        let elements = mem::take(&mut self.elements);
        self.weight = 0;
        drop(pieces.send(Piece { elements, is_last }).await);
    }
}

impl Sink for Feed {
    fn begin(&mut self, key: Key) {
        self.open = None;
        if self.context.has_passed(key.expires_at) {
            self.context.report.lock().expired += 1;
        } else if key.db as usize >= DATABASES {
            self.skip_key(&key, Reason::NoSuchDatabase);
        } else {
            self.open = Some(OpenKey {
                weight: 0,
                key,
                elements: Vec::new(),
                pieces: None,
            });
        }
    }

    async fn push(&mut self, element: Element) {
        if let Some(open) = self
            .open
            .take_if(|_| element.payload() > self.context.max_payload)
        {
            self.skip_key(&open.key, Reason::TooLarge);
        }
        let Some(open) = &mut self.open else { return };
        if matches!(element, Element::Field { expires_at, .. } if self.context.has_passed(expires_at))
        {
            return;
        }
        let weight = element.weight();
        if open.weight + weight > JOB_BYTES && !open.elements.is_empty() {
            open.send_piece(&self.jobs, false).await;
        }
        open.weight += weight;
        open.elements.push(element);
    }

    async fn end(&mut self) {
        let Some(mut open) = self.open.take() else {
            return;
        };
        if open.elements.is_empty() {
            // A hash whose fields have all expired.
            self.context.report.lock().expired += 1;
        } else if open.pieces.is_some() || open.weight > JOB_BYTES {
            open.send_piece(&self.jobs, true).await;
        } else {
            let weight = open.weight + open.key.name.len();
            let changes_db = self
                .batch
                .last()
                .is_some_and(|(last, _)| last.db != open.key.db);
            if changes_db || self.batch_weight + weight > JOB_BYTES {
                self.flush().await;
            }
            self.batch_weight += weight;
            self.batch.push((open.key, open.elements));
        }
    }

    fn skip(&mut self, db: u32, name: &[u8], type_name: &str, reason: Reason) {
        self.open = None;
        self.context
            .report
            .lock()
            .leave_out(db, name, type_name, reason);
    }
}
