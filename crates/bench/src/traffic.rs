//! The clients of a run, and the pace at which they publish.

use std::cell::Cell;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use tokio::task::{JoinSet, yield_now};
use tokio::time::{interval, sleep, timeout};

use crate::args::RunArgs;
use crate::check::{Checker, Violation};
use crate::error::Error;
use crate::report::{Latency, abbreviate};
use crate::shape::Shape;
use crate::target::Target;
use crate::task::{ClientTask, joined};
use crate::tracker::{MessageSource, Schedule, Tracker};
use crate::wire;

/// Below Redis's listen backlog of 511, past which a connect waits a second for its retry.
const CONNECTS_AT_ONCE: usize = 256;
const CHURN_LIFETIME: Duration = Duration::from_millis(100);
const WATCH_INTERVAL: Duration = Duration::from_millis(100);
const TIMER_STEP: Duration = Duration::from_millis(1);

type Clients = JoinSet<Result<Infallible, Error>>;

pub struct Traffic {
    tracker: Rc<Tracker>,
    target: Rc<Target>,
    run: RunArgs,
    progress: ProgressBar,
    publishers: Clients,
    subscribers: Clients,
}

/// What one phase of a run came to.
pub struct Phase {
    pub published: u64,
    pub latency: Option<Latency>,
    pub churned: u64,
}

impl Traffic {
    pub fn new(shape: Shape, target: Target, run: RunArgs, progress: ProgressBar) -> Self {
        // In a closed loop with a wide window, latency only tells the size of the window.
        let timed = run.rate.is_some() || shape.window == 1;
        Self {
            tracker: Tracker::new(shape, &target.slot_owners, timed),
            target: Rc::new(target),
            run,
            progress,
            publishers: Clients::new(),
            subscribers: Clients::new(),
        }
    }

    pub async fn connect_publishers(&mut self) -> Result<(), Error> {
        let (tracker, target) = (&self.tracker, &self.target);
        let connects = (0..tracker.shape.publishers).map(|publisher| {
            let source = MessageSource::new(tracker.clone(), publisher, target.acked);
            wire::publisher(target, publisher, source)
        });
        self.publishers = start(connects, self.run.patience).await?;
        Ok(())
    }

    /// Drops any that are connected, and connects them all.
    pub async fn connect_subscribers(&mut self) -> Result<(), Error> {
        self.subscribers.shutdown().await;
        let (tracker, target) = (&self.tracker, &self.target);
        let subscriptions = tracker.shape.subscriptions().into_iter();
        let turns = tracker.shape.publishers + tracker.shape.skip_nodes..;
        let connects = subscriptions.zip(turns).map(|(mut channels, turn)| {
            let checker = Checker::new(tracker.clone(), &channels);
            // Or a server's entries would lie in memory in the order that they are published to.
            fastrand::shuffle(&mut channels);
            wire::subscriber(target, turn, channels, checker)
        });
        self.subscribers = start(connects, self.run.patience).await?;
        Ok(())
    }

    /// Publishes for `duration`, and then waits until all of it has arrived.
    pub async fn run_phase(&mut self, duration: Duration) -> Result<Phase, Error> {
        let (tracker, run) = (&self.tracker, &self.run);
        let delivered_before = tracker.delivered();
        if let Some(latencies) = &tracker.latencies {
            latencies.borrow_mut().reset();
        }
        let churned = Cell::new(0);
        self.progress.set_length(duration.as_millis() as u64);
        tokio::select! {
            () = publish(tracker, run, duration) => {}
            violation = watch(tracker, run.patience, &self.progress) => return Err(violation.into()),
            error = churn(tracker, &self.target, run.churn, &churned) => return Err(error),
            error = first_failure(&mut self.publishers) => return Err(error),
            error = first_failure(&mut self.subscribers) => return Err(error),
        }
        let latencies = tracker.latencies.as_ref();
        Ok(Phase {
            published: tracker.delivered() - delivered_before,
            latency: latencies.map(|latencies| Latency::of(&latencies.borrow())),
            churned: churned.get(),
        })
    }
}

