use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use belfry_proto::v1::{PublishStreamResponse, Refusal};
use tonic::Status;

use crate::link::Link;
use crate::queue::{Outcome, Ticket};
use crate::{Client, Error};

impl Client {
    /// Publishes a message, and returns how many deliveries the node made (with
    /// [`Ack::Cluster`](crate::Ack::Cluster), the whole cluster).
    ///
    /// Concurrent publishes of a client and its clones travel in batches, in the order in which
    /// they were first polled. A refused one fails alone.
    pub async fn publish(
        &self,
        channel: impl AsRef<[u8]>,
        payload: impl AsRef<[u8]>,
    ) -> Result<u64, Error> {
        let queue = &self.link.queue;
        let Ticket { outcome, index } = queue.push(channel.as_ref(), payload.as_ref()).await;
        let response = outcome.wait().await.as_ref().map_err(Error::clone)?;
        match first_refusal(response, &(index..index + 1)) {
            Some(refusal) => Err(refused(refusal)),
            None => Ok(response.receivers[index as usize]),
        }
    }

    /// A way to publish many messages from one task without waiting for each answer.
    pub fn pipeline(&self) -> Pipeline {
        Pipeline {
            link: self.link.clone(),
            unanswered: VecDeque::new(),
            position: 0,
            receivers: 0,
        }
    }
}

/// Publishes in order without waiting for each answer. It waits only while the client has 4 MiB
/// unanswered.
///
/// ```
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/doc/node.rs"));
/// # fn main() { with_node(async |_, client| {
/// let _numbers = client.subscribe("numbers").await?;
/// let mut pipeline = client.pipeline();
/// for number in 0..1000_u32 {
///     pipeline.publish("numbers", number.to_be_bytes()).await?;
/// }
/// assert_eq!(pipeline.flush().await?, 1000);
/// # Ok(()) }) }
/// ```
///
/// Messages leave at once, with or without a flush. Each failure is reported once, by a later call,
/// and the pipeline can go on after it.
pub struct Pipeline {
    link: Arc<Link>,
    /// Runs of this pipeline's messages, by their places in a batch.
    unanswered: VecDeque<(Outcome, Range<u32>)>,
    /// How many messages came before the first unanswered one.
    position: u64,
    receivers: u64,
}

/// Some messages of a [`Pipeline`] failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("messages {messages:?} of the pipeline: {error}")]
pub struct PipelineError {
    /// Which messages, counting from 0 since the pipeline was made.
    pub messages: Range<u64>,
    /// Why they failed.
    pub error: Error,
}

impl Pipeline {
    /// Queues a message. An error is about earlier messages: this one is queued all the same.
    pub async fn publish(
        &mut self,
        channel: impl AsRef<[u8]>,
        payload: impl AsRef<[u8]>,
    ) -> Result<(), PipelineError> {
        let queue = &self.link.queue;
        let Ticket { outcome, index } = queue.push(channel.as_ref(), payload.as_ref()).await;
        match self.unanswered.back_mut() {
            Some((last, run)) if Arc::ptr_eq(last, &outcome) && run.end == index => run.end += 1,
            _ => {
                self.unanswered.push_back((outcome, index..index + 1));
                if index == 0 {
                    queue.give_way().await;
                }
            }
        }
        self.collect_answers()
    }

    /// Waits until every message is answered, or up to the next failure. Returns the deliveries
    /// made since the last flush that succeeded.
    pub async fn flush(&mut self) -> Result<u64, PipelineError> {
        while let Some((outcome, _)) = self.unanswered.front() {
            outcome.wait().await;
            self.collect_answers()?;
        }
        Ok(mem::take(&mut self.receivers))
    }

    fn collect_answers(&mut self) -> Result<(), PipelineError> {
        while let Some((outcome, run)) = self.unanswered.front_mut()
            && let Some(outcome) = outcome.get()
        {
            let (end, error) = match outcome {
                Err(error) => (run.end, Some(error.clone())),
                Ok(response) => match first_refusal(response, run) {
                    Some(refusal) if refusal.index == run.start => {
                        (run.start + 1, Some(refused(refusal)))
                    }
                    refusal => {
                        let end = refusal.map_or(run.end, |refusal| refusal.index);
                        let counts = &response.receivers[run.start as usize..end as usize];
                        self.receivers += counts.iter().sum::<u64>();
                        (end, None)
                    }
                },
            };
            let messages = self.position..self.position + u64::from(end - run.start);
            self.position = messages.end;
            run.start = end;
            if end == run.end {
                self.unanswered.pop_front();
            }
            if let Some(error) = error {
                return Err(PipelineError { messages, error });
            }
        }
        Ok(())
    }
}

fn first_refusal<'a>(response: &'a PublishStreamResponse, run: &Range<u32>) -> Option<&'a Refusal> {
    let refusals = &response.refusals;
    let first = refusals.get(refusals.partition_point(|refusal| refusal.index < run.start));
    first.filter(|refusal| run.contains(&refusal.index))
}

fn refused(refusal: &Refusal) -> Error {
    Status::new(refusal.code.into(), &refusal.reason).into()
}
