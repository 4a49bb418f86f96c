//! Joins the channels of a Redis with those of belfry, both ways.
//!
//! The mirror publishes on the connections that it subscribes on. belfry leaves its own messages
//! out (`CLIENT NO-ECHO`); Redis sends them back, and [`echo`] recognises them by their place.

mod channels;
mod echo;
mod exclusion;
mod router;
mod session;
mod watcher;

use std::pin::pin;
use std::time::{Duration, SystemTime};

pub use channels::Channels;
use session::Session;

use crate::{Endpoint, Error};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Mirror {
    pub redis: Endpoint,
    pub belfry: Endpoint,
    pub channels: Channels,
}

#[derive(Debug)]
pub enum Event<'a> {
    /// Every message that is published from now on crosses.
    Joined { redis: &'a str, belfry: &'a str },
    /// Why the mirror is not joined. It keeps trying, and repeats no reason.
    Interrupted(&'a Error),
    /// Messages that were published in this time may not have crossed.
    Gap { from: SystemTime, until: SystemTime },
    /// A server has refused this many messages or shard channels, the last with `error`.
    Refused { count: u64, error: &'a Error },
    /// The servers do not say which shard channels are in use, so only the named ones cross.
    NoShardDiscovery(&'a Error),
}

#[derive(Debug, Default, Clone, Copy)]
pub struct Totals {
    pub to_belfry: u64,
    pub to_redis: u64,
    pub refused: u64,
    pub gaps: u64,
}

/// What outlasts a session.
struct State<R> {
    mirror: Mirror,
    /// Tells this mirror's stale connections from those of another.
    id: u64,
    /// Servers that may take over from the one that was given.
    other_redis: Vec<String>,
    shard_channels: watcher::ShardChannels,
    /// Up to when all messages are known to have crossed, through this mirror or another.
    crossed_until: Option<SystemTime>,
    last_interruption: Option<String>,
    totals: Totals,
    report: R,
}

impl<R: FnMut(Event)> State<R> {
    fn joined(&mut self, redis: &str, belfry: &str) {
        self.end_gap();
        self.last_interruption = None;
        (self.report)(Event::Joined { redis, belfry });
    }

    fn end_gap(&mut self) {
        let until = SystemTime::now();
        if let Some(from) = self.crossed_until.replace(until) {
            self.totals.gaps += 1;
            (self.report)(Event::Gap { from, until });
        }
    }

    fn interrupted(&mut self, error: &Error) {
        let reason = Some(error.to_string());
        if self.last_interruption != reason {
            self.last_interruption = reason;
            (self.report)(Event::Interrupted(error));
        }
    }
}

impl Mirror {
    /// Runs until `stop`, and then until all that was published before has crossed.
    ///
    /// Fails only if the first attempt to join does. While another mirror runs, this one stands by.
    pub async fn run(
        self,
        stop: impl Future<Output = ()>,
        report: impl FnMut(Event),
    ) -> Result<Totals, Error> {
        let mut state = State {
            shard_channels: watcher::ShardChannels::default(),
            mirror: self,
            id: fastrand::u64(..),
            other_redis: Vec::new(),
            crossed_until: None,
            last_interruption: None,
            totals: Totals::default(),
            report,
        };
        let mut stop = pin!(stop);
        let (mut pause, mut has_joined) = (Duration::ZERO, false);
        loop {
            let opening = async {
                // Uneven, so that two mirrors do not keep making way for each other.
                tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
                Session::open(&mut state).await
            };
            let opened = tokio::select! {
                opened = opening => opened,
                () = &mut stop => break,
            };
            let error = match opened {
                Ok(mut session) => {
                    let outcome = session.run(&mut state, stop.as_mut()).await;
                    if session.has_joined() {
                        (pause, has_joined) = (Duration::ZERO, true);
                    }
                    match outcome {
                        Ok(()) => return Ok(state.totals),
                        Err(error) if session.is_stopping() => {
                            state.interrupted(&error);
                            break;
                        }
                        Err(error) => error,
                    }
                }
                Err(error) => error,
            };
            match error {
                Error::OtherMirror(_) if !has_joined => {
                    state.crossed_until = Some(SystemTime::now())
                }
                _ if state.crossed_until.is_none() => return Err(error),
                _ => {}
            }
            state.interrupted(&error);
            pause = (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            // The same node again unless it is at fault: another may not have had all that was sent.
            if let Error::Lost { address, .. }
            | Error::Refused { address, .. }
            | Error::Overflow(address) = &error
            {
                state
                    .mirror
                    .belfry
                    .addresses
                    .sort_by_key(|node| node == address);
            }
        }
        if has_joined {
            state.end_gap();
        }
        Ok(state.totals)
    }
}
