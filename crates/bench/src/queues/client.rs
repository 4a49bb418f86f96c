//! A connection that sends commands and reads whole replies.

use belfry_resp::{Value, put_command};

use crate::connection::Connection;
use crate::error::Error;
use crate::target::Target;
use crate::wire::resp::{Resp, read_replies};
use crate::wire::text::open;

pub struct Client(Connection);

impl Client {
    pub async fn open(target: &Target, turn: usize) -> Result<Self, Error> {
        Ok(Self(open::<Resp>(target, target.address(turn)).await?))
    }

    /// The command leaves when replies are next read.
    pub fn send(&mut self, words: &[&[u8]]) {
        put_command(&mut self.0.output, words);
    }

    /// At least `count` replies or messages.
    pub async fn replies(&mut self, count: usize) -> Result<Vec<Value>, Error> {
        read_replies(&mut self.0, count).await
    }

    pub async fn call(&mut self, words: &[&[u8]]) -> Result<Value, Error> {
        self.send(words);
        Ok(self.replies(1).await?.remove(0))
    }

    /// Voids the run unless the command's reply is `expected`.
    pub async fn expect(&mut self, words: &[&[u8]], expected: i64) -> Result<(), Error> {
        expect(&self.call(words).await?, expected)
    }
}

pub fn expect(reply: &Value, expected: i64) -> Result<(), Error> {
    match *reply == Value::Integer(expected) {
        true => Ok(()),
        false => Err(Error::WrongReply {
            expected: expected.to_string(),
            got: format!("{reply:?}"),
        }),
    }
}

/// The bulk strings of a reply, however they are nested.
pub fn strings(reply: Value) -> Vec<Vec<u8>> {
    match reply {
        Value::Bulk(data) => vec![data],
        Value::Array(elements) => elements.into_iter().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}
