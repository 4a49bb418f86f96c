//! Keeps the client on a live node.
//!
//! The publish stream stays open even when idle, so its end is how the client learns that its node
//! has failed or is shutting down. Every other call uses the node that carries that stream.

use std::sync::Arc;
use std::time::Duration;

use belfry_proto::v1::UNWRITTEN_TRAILER;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tonic::{Response, Status};

use crate::backoff::Backoff;
use crate::dial::{Dialed, Dialer};
use crate::error::{ended_early, never_ran};
use crate::node::Node;
use crate::queue::{Queue, Unanswered};
use crate::streams::Producer;
use crate::{Ack, Error, Transport};

/// Well within the 100 s for which a stream remembers an append.
const DEDUPLICATED_FOR: Duration = Duration::from_secs(60);

/// The current node, or why there is none.
type Current = Result<Arc<Node>, Error>;

/// Whether a call may be made again when it is not known to have failed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Repeat {
    Harmless,
    /// A write that the node knows again, and makes only once.
    Deduplicated,
    Never,
}

pub(crate) struct Link {
    pub(crate) queue: Arc<Queue>,
    pub(crate) current: watch::Receiver<Current>,
    pub(crate) failover_timeout: Duration,
    /// Those that have no append under way.
    pub(crate) producers: Mutex<Vec<Producer>>,
}

impl Link {
    pub(crate) async fn open(
        dialer: Dialer,
        ack: Ack,
        failover_timeout: Duration,
    ) -> Result<Arc<Self>, Error> {
        let dialed = dialer.dial(0).await?;
        let queue = Arc::new(Queue::new(ack));
        let (announce, current) = watch::channel(Ok(dialed.node.clone()));
        let driver = Driver {
            dialer,
            queue: queue.clone(),
            announce,
            failover_timeout,
            backoff: Backoff::default(),
        };
        tokio::spawn(driver.run(dialed));
        Ok(Arc::new(Self {
            queue,
            current,
            failover_timeout,
            producers: Mutex::default(),
        }))
    }

    /// Makes a call that has one response.
    pub(crate) async fn call<T, Call>(
        &self,
        repeat: Repeat,
        call: impl Fn(Transport) -> Call,
    ) -> Result<T, Error>
    where
        Call: Future<Output = Result<Response<T>, Status>>,
    {
        let response = self.on_a_node(repeat, |node| call(node.transport())).await;
        response.map(Response::into_inner)
    }

    /// Makes a call on the current node, and on the next if that is safe and in time.
    pub(crate) async fn on_a_node<T, Call>(
        &self,
        repeat: Repeat,
        call: impl Fn(Arc<Node>) -> Call,
    ) -> Result<T, Error>
    where
        Call: Future<Output = Result<T, Status>>,
    {
        let start = Instant::now();
        let time_left = || self.failover_timeout.saturating_sub(start.elapsed());
        let mut current = self.current.clone();
        let mut backoff = Backoff::default();
        // Why a try of a deduplicated write may have had its effect.
        let mut doubt = None;
        loop {
            // However the wait ends, the value says what there is to say.
            drop(timeout(time_left(), current.wait_for(Result::is_ok)).await);
            let node = current.borrow_and_update().clone();
            let node = node.map_err(|error| doubt.clone().unwrap_or(error))?;
            if let Some(doubt) = doubt.take_if(|_| start.elapsed() > DEDUPLICATED_FOR) {
                return Err(doubt);
            }
            let status = tokio::select! {
                biased;
                outcome = call(node) => match outcome {
                    Ok(answer) => return Ok(answer),
                    Err(status) => status,
                },
                Ok(()) = current.changed(), if repeat == Repeat::Harmless => continue,
            };
            let never_ran = never_ran(&status);
            let wrote_nothing = never_ran || status.metadata().contains_key(UNWRITTEN_TRAILER);
            let error = match (Error::from(status), repeat) {
                (Error::OutcomeUnknown(reason), Repeat::Harmless) => Error::Unavailable(reason),
                (Error::Unavailable(reason), Repeat::Never | Repeat::Deduplicated)
                    if !wrote_nothing =>
                {
                    Error::OutcomeUnknown(reason)
                }
                (error, _) => error,
            };
            if matches!(error, Error::OutcomeUnknown(_)) {
                doubt = Some(error.clone());
            }
            let again = never_ran || (repeat != Repeat::Never && error.is_transient());
            if !again || time_left().is_zero() {
                return Err(doubt.unwrap_or(error));
            }
            backoff.wait().await;
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.queue.close();
    }
}

struct Driver {
    dialer: Dialer,
    queue: Arc<Queue>,
    announce: watch::Sender<Current>,
    failover_timeout: Duration,
    backoff: Backoff,
}

impl Driver {
    async fn run(mut self, mut dialed: Dialed) {
        loop {
            let (index, address) = (dialed.index, dialed.node.address.clone());
            let deduplicates = dialed.deduplicates;
            let status = self.carry_publishes(dialed).await;
            let never_ran = never_ran(&status);
            let error = Error::from(status);
            let lost = format!("lost {address}: {}", error.clone().reason());
            let (unanswered, next) = if never_ran {
                (Unanswered::Unpublished, index + 1)
            } else if error.is_transient() {
                let unknown = Error::OutcomeUnknown(lost.clone());
                let unanswered = if deduplicates {
                    Unanswered::Repeatable(unknown)
                } else {
                    Unanswered::Unknown(unknown)
                };
                (unanswered, index + 1)
            } else {
                (Unanswered::OldestRefused(error), index)
            };
            self.set(Err(Error::Unavailable(lost)));
            self.queue.end_stream(unanswered);
            match self.redial(next).await {
                Some(next) => dialed = next,
                None => return,
            }
            self.set(Ok(dialed.node.clone()));
        }
    }

    async fn carry_publishes(&self, mut dialed: Dialed) -> Status {
        // If the stream has ended already, its responses say why.
        drop(
            dialed
                .requests
                .send(self.queue.requests(dialed.deduplicates)),
        );
        loop {
            let response = match dialed.responses.message().await {
                Ok(Some(response)) => response,
                Ok(None) => return ended_early(),
                Err(status) => return status,
            };
            if !self.queue.answer(response) {
                return Status::internal("the node sent an answer that fits no publish");
            }
        }
    }

    /// Dials until a node answers, or nobody is left to need one.
    async fn redial(&mut self, first: usize) -> Option<Dialed> {
        let since = Instant::now();
        while !self.queue.is_finished() {
            self.backoff.wait().await;
            match self.dialer.dial(first).await {
                Ok(dialed) => return Some(dialed),
                Err(error) => {
                    if since.elapsed() >= self.failover_timeout {
                        self.queue.fail_all(&error);
                    }
                    self.set(Err(error));
                }
            }
        }
        None
    }

    fn set(&self, current: Current) {
        self.announce.send_modify(|value| *value = current);
    }
}

impl Drop for Driver {
    /// A client can outlive the runtime that it was made on; its publishes must not wait for ever.
    fn drop(&mut self) {
        let stopped = "the runtime that the client was made on has stopped".to_owned();
        self.set(Err(Error::Unavailable(stopped.clone())));
        let unknown = Error::OutcomeUnknown(stopped.clone());
        self.queue.end_stream(Unanswered::Unknown(unknown));
        self.queue.abandon(Error::Unavailable(stopped));
    }
}
