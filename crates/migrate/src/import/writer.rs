//! Writes jobs to belfry. Small keys share a transaction. A large one is built under another name,
//! which expires if the import is interrupted, and is then renamed.

use std::sync::Arc;
use std::time::Duration;

use belfry_resp::Value;
use foldhash::HashSet;
use tokio::sync::{Mutex, mpsc};

use super::commands::{self, Builder};
use super::digest::{Digest, Digests};
use super::feed::{Job, Piece, Whole};
use super::key::{Element, Key};
use super::reader::{Features, Reader};
use super::{Context, Reason};
use crate::Error;
use crate::connection::{Connection, Pipeline, first_error};

const ATTEMPTS: usize = 10;
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const TRANSIENT: [&str; 3] = ["CLUSTERDOWN", "UNKNOWN", "TRYAGAIN"];
/// Longer than a silent source is waited for.
const STAGING_TTL_MS: &[u8] = b"120000";

pub(super) struct Writer {
    belfry: Reader,
    context: Arc<Context>,
}

impl Writer {
    pub(super) fn new(connection: Connection, context: Arc<Context>) -> Self {
        Self {
            belfry: Reader::new(connection, Features::ALL, Arc::clone(&context)),
            context,
        }
    }

    pub(super) async fn run(mut self, jobs: Arc<Mutex<mpsc::Receiver<Job>>>) -> Result<(), Error> {
        loop {
            let job = jobs.lock().await.recv().await;
            match job {
                Some(Job::Batch(keys)) => self.write_batch(keys).await?,
                Some(Job::Large(key, pieces)) => self.write_large(&key, pieces).await?,
                None => return Ok(()),
            }
        }
    }

    async fn write_batch(&mut self, mut keys: Vec<Whole>) -> Result<(), Error> {
        // `SCAN` may give a key twice.
        let mut names = HashSet::default();
        let is_first: Vec<_> = keys
            .iter()
            .map(|(key, _)| names.insert(&key.name))
            .collect();
        let mut is_first = is_first.into_iter();
        keys.retain(|_| is_first.next() == Some(true));

        let mut parts = vec![(keys, 1)];
        while let Some((mut keys, attempt)) = parts.pop() {
            match self.try_batch(&mut keys).await {
                Ok(()) if keys.is_empty() => {}
                Ok(()) if attempt < ATTEMPTS => parts.push((keys, attempt + 1)),
                Ok(()) => keys
                    .iter()
                    .for_each(|(key, _)| self.leave_out(key, Reason::KeptChanging)),
                // Safe after an unknown outcome too, since the next attempt looks at what is there.
                Err(error) if is_transient(&error) && attempt < ATTEMPTS => {
                    tokio::time::sleep(RETRY_PAUSE).await;
                    parts.push((keys, attempt + 1));
                }
                Err(error) => match (Reason::Refused(error.about_a_key()?), &keys[..]) {
                    (reason, [(key, _)]) => self.leave_out(key, reason),
                    _ => {
                        let second_half = keys.split_off(keys.len() / 2);
                        parts.extend([(second_half, attempt), (keys, attempt)]);
                    }
                },
            }
        }
        Ok(())
    }

    /// Removes the keys that it has dealt with.
    async fn try_batch(&mut self, keys: &mut Vec<Whole>) -> Result<(), Error> {
        let (db, names) = (keys[0].0.db, keys.iter().map(|(key, _)| &key.name[..]));
        if !self.may_write(db, names.clone()).await? {
            let names = names.map(<[u8]>::to_vec).collect();
            let existing = self.read_existing(db, names).await?;
            keys.retain(|(key, elements)| {
                let Some(existing) = existing.by_name.get(&key.name) else {
                    return true;
                };
                let mut digest = Digest::new(key);
                elements.iter().for_each(|element| digest.add(element));
                self.compare(key, &digest, existing);
                false
            });
            return Ok(());
        }
        if self.context.dry_run {
            self.context.report.lock().copied += keys.drain(..).len() as u64;
            return Ok(());
        }

        let mut transaction = Pipeline::default();
        transaction.add(&[b"MULTI"]);
        if self.context.replace {
            transaction.add(&with_keys(b"DEL", names));
        }
        let before_keys = transaction.count();
        let mut counts = Vec::with_capacity(keys.len());
        for (key, elements) in keys.iter() {
            let before = transaction.count();
            commands::create(&mut transaction, key, elements);
            counts.push(transaction.count() - before);
        }
        let Some(results) = self.commit(transaction).await? else {
            return Ok(());
        };

        // A command can fail inside a transaction, and the others stand.
        let (mut results, mut failed) = (
            results.get(before_keys - 1..).unwrap_or_default(),
            Vec::new(),
        );
        for ((key, _), count) in keys.iter().zip(counts) {
            let results = results
                .split_off(..count)
                .ok_or_else(|| self.connection().unexpected())?;
            failed.extend(first_error(results).map(|text| (key, text)));
        }
        if !failed.is_empty() {
            let names = failed.iter().map(|(key, _)| &key.name[..]);
            self.connection().call(&with_keys(b"DEL", names)).await?;
        }
        for (key, text) in &failed {
            let error = self.connection().refused(text);
            self.leave_out(key, Reason::Refused(error.about_a_key()?));
        }
        self.context.report.lock().copied += (keys.len() - failed.len()) as u64;
        keys.clear();
        Ok(())
    }

    async fn write_large(
        &mut self,
        key: &Key,
        mut pieces: mpsc::Receiver<Piece>,
    ) -> Result<(), Error> {
        let staging = format!("belfry:import:{:032x}", fastrand::u128(..));
        let outcome = self.try_large(key, staging.as_bytes(), &mut pieces).await;
        if !self.context.dry_run {
            let removal = self.connection().call(&[b"DEL", staging.as_bytes()]).await;
            if outcome.is_ok() {
                removal?;
            }
        }
        if let Err(error) = outcome {
            self.leave_out(key, Reason::Refused(error.about_a_key()?));
        }
        Ok(())
    }

