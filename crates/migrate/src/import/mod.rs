//! Copies the keys of a running Redis or Valkey, or of an RDB file, into belfry.
//!
//! A source ([`live`], [`rdb`]) hands keys to the [`feed`] element by element. That makes jobs of
//! them for a few [`writer`]s. A key appears in belfry whole or not at all, and one that is there
//! already is compared, so the import keeps no state of its own between runs.

mod commands;
mod digest;
mod feed;
mod key;
mod live;
mod pages;
mod rdb;
mod reader;
mod report;
mod stream_replies;
mod writer;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use belfry_resp::Value;
use parking_lot::Mutex;
pub use rdb::try_unverifiable_rdb;
pub use report::{LeftOut, Reason, Report};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::connection::Connection;
use crate::reply::Reply;
use crate::topology::open_belfry;
use crate::{Endpoint, Error};
use feed::Feed;
use writer::Writer;

/// Enough for one batch to be applied while others are on their way and being synced.
const WRITERS: usize = 4;

pub enum Source {
    /// All its databases, or only one.
    Server { endpoint: Endpoint, db: Option<u32> },
    /// librdb, which reads it, prints a log on standard output.
    RdbFile(PathBuf),
}

pub struct Import {
    pub source: Source,
    pub belfry: Endpoint,
    /// Read and compare, but write nothing.
    pub dry_run: bool,
    /// Overwrite the keys that belfry has.
    pub replace: bool,
}

/// The report so far. Cheap to clone.
#[derive(Clone, Default)]
pub struct Progress(Arc<Mutex<Report>>);

impl Progress {
    pub fn report(&self) -> Report {
        self.0.lock().clone()
    }
}

/// What all parts of an import know.
struct Context {
    dry_run: bool,
    replace: bool,
    max_payload: usize,
    /// belfry's time in Unix milliseconds, and when it was read.
    clock: (i64, Instant),
    report: Arc<Mutex<Report>>,
}

impl Context {
    fn now(&self) -> i64 {
        self.clock.0 + self.clock.1.elapsed().as_millis() as i64
    }

    fn has_passed(&self, time: Option<i64>) -> bool {
        time.is_some_and(|time| time <= self.now())
    }
}

impl Import {
    pub async fn run(self, progress: &Progress) -> Result<(), Error> {
        let (mut belfry, info) = open_belfry(&self.belfry).await?;
        let max_payload = |reply: Value| {
            usize::try_from(
                reply
                    .named(["proto-max-bulk-len"])?
                    .into_iter()
                    .next()?
                    .integer()?,
            )
            .ok()
        };
        let time = |reply: Value| {
            let [seconds, micros] = reply.tuple()?;
            Some((
                seconds.integer()? * 1000 + micros.integer()? / 1000,
                Instant::now(),
            ))
        };
        let context = Arc::new(Context {
            dry_run: self.dry_run,
            replace: self.replace,
            max_payload: belfry
                .query(&[b"CONFIG", b"GET", b"proto-max-bulk-len"], max_payload)
                .await?,
            clock: belfry.query(&[b"TIME"], time).await?,
            report: Arc::clone(&progress.0),
        });

        let (sender, jobs) = mpsc::channel(1);
        let jobs = Arc::new(tokio::sync::Mutex::new(jobs));
        let mut writers = JoinSet::new();
        for _ in 0..WRITERS {
            let connection = Connection::open_at(&self.belfry, &belfry.address).await?;
            let writer = Writer::new(connection, Arc::clone(&context));
            writers.spawn(writer.run(Arc::clone(&jobs)));
        }
        drop(jobs);

        let feed = Feed::new(sender, context);
        let reading = async {
            match self.source {
                Source::Server { endpoint, db } => live::read(&endpoint, db, &info, feed).await,
                Source::RdbFile(path) => rdb::read(path, feed).await,
            }
        };
        let writing = async {
            while let Some(outcome) = writers.join_next().await {
                outcome.expect("a writer does not panic")?;
            }
            Ok(())
        };
        tokio::try_join!(writing, reading).map(drop)
    }
}
