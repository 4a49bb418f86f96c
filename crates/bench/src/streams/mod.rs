//! A durable stream: producers fill it, and then one member of a group takes and acknowledges every
//! entry. The run is void unless each comes once, intact and in its producer's order.

mod grpc;
mod jetstream;
mod resp;

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use serde::Serialize;

use crate::args::RunArgs;
use crate::error::Error;
use crate::names::random_tag;
use crate::report::{Column, abbreviate};
use crate::target::{Protocol, Target};
use crate::task::{on_this_thread, within};
use crate::usage::{Meter, Usage};

const PRODUCERS: usize = 8;
/// A producer sends this many entries, and waits for their answers.
const IN_FLIGHT: u64 = 256;
/// The consumer takes this many at a time.
const READ_COUNT: u64 = 500;
/// With large entries, either is as many as fit in this.
const BATCH_BYTES: usize = 1 << 20;
const FIELD: &str = "d";
const GROUP: &str = "bench";

type Payload<'a> = &'a [u8];

fn batch(most: u64, entry_bytes: usize) -> u64 {
    most.min(BATCH_BYTES.div_ceil(entry_bytes) as u64)
}

/// One connection to a system, for one stream.
trait Session: Sized + 'static {
    async fn open(target: &Target, address: &str, stream: &str) -> Result<Self, Error>;
    /// Creates the stream and its group.
    async fn create(&mut self, nodes: usize) -> Result<(), Error>;
    /// Returns when all are answered.
    async fn append(&mut self, payloads: &[Payload<'_>]) -> Result<(), Error>;
    /// Takes at least one entry and at most [`Check::read_count`], and sends their acks.
    async fn take(&mut self, check: &mut Check) -> Result<(), Error>;
    /// Waits until the server has every ack, and says how many entries are still pending.
    async fn pending(&mut self) -> Result<u64, Error>;
    async fn delete(&mut self) -> Result<(), Error>;
}

fn put_payload(producer: usize, number: u64, bytes: usize, out: &mut Vec<u8>) {
    let end = out.len() + bytes;
    out.push(producer as u8);
    out.extend(number.to_le_bytes());
    out.resize(end, b'a' + (number % 26) as u8);
}

#[derive(Default)]
struct Check {
    /// The number that is due from each producer.
    next: [u64; PRODUCERS],
    /// How many entries are yet to come.
    left: u64,
    entry_bytes: usize,
    expected: Vec<u8>,
}

impl Check {
    fn read_count(&self) -> u64 {
        batch(READ_COUNT, self.entry_bytes)
    }

    fn entry(&mut self, got: &[u8]) -> Result<(), Error> {
        let producer = got.first().map_or(0, |&byte| usize::from(byte) % PRODUCERS);
        let expected = &mut self.expected;
        expected.clear();
        put_payload(producer, self.next[producer], self.entry_bytes, expected);
        if got != expected || self.left == 0 {
            return Err(Error::wrong_reply(expected, got));
        }
        self.next[producer] += 1;
        self.left -= 1;
        Ok(())
    }
}

#[derive(Serialize)]
pub struct Report {
    phase: &'static str,
    protocol: Protocol,
    entries: u64,
    entries_per_second: f64,
    entries_per_cpu_second: Option<f64>,
    #[serde(flatten)]
    usage: Usage,
}

pub const COLUMNS: &[Column<Report>] = &[
    ("Stream", |report| Some(report.phase.to_owned())),
    ("Entries/s", |report| {
        Some(abbreviate(report.entries_per_second))
    }),
    ("Per CPU-second", |report| {
        report.entries_per_cpu_second.map(abbreviate)
    }),
];

/// The reports of appending and of consuming.
pub fn measure(target: Target, bytes: usize, run: RunArgs) -> Result<[Report; 2], Error> {
    on_this_thread(async move {
        match target.protocol {
            Protocol::Resp2 | Protocol::Resp3 => {
                both::<resp::RespSession>(&target, bytes, &run).await
            }
            Protocol::Nats => both::<jetstream::JetStream>(&target, bytes, &run).await,
            _ => both::<grpc::GrpcSession>(&target, bytes, &run).await,
        }
    })
}

async fn both<S: Session>(
    target: &Target,
    entry_bytes: usize,
    run: &RunArgs,
) -> Result<[Report; 2], Error> {
    let (stream, patience) = (format!("bench-{}", random_tag()), run.patience);
    let open = |turn| within(patience, S::open(target, target.address(turn), &stream));
    let report = |phase, entries, usage: Usage| Report {
        phase,
        protocol: target.protocol,
        entries,
        entries_per_second: usage.per_second(entries),
        entries_per_cpu_second: usage.per_cpu_second(entries),
        usage,
    };
    let mut consumer = open(0).await?;
    within(patience, consumer.create(target.addresses.len())).await?;
    let sessions = try_join_all((0..PRODUCERS).map(open)).await?;
    let mut producers: Vec<_> = sessions.into_iter().map(|session| (session, 0)).collect();

    let warm = produce(&mut producers, entry_bytes, run.warmup, patience).await?;
    let meter = Meter::start(&run.pid)?;
    let left = produce(&mut producers, entry_bytes, run.duration, patience).await?;
    let appending = report("append", left - warm, meter.stop()?);

    let (mut check, meter) = (Check::default(), Meter::start(&run.pid)?);
    (check.left, check.entry_bytes) = (left, entry_bytes);
    while check.left > 0 {
        within(patience, consumer.take(&mut check)).await?;
    }
    let pending = within(patience, consumer.pending()).await?;
    let consuming = report("consume", left, meter.stop()?);
    within(patience, consumer.delete()).await?;
    match pending {
        0 => Ok([appending, consuming]),
        _ => Err(Error::WrongReply {
            expected: "no pending entries".into(),
            got: pending.to_string(),
        }),
    }
}

/// Each producer comes with how many entries it has appended. Returns their sum afterwards.
async fn produce<S: Session>(
    producers: &mut [(S, u64)],
    entry_bytes: usize,
    duration: Duration,
    patience: Duration,
) -> Result<u64, Error> {
    let end = Instant::now() + duration;
    let producers = producers.iter_mut().enumerate();
    let totals = producers.map(async |(producer, (session, sent))| {
        let (count, mut buffer) = (batch(IN_FLIGHT, entry_bytes), Vec::new());
        while Instant::now() < end {
            buffer.clear();
            for number in *sent..*sent + count {
                put_payload(producer, number, entry_bytes, &mut buffer);
            }
            let payloads = Vec::from_iter(buffer.chunks(entry_bytes));
            within(patience, session.append(&payloads)).await?;
            *sent += count;
        }
        Ok::<_, Error>(*sent)
    });
    Ok(try_join_all(totals).await?.iter().sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_skipped_or_damaged_entry_voids_the_run() {
        let payload = |producer, number| {
            let mut payload = Vec::new();
            put_payload(producer, number, 128, &mut payload);
            payload
        };
        let passes = |second: &[u8]| {
            let mut check = Check {
                left: 2,
                entry_bytes: 128,
                ..Check::default()
            };
            check.entry(&payload(3, 0)).unwrap();
            check.entry(second).is_ok()
        };
        assert!(passes(&payload(3, 1)) && passes(&payload(4, 0)));
        assert!(!passes(&payload(3, 0)) && !passes(&payload(3, 2)));
        assert!(!passes(&payload(3, 1)[..100]) && !passes(b""));
    }
}