async fn start(
    connects: impl Iterator<Item = impl Future<Output = Result<ClientTask, Error>>>,
    patience: Duration,
) -> Result<Clients, Error> {
    let mut connects = stream::iter(connects).buffer_unordered(CONNECTS_AT_ONCE);
    let mut clients = Clients::new();
    let silent = |_| Error::Silent(patience);
    while let Some(client) = timeout(patience, connects.try_next())
        .await
        .map_err(silent)??
    {
        clients.spawn_local(client);
    }
    Ok(clients)
}

async fn first_failure(clients: &mut Clients) -> Error {
    let Err(error) = joined(clients.join_next().await.expect("a run has clients"));
    error
}

async fn publish(tracker: &Tracker, run: &RunArgs, duration: Duration) {
    let windows = || tracker.windows.iter();
    windows().for_each(|window| window.begin_phase());
    if let Some(rate) = run.rate {
        pace(tracker, rate, run.relaxed, duration).await;
    } else {
        windows().for_each(|window| window.allow(u64::MAX));
        sleep(duration).await;
        windows().for_each(|window| window.stop());
    }
    while !tracker.is_settled() {
        sleep(TIMER_STEP).await;
    }
}

/// Allows the publishers one message each in turn, as the messages fall due.
async fn pace(tracker: &Tracker, rate: usize, relaxed: bool, duration: Duration) {
    let (start, interval) = (tracker.now(), 1e9 / rate as f64);
    let schedule = (!relaxed).then_some(Schedule { start, interval });
    tracker.schedule.set(schedule);
    let total = (duration.as_secs_f64() * rate as f64).ceil() as usize;
    let mut turns = tracker.windows.iter().cycle();
    let mut allowed = 0;
    while tracker.now() - start < duration.as_nanos() as u64 || allowed < total {
        let due = total.min(((tracker.now() - start) as f64 / interval) as usize + 1);
        for window in turns.by_ref().take(due - allowed) {
            window.allow(1);
        }
        allowed = due;
        // A timer's step is many times the latency that is being measured.
        match relaxed {
            true => sleep(TIMER_STEP).await,
            false => yield_now().await,
        }
    }
}

/// Shows progress until there is none.
async fn watch(tracker: &Tracker, patience: Duration, progress: &ProgressBar) -> Violation {
    let (start, delivered_at_start) = (Instant::now(), tracker.delivered());
    let (mut last_progress, mut delivered) = (start, delivered_at_start);
    while last_progress.elapsed() < patience {
        sleep(WATCH_INTERVAL).await;
        if tracker.delivered() > delivered || tracker.is_settled() {
            (last_progress, delivered) = (Instant::now(), tracker.delivered());
        }
        let deliveries = (delivered - delivered_at_start) * tracker.shape.fanout as u64;
        let rate = abbreviate(deliveries as f64 / start.elapsed().as_secs_f64());
        progress.set_position(start.elapsed().as_millis() as u64);
        progress.set_message(format!("{rate} deliveries/s"));
    }
    Violation::Stalled {
        undelivered: tracker.undelivered(),
        waited: patience,
    }
}

/// Has subscribers join and leave until one of them fails.
async fn churn(
    tracker: &Rc<Tracker>,
    target: &Rc<Target>,
    joins_per_second: Option<usize>,
    left: &Cell<u64>,
) -> Error {
    let Some(rate) = joins_per_second else {
        return std::future::pending().await;
    };
    let mut joins = interval(Duration::from_secs(1) / rate as u32);
    let mut transient = JoinSet::new();
    loop {
        tokio::select! {
            _ = joins.tick() => drop(transient.spawn_local(join_and_leave(tracker.clone(), target.clone()))),
            Some(outcome) = transient.join_next() => match joined(outcome) {
                Ok(()) => left.update(|count| count + 1),
                Err(error) => return Error::Churn(error.into()),
            },
        }
    }
}

async fn join_and_leave(tracker: Rc<Tracker>, target: Rc<Target>) -> Result<(), Error> {
    let channel = fastrand::u32(..tracker.shape.channels as u32);
    let checker = Checker::transient(tracker, channel);
    let turn = fastrand::usize(..);
    let subscriber = wire::subscriber(&target, turn, vec![channel], checker).await?;
    match timeout(CHURN_LIFETIME, subscriber).await {
        Ok(Err(error)) => Err(error),
        Err(_stayed) => Ok(()),
    }
}
