//! The publisher and the subscriber for RESP and NATS. Both get the same code, so that neither
//! gains from a better client; a [`Dialect`] only spells the bytes.

use std::future::poll_fn;
use std::ops::Range;
use std::task::{Poll, ready};

use crate::check::Checker;
use crate::connection::Connection;
use crate::error::Error;
use crate::shape::SUBSCRIBE_BATCH;
use crate::target::Target;
use crate::task::ClientTask;
use crate::tracker::{MessageSource, Tracker};

pub trait Dialect: 'static {
    const GREETS_FIRST: bool;
    const ANSWERS_PUBLISH: bool;

    /// Writes the opening commands, and returns how many replies they get.
    fn hello(target: &Target, out: &mut Vec<u8>) -> usize;
    /// Writes the subscriptions, and returns how many replies they get.
    fn subscribe(tracker: &Tracker, channels: &[u32], out: &mut Vec<u8>) -> usize;
    /// What comes before a publish's channel, and between that and its payload.
    fn publish(tracker: &Tracker) -> (String, String);
    fn delivery(target: &Target, tracker: &Tracker) -> Layout;
    /// Reads something other than a delivery, and returns its length unless it is incomplete.
    fn control(
        input: &[u8],
        replies: &mut usize,
        out: &mut Vec<u8>,
    ) -> Result<Option<usize>, Error>;
}

/// Where things are in a delivery. All of a run's are alike, so they need no parsing, and the
/// checker would catch one that differs.
pub struct Layout {
    /// Tells a delivery from anything else.
    lead: Vec<u8>,
    channel: Range<usize>,
    payload: Range<usize>,
}

impl Layout {
    /// A delivery is `lead`, `gaps[0]` bytes, the channel, `gaps[1]` bytes, the payload and CRLF.
    pub fn new(tracker: &Tracker, lead: &str, gaps: [usize; 2]) -> Self {
        let channel_at = lead.len() + gaps[0];
        let channel = channel_at..channel_at + tracker.names.channel(0).len();
        let payload_at = channel.end + gaps[1];
        Self {
            lead: lead.into(),
            channel,
            payload: payload_at..payload_at + tracker.shape.bytes,
        }
    }
}

pub async fn open<D: Dialect>(target: &Target, address: &str) -> Result<Connection, Error> {
    let mut connection = Connection::open(target, address, D::GREETS_FIRST).await?;
    let expected = D::hello(target, &mut connection.output);
    let mut replies = 0;
    while replies < expected {
        let parse = |input: &[u8], out: &mut _| read_controls::<D>(input, &mut replies, out);
        match connection.exchange(parse).await {
            Err(Error::Closed | Error::Connection(_)) => {
                return Err(Error::connect(address, "it hung up"));
            }
            other => other?,
        }
    }
    Ok(connection)
}

pub async fn publisher<D: Dialect>(
    target: &Target,
    address: &str,
    source: MessageSource,
) -> Result<ClientTask, Error> {
    let mut connection = open::<D>(target, address).await?;
    let (before_channel, before_payload) = D::publish(&source.tracker);
    Ok(Box::pin(poll_fn(move |context| {
        loop {
            if connection.poll_send(context)?.is_ready()
                && let Poll::Ready(batch) = source.poll_batch(context, usize::MAX)
            {
                if !D::ANSWERS_PUBLISH {
                    source.answered((batch.end - batch.start) as usize);
                }
                let out = &mut connection.output;
                for message in batch {
                    out.extend_from_slice(before_channel.as_bytes());
                    out.extend_from_slice(source.channel(message));
                    out.extend_from_slice(before_payload.as_bytes());
                    source.put_payload(message, out);
                    out.extend_from_slice(b"\r\n");
                }
                continue;
            }
            let mut replies = 0;
            let parse = |input: &[u8], out: &mut _| read_controls::<D>(input, &mut replies, out);
            ready!(connection.poll_receive(context, parse))?;
            source.answered(replies);
        }
    })))
}

pub async fn subscriber<D: Dialect>(
    target: &Target,
    address: &str,
    channels: &[u32],
    checker: Checker,
) -> Result<ClientTask, Error> {
    let mut connection = open::<D>(target, address).await?;
    let mut reader = DeliveryReader {
        layout: D::delivery(target, &checker.tracker),
        checker,
        replies: 0,
    };
    let mut expected = 0;
    for channels in channels.chunks(SUBSCRIBE_BATCH) {
        expected += D::subscribe(&reader.checker.tracker, channels, &mut connection.output);
        while reader.replies < expected {
            reader.receive::<D>(&mut connection).await?;
        }
    }
    Ok(Box::pin(async move {
        loop {
            reader.receive::<D>(&mut connection).await?;
        }
    }))
}

fn read_controls<D: Dialect>(
    input: &[u8],
    replies: &mut usize,
    out: &mut Vec<u8>,
) -> Result<usize, Error> {
    let mut used = 0;
    while let Some(length) = D::control(&input[used..], replies, out)? {
        used += length;
    }
    Ok(used)
}

struct DeliveryReader {
    layout: Layout,
    checker: Checker,
    replies: usize,
}

impl DeliveryReader {
    async fn receive<D: Dialect>(&mut self, connection: &mut Connection) -> Result<(), Error> {
        let parse = |input: &[u8], out: &mut _| self.read::<D>(input, out);
        connection.exchange(parse).await
    }

    fn read<D: Dialect>(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<usize, Error> {
        let Layout {
            lead,
            channel,
            payload,
        } = &self.layout;
        self.checker.note_arrival();
        let mut rest = input;
        loop {
            let length = if rest.starts_with(lead) {
                let Some(delivery) = rest.get(..payload.end + 2) else {
                    break;
                };
                let (channel, payload) = (&delivery[channel.clone()], &delivery[payload.clone()]);
                self.checker.check(channel, payload)?;
                delivery.len()
            } else if let Some(length) = D::control(rest, &mut self.replies, out)? {
                length
            } else {
                break;
            };
            rest = &rest[length..];
        }
        Ok(input.len() - rest.len())
    }
}
