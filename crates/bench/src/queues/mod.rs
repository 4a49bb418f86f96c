//! A job queue: producers add jobs while workers take them. The run is void unless each job is taken
//! once and intact.

mod args;
mod bullmq;
mod client;
mod commands;
mod ledger;

use std::convert::Infallible;
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde::Serialize;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

pub use self::args::QueueArgs;
use self::client::Client;
use self::commands::{Kind, Queue};
use self::ledger::Ledger;
use crate::args::RunArgs;
use crate::error::Error;
use crate::report::{Column, Latency, abbreviate, percentiles};
use crate::target::Target;
use crate::task::{joined, on_this_thread, within};
use crate::usage::{Meter, Usage};

/// The backlog is added in pipelines of this many jobs.
const FILL_BATCH: usize = 5000;

#[derive(Serialize)]
pub struct Report {
    queue: Kind,
    jobs: u64,
    jobs_per_second: f64,
    jobs_per_cpu_second: Option<f64>,
    /// From a job's being sent to its being done.
    latency_us: Latency,
    #[serde(flatten)]
    usage: Usage,
}

pub const COLUMNS: &[Column<Report>] = &[
    ("Jobs/s", |report| Some(abbreviate(report.jobs_per_second))),
    ("Per CPU-second", |report| {
        report.jobs_per_cpu_second.map(abbreviate)
    }),
    ("p50 / p99 / p99.9 µs", |report| {
        Some(percentiles(report.latency_us))
    }),
];

/// What the clients of a run share.
struct Run {
    queue: Queue,
    ledger: Ledger,
    batch: usize,
    /// A permit for each job that may yet be added before one is done.
    room: Semaphore,
    full_room: u32,
    /// For workers that would not block, a permit for each job that they may take.
    added: Option<Semaphore>,
    patience: Duration,
}

type Workers = JoinSet<Result<Infallible, Error>>;

pub fn measure(kind: Kind, args: QueueArgs, target: Target, run: RunArgs) -> Result<Report, Error> {
    args.validate(kind, target.protocol)?;
    on_this_thread(async move {
        let open = |turn| within(run.patience, Client::open(&target, turn));
        let mut admin = open(0).await?;
        let room = args.producers * args.batch * args.ahead;
        let shared = Rc::new(Run {
            queue: within(run.patience, Queue::create(kind, &args, &mut admin)).await?,
            ledger: Ledger::new(args.job_bytes),
            batch: args.batch,
            room: Semaphore::new(room),
            full_room: room as u32,
            added: (args.backlog > 0 || kind == Kind::Polled).then(|| Semaphore::new(0)),
            patience: run.patience,
        });
        for filled in (0..args.backlog).step_by(FILL_BATCH) {
            let count = FILL_BATCH.min(args.backlog - filled);
            shared.add(&mut admin, count).await?;
        }
        let (mut producers, mut workers) = (Vec::new(), Workers::new());
        for turn in 0..args.producers {
            producers.push(open(turn).await?);
        }
        // One node on, so that even a lone job crosses between nodes.
        for turn in 1..=if kind.is_shared() { args.workers } else { 1 } {
            let mut client = open(turn).await?;
            within(run.patience, shared.queue.join(&mut client)).await?;
            workers.spawn_local(Rc::clone(&shared).work(client));
        }

        producers = shared.phase(producers, &mut workers, run.warmup).await?;
        shared.ledger.take_latencies();
        let meter = Meter::start(&run.pid)?;
        shared.phase(producers, &mut workers, run.duration).await?;
        let (usage, latencies) = (meter.stop()?, shared.ledger.take_latencies());
        workers.shutdown().await;
        within(run.patience, shared.queue.delete(&mut admin)).await?;
        Ok(Report {
            queue: kind,
            jobs: latencies.len(),
            jobs_per_second: usage.per_second(latencies.len()),
            jobs_per_cpu_second: usage.per_cpu_second(latencies.len()),
            latency_us: Latency::of(&latencies),
            usage,
        })
    })
}

impl Run {
    /// Has the producers add jobs for `duration`, and waits until as many have been done.
    async fn phase(
        self: &Rc<Self>,
        producers: Vec<Client>,
        workers: &mut Workers,
        duration: Duration,
    ) -> Result<Vec<Client>, Error> {
        let (end, mut producing) = (Instant::now() + duration, JoinSet::new());
        for client in producers {
            producing.spawn_local(Rc::clone(self).produce(client, end));
        }
        let all_done = async {
            let producers: Result<_, _> = producing.join_all().await.into_iter().collect();
            let producers = producers?;
            self.take_room(self.full_room).await?;
            self.room.add_permits(self.full_room as usize);
            Ok(producers)
        };
        tokio::select! {
            producers = all_done => producers,
            Some(ended) = workers.join_next() => joined(ended).map(|never| match never {}),
        }
    }

    async fn take_room(&self, jobs: u32) -> Result<(), Error> {
        let taken = async {
            let permits = self.room.acquire_many(jobs).await;
            permits.expect("it is never closed").forget();
            Ok(())
        };
        let taken = within(self.patience, taken).await;
        taken.map_err(|_| Error::wrong_reply(b"every job to be taken", b"silence"))
    }

    async fn add(&self, client: &mut Client, count: usize) -> Result<(), Error> {
        for _ in 0..count {
            let (number, payload) = self.ledger.add();
            self.queue.send_job(client, number, &payload);
        }
        within(self.patience, client.replies(count)).await.map(drop)
    }

    async fn produce(self: Rc<Self>, mut client: Client, end: Instant) -> Result<Client, Error> {
        while Instant::now() < end {
            self.take_room(self.batch as u32).await?;
            self.add(&mut client, self.batch).await?;
            (self.added.iter()).for_each(|added| added.add_permits(self.batch));
        }
        Ok(client)
    }

    async fn work(self: Rc<Self>, mut client: Client) -> Result<Infallible, Error> {
        let most = self.queue.taken_at_once(self.batch);
        loop {
            let mut count = most;
            if let Some(added) = &self.added {
                added.acquire().await.expect("it is never closed").forget();
                count = 1 + added.forget_permits(most - 1);
            }
            let payloads = self.queue.take(&mut client, count).await?;
            for payload in &payloads {
                self.ledger.finish(payload)?;
            }
            self.room.add_permits(payloads.len());
        }
    }
}
