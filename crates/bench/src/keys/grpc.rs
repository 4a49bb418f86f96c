//! Key commands over gRPC, where a pipeline is one `Pipeline` call, with the publishes beside it.

use belfry_client::{Bytes, Client, KeyPipeline, Subscription, WriteOptions};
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
        let (publishes, operations): (Vec<_>, Vec<_>) = commands
            .iter()
            .partition(|command| command.operation.publishes());
        let publish =
            |command: &Command| client.publish(&names.channel, names.value(command.version));
        let publishes = publishes
            .into_iter()
            .map(publish)
            .collect::<FuturesUnordered<_>>();
        let publishes = publishes
            .map_ok(drop)
            .map_err(Error::refused)
            .try_collect::<()>();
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
        tokio::try_join!(
            run_operations(client, names, &operations),
            publishes,
            deliveries
        )
        .map(drop)
    }

    pub async fn delete_keys(self) -> Result<(), Error> {
        let deleted = self.client.delete(self.names.keys()).await;
        deleted.map(drop).map_err(Error::refused)
    }
}

async fn run_operations(
    client: &Client,
    names: &KeyNames,
    commands: &[&Command],
) -> Result<(), Error> {
    let (mut pipeline, options) = (KeyPipeline::new(), WriteOptions::new());
    for command in commands {
        let (key, value) = (&names.strings[command.key], || names.value(command.version));
        match command.operation {
            Operation::Get => pipeline.get(key),
            Operation::Hget => pipeline.hash_get(&names.hash, key),
            Operation::Set => pipeline.set(key, value(), options),
            Operation::Hset => pipeline.hash_set(&names.hash, key, value(), options),
            Operation::Del => pipeline.delete(key),
            other => unreachable!("{other:?} is refused with the arguments"),
        };
    }
    let mut results = client
        .run(pipeline)
        .await
        .map_err(Error::refused)?
        .into_iter();
    for command in commands {
        let found = results
            .next()
            .ok_or(Error::Closed)?
            .map_err(Error::refused)?;
        if matches!(command.operation, Operation::Get | Operation::Hget) {
            compare(names, command.before, found)?;
        }
    }
    Ok(())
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
