//! One set of connections to both sides, from their opening until any of them fails.

use std::future::poll_fn;
use std::io::ErrorKind;
use std::mem;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval};

use super::router::Router;
use super::watcher::{Change, Watcher};
use super::{Event, State, exclusion};
use crate::Error;
use crate::connection::Connection;
use crate::topology::{Info, Topology, open_belfry};

const TICK: Duration = Duration::from_millis(250);
/// Counted in ticks, so that a pause of the mirror itself is not held against a server.
const SILENT_TICKS: u32 = 40;

pub(super) struct Session {
    relay: Relay,
    watcher: Watcher,
}

/// The connections that carry messages, in the order of the router's links.
struct Relay {
    connections: Vec<Connection>,
    silent_ticks: Vec<u32>,
    router: Router,
    /// When the unanswered pings were sent, and when the round before them was.
    pinged_at: Option<SystemTime>,
    earlier_round: Option<SystemTime>,
    /// Once asked to stop, the rounds of pings that are still to be sent.
    rounds_to_stop: Option<u8>,
}

impl Session {
    pub(super) async fn open(state: &mut State<impl FnMut(Event)>) -> Result<Self, Error> {
        let (belfry, _) = open_belfry(&state.mirror.belfry).await?;
        state
            .mirror
            .belfry
            .addresses
            .sort_by_key(|node| *node != belfry.address);
        let topology = find_redis(state).await?;
        let endpoints = [(&state.mirror.belfry, &belfry.address)].into_iter();
        let shards = topology
            .shards
            .iter()
            .map(|shard| (&state.mirror.redis, shard));
        let (mut connections, mut for_watching) = (Vec::new(), Vec::new());
        for (endpoint, address) in endpoints.chain(shards) {
            let mut connection = Connection::open_at(endpoint, address).await?;
            connection
                .call(&[b"HELLO", b"3", b"SETNAME", b"belfry-mirror"])
                .await?;
            exclusion::claim(&mut connection, state.id).await?;
            connections.push(connection);
            for_watching.push(Connection::open_at(endpoint, address).await?);
        }
        connections[0].call(&[b"CLIENT", b"NO-ECHO", b"ON"]).await?;

        let channels = &state.mirror.channels;
        let mut watcher = Watcher {
            connections: for_watching,
            channels: channels.clone(),
            is_cluster: topology.is_cluster,
            finds_shard_channels: true,
        };
        match watcher.look(&mut state.shard_channels, |_| ()).await {
            Err(error @ Error::Refused { .. }) => {
                watcher.finds_shard_channels = false;
                (state.report)(Event::NoShardDiscovery(&error));
            }
            outcome => outcome?,
        }
        let mut router = Router::new(&belfry.address, topology, channels.clone());
        for name in channels
            .named_shard_channels
            .iter()
            .chain(state.shard_channels.keys())
        {
            router.add_shard_channel(name);
        }
        let relay = Relay {
            silent_ticks: vec![0; connections.len()],
            connections,
            router,
            pinged_at: None,
            earlier_round: None,
            rounds_to_stop: None,
        };
        Ok(Self { relay, watcher })
    }

    pub(super) fn has_joined(&self) -> bool {
        self.relay.earlier_round.is_some()
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.relay.rounds_to_stop.is_some()
    }

    pub(super) async fn run(
        &mut self,
        state: &mut State<impl FnMut(Event)>,
        stop: Pin<&mut impl Future<Output = ()>>,
    ) -> Result<(), Error> {
        let mut shard_channels = mem::take(&mut state.shard_channels);
        // Never more than a look adds to `shard_channels`.
        let (sender, changes) = mpsc::unbounded_channel();
        let outcome = tokio::select! {
            outcome = self.relay.run(state, changes, stop) => outcome,
            Err(error) = self.watcher.run(&mut shard_channels, sender) => Err(error),
        };
        state.shard_channels = shard_channels;
        self.relay.report_refusals(state);
        let links = &self.relay.router.links;
        state.totals.to_belfry += links[0].published;
        state.totals.to_redis += links[1..].iter().map(|link| link.published).sum::<u64>();
        outcome
    }
}

