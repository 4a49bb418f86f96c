//! BullMQ's own scripts, called as its Python package calls them for jobs with `removeOnComplete`.

use std::path::Path;
use std::time::SystemTime;

use belfry_resp::Value;
use serde_json::json;

use super::client::{Client, expect, strings};
use crate::error::Error;

const ADD_KEYS: &str = "wait paused meta id completed delayed active events marker";
const FETCH_KEYS: &str =
    "wait active prioritized events stalled limiter delayed paused meta pc marker";
/// `JOB` stands for the job's id.
const FINISH_KEYS: &str = "wait active prioritized events stalled limiter delayed paused meta pc \
                           completed JOB metrics:completed marker";

pub struct BullMq {
    prefix: String,
    add: Script,
    fetch: Script,
    finish: Script,
}

/// The words of a call up to its arguments.
struct Script(Vec<Vec<u8>>);

impl Script {
    async fn load(
        folder: &Path,
        name: &str,
        prefix: &str,
        keys: &str,
        client: &mut Client,
    ) -> Result<Self, Error> {
        let keys = Vec::from_iter(keys.split(' ').map(|key| format!("{prefix}{key}").into()));
        let path = folder.join(format!("{name}-{}.lua", keys.len()));
        let source = std::fs::read(&path)
            .map_err(|error| Error::Usage(format!("cannot read {}: {error}", path.display())))?;
        let digest = strings(client.call(&[b"SCRIPT", b"LOAD", &source]).await?).concat();
        let head = vec![b"EVALSHA".into(), digest, keys.len().to_string().into()];
        Ok(Self([head, keys].concat()))
    }

    fn with<'a>(&'a self, arguments: &[&'a [u8]]) -> Vec<&'a [u8]> {
        let head = self.0.iter().map(Vec::as_slice);
        head.chain(arguments.iter().copied()).collect()
    }
}

fn packed(value: &serde_json::Value) -> Vec<u8> {
    rmp_serde::to_vec(value).expect("JSON has a MessagePack form")
}

fn now_ms() -> u64 {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    now.as_millis() as u64
}

impl BullMq {
    pub async fn load(folder: &Path, queue: &str, client: &mut Client) -> Result<Self, Error> {
        let prefix = format!("bull:{queue}:");
        Ok(Self {
            add: Script::load(folder, "addStandardJob", &prefix, ADD_KEYS, client).await?,
            fetch: Script::load(folder, "moveToActive", &prefix, FETCH_KEYS, client).await?,
            finish: Script::load(folder, "moveToFinished", &prefix, FINISH_KEYS, client).await?,
            prefix,
        })
    }

    fn key(&self, name: &[u8]) -> Vec<u8> {
        [self.prefix.as_bytes(), name].concat()
    }

    pub fn send_job(&self, client: &mut Client, payload: &[u8]) {
        let now = now_ms();
        let job = packed(&json!([self.prefix, "", "job", now, (), (), (), (), ()]));
        let options = json!({"attempts": 0, "delay": 0, "removeOnComplete": true, "backoff": ()});
        let (options, now) = (packed(&options), now.to_string());
        client.send(&self.add.with(&[&job, payload, &options, now.as_bytes()]));
    }

    /// Fetches a job and finishes it. Gives its payload.
    pub async fn take(&self, client: &mut Client) -> Result<Vec<u8>, Error> {
        let token = fastrand::u128(..).to_string();
        let mut options = json!({"token": token, "lockDuration": 30_000, "limiter": ()});
        let (id, payload) = self.fetch(client, &packed(&options)).await?;

        options["keepJobs"] = json!({"count": 0});
        options["maxMetricsSize"] = "".into();
        for count in ["attempts", "attemptsMade"] {
            options[count] = 0.into();
        }
        for on_failure in ["fpof", "cpof", "idof", "rdof"] {
            options[on_failure] = false.into();
        }
        let (now, options, job) = (now_ms().to_string(), packed(&options), self.key(&id));
        let result = [&now, "returnvalue", "\"ok\"", "completed", "", &self.prefix];
        let arguments = [&[&id[..]][..], &result.map(str::as_bytes), &[&options]].concat();
        let mut call = self.finish.with(&arguments);
        for word in call.iter_mut().filter(|word| word.ends_with(b":JOB")) {
            *word = &job;
        }
        expect(&client.call(&call).await?, 0)?;
        Ok(payload)
    }

    /// Waits for a job, and gives its id and payload.
    async fn fetch(
        &self,
        client: &mut Client,
        options: &[u8],
    ) -> Result<(Vec<u8>, Vec<u8>), Error> {
        loop {
            let now = now_ms().to_string();
            let call = (self.fetch).with(&[self.prefix.as_bytes(), now.as_bytes(), options]);
            if let Value::Array(reply) = client.call(&call).await?
                && let [Value::Array(fields), Value::Bulk(id), ..] = &reply[..]
            {
                let payload = fields.chunks(2).find_map(|field| match field {
                    [Value::Bulk(name), Value::Bulk(value)] if name == b"data" => Some(value),
                    _ => None,
                });
                return Ok((id.clone(), payload.cloned().unwrap_or_default()));
            }
            (client.call(&[b"BZPOPMIN", &self.key(b"marker"), b"5"])).await?;
        }
    }

    /// Checks that no job is left, and deletes the queue.
    pub async fn delete(&self, client: &mut Client) -> Result<(), Error> {
        let [wait, active] = [&b"wait"[..], b"active"].map(|name| self.key(name));
        client.expect(&[b"EXISTS", &wait, &active], 0).await?;
        let mut delete = self.add.with(&[]);
        delete.splice(..3, [&b"UNLINK"[..]]);
        client.call(&delete).await.map(drop)
    }
}