    async fn try_large(
        &mut self,
        key: &Key,
        staging: &[u8],
        pieces: &mut mpsc::Receiver<Piece>,
    ) -> Result<(), Error> {
        let is_free = self.may_write(key.db, [&key.name[..]].into_iter()).await?;
        let stages = is_free && !self.context.dry_run;
        self.connection().call(&[b"UNWATCH"]).await?;
        let (mut builder, mut digest) = (Builder::new(staging, key.kind), Digest::new(key));
        let mut is_staged = false;
        loop {
            let Some(Piece { elements, is_last }) = pieces.recv().await else {
                return Ok(());
            };
            elements.iter().for_each(|element| digest.add(element));
            if stages {
                is_staged = self.stage(&mut builder, &elements, is_staged).await?;
            }
            if is_last {
                break;
            }
        }
        if is_free && (!stages || self.rename(staging, key).await?) {
            self.context.report.lock().copied += 1;
            return Ok(());
        }
        match self
            .read_existing(key.db, vec![key.name.clone()])
            .await?
            .by_name
            .get(&key.name)
        {
            Some(existing) => self.compare(key, &digest, existing),
            None => self.leave_out(key, Reason::KeptChanging),
        }
        Ok(())
    }

    /// Adds a piece to the staging key, and says whether that exists now.
    async fn stage(
        &mut self,
        builder: &mut Builder<'_>,
        elements: &[Element],
        exists: bool,
    ) -> Result<bool, Error> {
        let renewal: &[&[u8]] = &[b"PEXPIRE", builder.name, STAGING_TTL_MS];
        let mut pipeline = Pipeline::default();
        // In a transaction at first, so that it never exists without its time to live.
        pipeline.add(if exists { renewal } else { &[b"MULTI"] });
        builder.add(&mut pipeline, elements);
        pipeline.add(renewal);
        if !exists {
            pipeline.add(&[b"EXEC"]);
        }
        match &self.connection().run_all(&pipeline).await?[..] {
            [Value::Integer(0), ..] => Err(Error::StagingLost),
            [.., Value::Array(results)] => Ok(results.last() == Some(&Value::Integer(1))),
            _ => Ok(true),
        }
    }

    /// False if the name has been taken meanwhile.
    async fn rename(&mut self, staging: &[u8], key: &Key) -> Result<bool, Error> {
        for _ in 0..ATTEMPTS {
            if !self.may_write(key.db, [&key.name[..]].into_iter()).await? {
                break;
            }
            let mut transaction = Pipeline::default();
            transaction
                .add(&[b"MULTI"])
                .add(&[b"RENAME", staging, &key.name]);
            match key.expires_at {
                Some(time) => {
                    transaction.add(&[b"PEXPIREAT", &key.name, time.to_string().as_bytes()])
                }
                None => transaction.add(&[b"PERSIST", &key.name]),
            };
            if let Some(results) = self.commit(transaction).await? {
                return first_error(&results).map_or(Ok(true), |_| Err(Error::StagingLost));
            }
        }
        Ok(false)
    }

    /// Selects the database, and says whether writing would overwrite nothing that must stay. If that
    /// changes, the next transaction does not commit.
    async fn may_write(
        &mut self,
        db: u32,
        names: impl Iterator<Item = &[u8]> + Clone,
    ) -> Result<bool, Error> {
        let mut pipeline = Pipeline::default();
        pipeline.select(db).add(&[b"UNWATCH"]);
        if !self.context.replace {
            pipeline
                .add(&with_keys(b"WATCH", names.clone()))
                .add(&with_keys(b"EXISTS", names));
        }
        let replies = self.connection().run_all(&pipeline).await?;
        Ok(!matches!(replies.last(), Some(Value::Integer(1..))))
    }

    /// The results of the transaction's commands, or `None` if a watched key has changed.
    async fn commit(&mut self, mut transaction: Pipeline) -> Result<Option<Vec<Value>>, Error> {
        let connection = self.connection();
        let mut replies = connection.run(transaction.add(&[b"EXEC"])).await?;
        if let Some(Value::Array(results)) = replies.pop_if(|last| matches!(last, Value::Array(_)))
        {
            return Ok(Some(results));
        }
        first_error(&replies).map_or(Ok(None), |text| Err(connection.refused(text)))
    }

    async fn read_existing(&mut self, db: u32, names: Vec<Vec<u8>>) -> Result<Digests, Error> {
        let mut existing = Digests::default();
        self.connection().call(&[b"UNWATCH"]).await?;
        self.belfry.read(db, names, &mut existing).await?;
        Ok(existing)
    }

    fn compare(&self, key: &Key, digest: &Digest, existing: &Option<Digest>) {
        if existing
            .as_ref()
            .is_some_and(|existing| existing.matches(digest))
        {
            self.context.report.lock().unchanged += 1;
        } else {
            self.leave_out(key, Reason::Differs);
        }
    }

    fn leave_out(&self, key: &Key, reason: Reason) {
        self.context
            .report
            .lock()
            .leave_out(key.db, &key.name, key.kind.name(), reason);
    }

    fn connection(&mut self) -> &mut Connection {
        &mut self.belfry.connection
    }
}

fn with_keys<'a>(verb: &'a [u8], names: impl Iterator<Item = &'a [u8]>) -> Vec<&'a [u8]> {
    [verb].into_iter().chain(names).collect()
}

fn is_transient(error: &Error) -> bool {
    matches!(error, Error::Refused { text, .. } if TRANSIENT.iter().any(|code| text.starts_with(code)))
}