impl Relay {
    async fn run(
        &mut self,
        state: &mut State<impl FnMut(Event)>,
        mut changes: mpsc::UnboundedReceiver<Change>,
        mut stop: Pin<&mut impl Future<Output = ()>>,
    ) -> Result<(), Error> {
        let mut ticks = pin!(interval(TICK));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                outcome = poll_fn(|context| self.poll_exchange(context)) => outcome?,
                Some(change) = changes.recv() => match change {
                    Change::Add(name) => self.router.add_shard_channel(&name),
                    Change::Remove(name) => self.router.remove_shard_channel(&name),
                },
                _ = ticks.tick() => {
                    self.check_silence()?;
                    self.report_refusals(state);
                    if self.pinged_at.is_none() {
                        self.ping();
                    }
                }
                () = &mut stop, if self.rounds_to_stop.is_none() => self.rounds_to_stop = Some(2),
            }
            if self.router.awaits_pongs() {
                continue;
            }
            // What a round has brought in is out on the other side once the next is answered.
            if let Some(pinged_at) = self.pinged_at.take() {
                match self.earlier_round.replace(pinged_at) {
                    Some(earlier) => state.crossed_until = state.crossed_until.max(Some(earlier)),
                    None => {
                        state.joined(&self.connections[1].address, &self.connections[0].address)
                    }
                }
            }
            match self.rounds_to_stop {
                Some(0) => return Ok(()),
                Some(_) => self.ping(),
                None => {}
            }
        }
    }

    fn ping(&mut self) {
        self.pinged_at = Some(SystemTime::now());
        self.rounds_to_stop = self.rounds_to_stop.map(|rounds| rounds.saturating_sub(1));
        self.router.ping();
    }

    /// Sends what waits, and reads each connection once. Ready if anything came.
    ///
    /// It reads however much waits to be sent: the servers do not hold a publisher back for long,
    /// and their replies are among what is read.
    fn poll_exchange(&mut self, context: &mut Context) -> Poll<Result<(), Error>> {
        for (connection, link) in self.connections.iter_mut().zip(&mut self.router.links) {
            let _still_sending = connection.poll_send(context, &link.output, &mut link.sent)?;
            link.trim()?;
        }
        let mut outcome = Poll::Pending;
        for (link, connection) in self.connections.iter_mut().enumerate() {
            if connection.poll_receive(context)?.is_pending() {
                continue;
            }
            (outcome, self.silent_ticks[link]) = (Poll::Ready(Ok(())), 0);
            loop {
                match connection.frames.next() {
                    Ok(Some(frame)) => self.router.receive(link, frame)?,
                    Ok(None) => break,
                    Err(_) => return Poll::Ready(Err(connection.unexpected())),
                }
            }
        }
        outcome
    }

    fn check_silence(&mut self) -> Result<(), Error> {
        for (link, ticks) in self.silent_ticks.iter_mut().enumerate() {
            *ticks += u32::from(self.router.links[link].is_waiting());
            if *ticks > SILENT_TICKS {
                return Err(self.connections[link].lost(ErrorKind::TimedOut.into()));
            }
        }
        Ok(())
    }

    fn report_refusals(&mut self, state: &mut State<impl FnMut(Event)>) {
        if let Some((count, error)) = &self.router.refused.take() {
            state.totals.refused += count;
            (state.report)(Event::Refused {
                count: *count,
                error,
            });
        }
    }
}

/// Finds the primaries from the address that was given, or else from one that it has named.
async fn find_redis<R>(state: &mut State<R>) -> Result<Topology, Error> {
    let mut addresses = [&state.mirror.redis.addresses[..], &state.other_redis].concat();
    let (mut tried, mut first_error) = (Vec::new(), None);
    while let Some(address) = addresses
        .iter()
        .find(|address| !tried.contains(*address))
        .cloned()
    {
        let asking = async {
            let mut connection = Connection::open_at(&state.mirror.redis, &address).await?;
            let info = Info::read(&mut connection).await?;
            if info.is_belfry() {
                return Err(Error::NotRedis(connection.address));
            }
            let topology = Topology::read(&mut connection, &info).await?;
            if info.is_replica() && !topology.is_cluster {
                addresses.extend(topology.others);
                return Err(Error::Replica(connection.address));
            }
            Ok(topology)
        };
        match asking.await {
            Ok(topology) => {
                state.other_redis = [&topology.shards[..], &topology.others].concat();
                return Ok(topology);
            }
            Err(error) => first_error = first_error.or(Some(error)),
        }
        tried.push(address);
    }
    Err(first_error.unwrap_or(Error::Url("there is no address")))
}
