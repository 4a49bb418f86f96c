//! `belfry pub`.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result, bail, ensure};
use belfry_client::{Ack, Error, Pipeline, PipelineError};
use belfry_config::PublishAck;
use bytesize::ByteSize;
use tokio::io::AsyncReadExt;

use crate::connect::{Connection, with_advice};
use crate::output::notice;

const READ_BYTES: usize = 256 << 10;
pub const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(clap::Args)]
#[command(after_help = "Prints the number of deliveries.

Examples:
  belfry pub news 'hello'
  tail -f app.log | belfry pub logs
  belfry pub images --whole < logo.png")]
pub struct Args {
    channel: OsString,
    /// Without it, each line of standard input is a message
    #[arg(allow_negative_numbers = true)]
    message: Option<OsString>,
    /// Publish all of standard input as one message, byte for byte
    #[arg(long, conflicts_with = "message")]
    whole: bool,
    /// When a publish is answered, and what is counted [default: the node's publish-ack, normally peers]
    #[arg(long, value_name = "WHEN")]
    ack: Option<PublishAck>,
    /// The longest message to read from standard input
    #[arg(long, value_name = "SIZE", default_value = "16MiB", value_parser = belfry_config::units::size)]
    max_payload: ByteSize,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<()> {
    let ack = match args.ack {
        None => Ack::Unspecified,
        Some(PublishAck::Peers) => Ack::Peers,
        Some(PublishAck::Cluster) => Ack::Cluster,
        Some(PublishAck::Local) => Ack::Local,
    };
    crate::hint::published_channel(&args.channel);
    let client = args.connection.connect_with(ack).await?;
    let channel = args.channel.as_encoded_bytes();
    let message = match args.message {
        None if args.whole => Some(read_whole(args.max_payload).await?),
        message => message.map(OsString::into_encoded_bytes),
    };
    let receivers = match message {
        Some(message) => client.publish(channel, message).await.map_err(with_advice),
        None => Lines::publish_stdin(client.pipeline(), channel, args.max_payload).await,
    };
    Ok(writeln!(io::stdout(), "{}", receivers?)?)
}

async fn read_whole(limit: ByteSize) -> Result<Vec<u8>> {
    let mut message = Vec::new();
    let mut input = tokio::io::stdin().take(limit.0.saturating_add(1));
    let read = input.read_to_end(&mut message).await;
    ensure!(
        read.context("cannot read standard input")? as u64 <= limit.0,
        "standard input is longer than --max-payload ({limit})"
    );
    Ok(message)
}

/// Publishes lines, and goes on past those that fail unless all the rest would fail too.
struct Lines<'a> {
    pipeline: Pipeline,
    channel: &'a [u8],
    limit: ByteSize,
    sent: u64,
    failed: u64,
    last_failure: Option<PipelineError>,
    receivers: u64,
}

impl<'a> Lines<'a> {
    async fn publish_stdin(pipeline: Pipeline, channel: &'a [u8], limit: ByteSize) -> Result<u64> {
        if io::stdin().is_terminal() {
            notice("each line is a message; end with Ctrl-D");
        }
        let mut lines = Self {
            pipeline,
            channel,
            limit,
            sent: 0,
            failed: 0,
            last_failure: None,
            receivers: 0,
        };
        let read = lines.read().await;
        // Even after an error, the lines before it must arrive.
        let flushed = lines.flush().await;
        read.and(flushed)?;
        let Self { failed, sent, .. } = lines;
        ensure!(failed == 0, "{failed} of {sent} lines failed");
        Ok(lines.receivers)
    }

    async fn read(&mut self) -> Result<()> {
        let mut stdin = tokio::io::stdin();
        // Between reads, this holds the start of an unfinished line.
        let mut input = Vec::new();
        loop {
            let searched = input.len();
            input.reserve(READ_BYTES);
            let read = tokio::select! {
                biased;
                read = stdin.read_buf(&mut input) => read.context("cannot read standard input")?,
                // A failure is reported at once, however long the next line takes to come.
                Err(error) = self.flush() => return Err(error),
            };
            if read == 0 {
                return match input.is_empty() {
                    true => Ok(()),
                    false => self.publish(&input).await,
                };
            }
            let mut start = 0;
            for newline in memchr::memchr_iter(b'\n', &input[searched..]) {
                self.publish(&input[start..searched + newline]).await?;
                start = searched + newline + 1;
            }
            input.drain(..start);
            self.payload(&input)?;
        }
    }

    /// What the next line publishes.
    fn payload<'line>(&self, mut line: &'line [u8]) -> Result<&'line [u8]> {
        if self.sent == 0 {
            line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        }
        line = line.strip_suffix(b"\r").unwrap_or(line);
        if line.len() as u64 > self.limit.0 {
            let (number, limit) = (self.sent + 1, self.limit);
            bail!("stopped at line {number}, which is longer than --max-payload ({limit})");
        }
        Ok(line)
    }

    async fn publish(&mut self, line: &[u8]) -> Result<()> {
        let payload = self.payload(line)?;
        self.sent += 1;
        let queued = self.pipeline.publish(self.channel, payload).await;
        queued.or_else(|failure| self.report(failure))
    }

    async fn flush(&mut self) -> Result<()> {
        loop {
            match self.pipeline.flush().await {
                Ok(receivers) => {
                    self.receivers += receivers;
                    return Ok(());
                }
                Err(failure) => self.report(failure)?,
            }
        }
    }

    fn report(&mut self, failure: PipelineError) -> Result<()> {
        let PipelineError { messages, error } = &failure;
        let first = messages.start + 1;
        if !matches!(error, Error::Refused(_) | Error::OutcomeUnknown(_)) {
            return Err(with_advice(failure.error).context(format!("stopped at line {first}")));
        }
        self.failed += messages.end - messages.start;
        let goes_on = |last: &PipelineError| last.messages.end == messages.start;
        let repeats = |last: &PipelineError| goes_on(last) && last.error == *error;
        if messages.end > first {
            notice(format_args!("lines {first} to {}: {error}", messages.end));
        } else if !self.last_failure.as_ref().is_some_and(repeats) {
            notice(format_args!("line {first}: {error}"));
        }
        self.last_failure = Some(failure);
        Ok(())
    }
}
