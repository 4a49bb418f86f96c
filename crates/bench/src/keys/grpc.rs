//! Key commands over gRPC, where a pipeline is that many calls at once.

use belfry_client::{Bytes, Client, Subscription};
use futures_util::TryStreamExt;
use futures_util::stream::FuturesUnordered;

use super::model::{Command, KeyNames, Operation, Pipelines};
use crate::check::Violation;
use crate::error::Error;
use crate::target::Target;

pub struct GrpcSession {
    names: KeyNames,
    client: Client,
    subscription: Option<Subscription>,
}

impl GrpcSession {
    pub async fn open(
        target: &Target,
        pipelines: &Pipelines,
        names: KeyNames,
    ) -> Result<Self, Error> {
        let mut subscription = None;
        if pipelines.publishes() {
            let client = target
                .client(target.address(target.addresses.len() - 1))
                .await?;
            subscription = Some(
                client
                    .subscribe(&names.channel)
                    .await
                    .map_err(Error::refused)?,
            );
        }
        Ok(Self {
            names,
            client: target.client(target.address(0)).await?,
            subscription,
        })
    }

    pub async fn run(&mut self, commands: &[Command]) -> Result<(), Error> {
        let (client, names) = (&self.client, &self.names);
        let calls = commands.iter().map(|command| call(client, names, command));
        let calls = calls.collect::<FuturesUnordered<_>>().try_collect::<()>();
        let deliveries = async {
            let Some(subscription) = &mut self.subscription else {
                return Ok(());
            };
            for command in commands
                .iter()
                .filter(|command| command.operation.publishes())
            {
                let delivery = subscription.next().await.ok_or(Error::Closed)?;
                let message = delivery.map_err(|notice| Violation::Notice(notice.to_string()))?;
                compare(names, Some(command.version), Some(message.payload))?;
            }
            Ok(())
        };
        tokio::try_join!(calls, deliveries).map(drop)
    }

    pub async fn delete_keys(self) -> Result<(), Error> {
        let deleted = self.client.delete(self.names.keys()).await;
        deleted.map(drop).map_err(Error::refused)
    }
}

async fn call(client: &Client, names: &KeyNames, command: &Command) -> Result<(), Error> {
    let (key, value) = (&names.strings[command.key], names.value(command.version));
    let done = |outcome: Result<(), _>| outcome.map_err(Error::refused);
    let read = |found: Result<_, _>| compare(names, command.before, found.map_err(Error::refused)?);
    match command.operation {
        Operation::Get => read(client.get(key).await),
        Operation::Hget => read(client.hash_get(&names.hash, key).await),
        Operation::Set => done(client.set(key, value).await),
        Operation::Hset => done(client.hash_set(&names.hash, [(key, value)]).await),
        Operation::Del => done(client.delete([key]).await.map(drop)),
        Operation::Publish => done(client.publish(&names.channel, value).await.map(drop)),
        other => unreachable!("{other:?} is refused with the arguments"),
    }
}

fn compare(names: &KeyNames, version: Option<u64>, got: Option<Bytes>) -> Result<(), Error> {
    let expected = version.map(|version| names.value(version));
    match (expected.as_deref(), got.as_deref()) {
        (expected, got) if expected == got => Ok(()),
        (expected, got) => Err(Error::wrong_reply(
            expected.unwrap_or(b"no value"),
            got.unwrap_or(b"no value"),
        )),
    }
}
