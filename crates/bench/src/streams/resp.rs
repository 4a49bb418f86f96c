//! Streams over RESP.

use belfry_resp::{Value, put_command};

use super::{Check, FIELD, GROUP, Payload, Session};
use crate::connection::Connection;
use crate::error::Error;
use crate::target::Target;
use crate::wire::resp::{Resp, read_replies};
use crate::wire::text::open;

pub struct RespSession {
    connection: Connection,
    stream: String,
    /// An `XACK` of so many entries goes out with the next command.
    acked: Option<usize>,
}

fn unexpected(reply: &Value) -> Error {
    match reply {
        Value::Error(error) => Error::refused(error),
        other => Error::unexpected(format!("{other:?}").as_bytes()),
    }
}

/// The elements of an array or a map.
fn elements(reply: &Value) -> Result<&[Value], Error> {
    match reply {
        Value::Array(elements) | Value::Map(elements) => Ok(elements),
        other => Err(unexpected(other)),
    }
}

impl RespSession {
    /// Sends the output, and reads `count` replies besides that of an `XACK`.
    async fn replies(&mut self, count: usize) -> Result<Vec<Value>, Error> {
        let acked = self.acked.take();
        let count = count + usize::from(acked.is_some());
        let mut replies = read_replies(&mut self.connection, count).await?;
        match acked.map(|sent| (Value::Integer(sent as i64), replies.remove(0))) {
            Some((sent, reply)) if sent != reply => Err(unexpected(&reply)),
            _ => Ok(replies),
        }
    }

    /// Runs a command, whose words are around the stream's key.
    async fn call(&mut self, before: &str, after: &str) -> Result<Value, Error> {
        let line = format!("{before} {} {after}", self.stream);
        let words: Vec<_> = line.split_whitespace().collect();
        put_command(&mut self.connection.output, &words);
        Ok(self.replies(1).await?.remove(0))
    }
}

impl Session for RespSession {
    async fn open(target: &Target, address: &str, stream: &str) -> Result<Self, Error> {
        Ok(Self {
            connection: open::<Resp>(target, address).await?,
            stream: stream.to_owned(),
            acked: None,
        })
    }

    async fn create(&mut self, _: usize) -> Result<(), Error> {
        let rest = format!("{GROUP} 0 MKSTREAM");
        self.call("XGROUP CREATE", &rest).await.map(drop)
    }

    async fn append(&mut self, payloads: &[Payload<'_>]) -> Result<(), Error> {
        let key = self.stream.as_bytes();
        for payload in payloads {
            let words: [&[u8]; _] = [b"XADD", key, b"*", FIELD.as_bytes(), payload];
            put_command(&mut self.connection.output, &words);
        }
        self.replies(payloads.len()).await.map(drop)
    }

    async fn take(&mut self, check: &mut Check) -> Result<(), Error> {
        let count = check.read_count();
        let read = format!("XREADGROUP GROUP {GROUP} {GROUP} COUNT {count} STREAMS");
        let reply = self.call(&read, ">").await?;
        let entries = match elements(&reply)? {
            [_, entries] => entries,
            [stream] if let [_, entries] = elements(stream)? => entries,
            _ => return Err(unexpected(&reply)),
        };
        let mut ack = vec![b"XACK", self.stream.as_bytes(), GROUP.as_bytes()];
        for entry in elements(entries)? {
            if let [Value::Bulk(id), fields] = elements(entry)?
                && let [_, Value::Bulk(payload)] = elements(fields)?
            {
                check.entry(payload)?;
                ack.push(id);
            } else {
                return Err(unexpected(entry));
            }
        }
        put_command(&mut self.connection.output, &ack);
        self.acked = Some(ack.len() - 3);
        Ok(())
    }

    async fn pending(&mut self) -> Result<u64, Error> {
        let summary = self.call("XPENDING", GROUP).await?;
        match elements(&summary)? {
            [Value::Integer(pending), ..] => Ok(pending.unsigned_abs()),
            _ => Err(unexpected(&summary)),
        }
    }

    async fn delete(&mut self) -> Result<(), Error> {
        self.call("DEL", "").await.map(drop)
    }
}
