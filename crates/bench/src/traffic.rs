//! The clients of a run, and the pace at which they publish.

use std::cell::Cell;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use tokio::task::{JoinSet, yield_now};
use tokio::time::{interval, sleep, timeout};

use crate::Error;
use crate::args::RunArgs;
use crate::check::{Checker, Violation};
use crate::ledger::{Ledger, Schedule, Source};
use crate::measure::joined;
use crate::report::{Latency, abbreviate};
use crate::shape::Shape;
use crate::wire::{Client, Target};

/// Below Redis's listen backlog of 511, past which a connect waits a second for its retry.
const CONNECTS_AT_ONCE: usize = 256;
const GUEST_STAY: Duration = Duration::from_millis(100);
const WATCH_INTERVAL: Duration = Duration::from_millis(100);
const TIMER_STEP: Duration = Duration::from_millis(1);

type Clients = JoinSet<Result<Infallible, Error>>;

pub struct Traffic {
    ledger: Rc<Ledger>,
    target: Rc<Target>,
    run: RunArgs,
    progress: ProgressBar,
    publishers: Clients,
    subscribers: Clients,
}

/// What one phase of a run came to.
pub struct Flow {
    pub published: u64,
    pub latency: Option<Latency>,
    pub guests: u64,
}

impl Traffic {
    pub fn new(shape: Shape, target: Target, run: RunArgs, progress: ProgressBar) -> Self {
        // In a closed loop with a wide window, latency only tells the size of the window.
        let timed = run.rate.is_some() || shape.window == 1;
        Self {
            ledger: Ledger::new(shape, timed),
            target: Rc::new(target),
            run,
            progress,
            publishers: Clients::new(),
            subscribers: Clients::new(),
        }
    }

    pub async fn connect_publishers(&mut self) -> Result<(), Error> {
        let (ledger, target) = (&self.ledger, &self.target);
        let connects = (0..ledger.shape.publishers).map(|publisher| {
            let source = Source::new(ledger.clone(), publisher, target.acked);
            target.publisher(publisher, source)
        });
        self.publishers = start(connects, self.run.patience).await?;
        Ok(())
    }

    /// Drops any that are connected, and connects them all.
    pub async fn connect_subscribers(&mut self) -> Result<(), Error> {
        self.subscribers.shutdown().await;
        let (ledger, target) = (&self.ledger, &self.target);
        let subscriptions = ledger.shape.subscriptions().into_iter();
        let turns = ledger.shape.publishers..;
        let connects = subscriptions.zip(turns).map(|(mut channels, turn)| {
            let checker = Checker::new(ledger.clone(), &channels);
            // Or a server's entries would lie in memory in the order that they are published to.
            fastrand::shuffle(&mut channels);
            target.subscriber(turn, channels, checker)
        });
        self.subscribers = start(connects, self.run.patience).await?;
        Ok(())
    }

    /// Publishes for `duration`, and then waits until all of it has arrived.
    pub async fn flow(&mut self, duration: Duration) -> Result<Flow, Error> {
        let (ledger, run) = (&self.ledger, &self.run);
        let delivered_before = ledger.delivered();
        if let Some(latencies) = &ledger.latencies {
            latencies.borrow_mut().reset();
        }
        let guests = Cell::new(0);
        self.progress.set_length(duration.as_millis() as u64);
        tokio::select! {
            () = publish(ledger, run, duration) => {}
            violation = watch(ledger, run.patience, &self.progress) => return Err(violation.into()),
            error = churn(ledger, &self.target, run.churn, &guests) => return Err(error),
            error = first_failure(&mut self.publishers) => return Err(error),
            error = first_failure(&mut self.subscribers) => return Err(error),
        }
        let latencies = ledger.latencies.as_ref();
        Ok(Flow {
            published: ledger.delivered() - delivered_before,
            latency: latencies.map(|latencies| Latency::of(&latencies.borrow())),
            guests: guests.get(),
        })
    }
}

async fn start(
    connects: impl Iterator<Item = impl Future<Output = Result<Client, Error>>>,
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

async fn publish(ledger: &Ledger, run: &RunArgs, duration: Duration) {
    let flights = || ledger.flights.iter();
    flights().for_each(|flight| flight.begin_phase());
    if let Some(rate) = run.rate {
        pace(ledger, rate, run.relaxed, duration).await;
    } else {
        flights().for_each(|flight| flight.allow(u64::MAX));
        sleep(duration).await;
        flights().for_each(|flight| flight.stop());
    }
    while !ledger.is_settled() {
        sleep(TIMER_STEP).await;
    }
}

/// Allows the publishers one message each in turn, as the messages fall due.
async fn pace(ledger: &Ledger, rate: usize, relaxed: bool, duration: Duration) {
    let (start, interval) = (ledger.now(), 1e9 / rate as f64);
    let schedule = (!relaxed).then_some(Schedule { start, interval });
    ledger.schedule.set(schedule);
    let total = (duration.as_secs_f64() * rate as f64).ceil() as usize;
    let mut turns = ledger.flights.iter().cycle();
    let mut allowed = 0;
    while ledger.now() - start < duration.as_nanos() as u64 || allowed < total {
        let due = total.min(((ledger.now() - start) as f64 / interval) as usize + 1);
        for flight in turns.by_ref().take(due - allowed) {
            flight.allow(1);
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
async fn watch(ledger: &Ledger, patience: Duration, progress: &ProgressBar) -> Violation {
    let (start, delivered_at_start) = (Instant::now(), ledger.delivered());
    let (mut last_progress, mut delivered) = (start, delivered_at_start);
    while last_progress.elapsed() < patience {
        sleep(WATCH_INTERVAL).await;
        if ledger.delivered() > delivered || ledger.is_settled() {
            (last_progress, delivered) = (Instant::now(), ledger.delivered());
        }
        let deliveries = (delivered - delivered_at_start) * ledger.shape.fanout as u64;
        let rate = abbreviate(deliveries as f64 / start.elapsed().as_secs_f64());
        progress.set_position(start.elapsed().as_millis() as u64);
        progress.set_message(format!("{rate} deliveries/s"));
    }
    Violation::Stalled {
        undelivered: ledger.undelivered(),
        waited: patience,
    }
}

/// Has subscribers join and leave until one of them fails.
async fn churn(
    ledger: &Rc<Ledger>,
    target: &Rc<Target>,
    joins_per_second: Option<usize>,
    left: &Cell<u64>,
) -> Error {
    let Some(rate) = joins_per_second else {
        return std::future::pending().await;
    };
    let mut joins = interval(Duration::from_secs(1) / rate as u32);
    let mut guests = JoinSet::new();
    loop {
        tokio::select! {
            _ = joins.tick() => drop(guests.spawn_local(visit(ledger.clone(), target.clone()))),
            Some(visit) = guests.join_next() => match joined(visit) {
                Ok(()) => left.update(|count| count + 1),
                Err(error) => return Error::Guest(error.into()),
            },
        }
    }
}

async fn visit(ledger: Rc<Ledger>, target: Rc<Target>) -> Result<(), Error> {
    let channel = fastrand::u32(..ledger.shape.channels as u32);
    let checker = Checker::guest(ledger, channel);
    let turn = fastrand::usize(..);
    let guest = target.subscriber(turn, vec![channel], checker).await?;
    match timeout(GUEST_STAY, guest).await {
        Ok(Err(error)) => Err(error),
        Err(_stayed) => Ok(()),
    }
}
