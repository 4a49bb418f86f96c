//! Streams through the Rust client.

use belfry_client::{Appender, Client, Consume, Consumer};

use super::{Check, FIELD, GROUP, Payload, Session};
use crate::error::Error;
use crate::target::Target;

pub struct GrpcSession {
    client: Client,
    stream: String,
    appender: Appender,
    consumer: Option<Consumer>,
}

impl GrpcSession {
    async fn join(&self, most: u64) -> Result<Consumer, Error> {
        let consume = Consume::new(&self.stream, GROUP, GROUP).max_unacked(most as u32);
        self.client.consume(consume).await.map_err(Error::refused)
    }
}

impl Session for GrpcSession {
    async fn open(target: &Target, address: &str, stream: &str) -> Result<Self, Error> {
        let client = target.client(address).await?;
        Ok(Self {
            appender: client.appender(stream, None),
            client,
            stream: stream.to_owned(),
            consumer: None,
        })
    }

    async fn create(&mut self, _: usize) -> Result<(), Error> {
        self.join(1).await?.close().await.map_err(Error::refused)
    }

    async fn append(&mut self, payloads: &[Payload<'_>]) -> Result<(), Error> {
        let queue_all = async {
            for payload in payloads {
                self.appender.append([(FIELD, payload)]).await?;
            }
            Ok::<_, belfry_client::Error>(())
        };
        // Like a RESP pipeline, they leave together.
        (tokio::task::unconstrained(queue_all).await).map_err(Error::refused)?;
        self.appender.flush().await.map_err(Error::refused)?;
        Ok(())
    }

    async fn take(&mut self, check: &mut Check) -> Result<(), Error> {
        let mut consumer = match self.consumer.take() {
            Some(consumer) => consumer,
            None => self.join(check.read_count()).await?,
        };
        for _ in 0..check.left.min(check.read_count()) {
            let entry = consumer.next().await.ok_or(Error::Closed)?;
            let entry = entry.map_err(Error::refused)?;
            check.entry(entry.get(FIELD).map_or(&[], |value| value))?;
            consumer.ack(entry.id);
        }
        self.consumer = Some(consumer);
        Ok(())
    }

    async fn pending(&mut self) -> Result<u64, Error> {
        if let Some(consumer) = self.consumer.take() {
            consumer.close().await.map_err(Error::refused)?;
        }
        let info = self.client.stream_info(&self.stream).await;
        let groups = info.map_err(Error::refused)?.groups;
        Ok(groups.iter().map(|group| group.pending).sum())
    }

    async fn delete(&mut self) -> Result<(), Error> {
        let deleted = self.client.delete([&self.stream]).await;
        deleted.map(drop).map_err(Error::refused)
    }
}
