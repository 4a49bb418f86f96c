//! Redis's protocol.

use belfry_resp::{Value, put_command};

use super::text::{Dialect, Layout};
use crate::connection::Connection;
use crate::error::Error;
use crate::shape::Subscription;
use crate::target::{Protocol, Target};
use crate::tracker::Tracker;

pub struct Resp;

/// The letter that starts the names of a kind of subscription's command and deliveries.
fn letter(tracker: &Tracker) -> &'static str {
    match tracker.shape.subscription {
        Subscription::Channel => "",
        Subscription::Shard => "s",
        Subscription::Prefix | Subscription::Suffix | Subscription::Infix => "p",
    }
}

fn bulk(text: &str) -> String {
    format!("${}\r\n{text}\r\n", text.len())
}

/// What comes before a channel, and between that and its payload.
fn framing(tracker: &Tracker) -> (String, String) {
    let (channel, payload) = (tracker.names.channel(0).len(), tracker.shape.bytes);
    (format!("${channel}\r\n"), format!("\r\n${payload}\r\n"))
}

impl Dialect for Resp {
    const GREETS_FIRST: bool = false;
    const ANSWERS_PUBLISH: bool = true;

    fn hello(target: &Target, out: &mut Vec<u8>) -> usize {
        let mut commands = Vec::new();
        if let Some(password) = &target.credentials.password {
            commands.push(vec!["AUTH", &target.credentials.user, password]);
        }
        if target.protocol == Protocol::Resp3 {
            commands.push(vec!["HELLO", "3"]);
        }
        commands.push(vec!["PING"]);
        for command in &commands {
            put_command(out, command);
        }
        commands.len()
    }

    fn subscribe(tracker: &Tracker, channels: &[u32], out: &mut Vec<u8>) -> usize {
        let mut command = vec![format!("{}subscribe", letter(tracker))];
        let name = |&channel: &u32| tracker.names.subscription(channel);
        command.extend(channels.iter().map(name));
        put_command(out, &command);
        channels.len()
    }

    fn publish(tracker: &Tracker) -> (String, String) {
        let command = bulk(match tracker.shape.subscription {
            Subscription::Shard => "SPUBLISH",
            _ => "PUBLISH",
        });
        let (before_channel, before_payload) = framing(tracker);
        (format!("*3\r\n{command}{before_channel}"), before_payload)
    }

    fn delivery(target: &Target, tracker: &Tracker) -> Layout {
        let aggregate = match target.protocol {
            Protocol::Resp3 => '>',
            _ => '*',
        };
        let (elements, pattern) = match tracker.shape.subscription.is_pattern() {
            true => (4, bulk(&tracker.names.subscription(0))),
            false => (3, String::new()),
        };
        let kind = bulk(&format!("{}message", letter(tracker)));
        let (before_channel, before_payload) = framing(tracker);
        let gaps = [pattern.len() + before_channel.len(), before_payload.len()];
        Layout::new(tracker, &format!("{aggregate}{elements}\r\n{kind}"), gaps)
    }

    #[inline]
    fn control(input: &[u8], replies: &mut usize, _: &mut Vec<u8>) -> Result<Option<usize>, Error> {
        let length = match input {
            // The usual answer to a publish.
            [b':', _, b'\r', b'\n', ..] => 4,
            _ => match Value::parse(input).map_err(|_| Error::unexpected(input))? {
                Some((Value::Error(text), _)) => return Err(Error::Refused(text)),
                Some((Value::Array(items) | Value::Push(items), _))
                    if !matches!(items.last(), Some(Value::Integer(_))) =>
                {
                    return Err(Error::unexpected(input));
                }
                Some((_, length)) => length,
                None => return Ok(None),
            },
        };
        *replies += 1;
        Ok(Some(length))
    }
}

/// Sends the connection's output, and reads at least `count` replies, of which none is an error.
pub async fn read_replies(connection: &mut Connection, count: usize) -> Result<Vec<Value>, Error> {
    let mut replies = Vec::with_capacity(count);
    while replies.len() < count {
        let parse = |input: &[u8], _: &mut _| {
            let mut used = 0;
            while let Some((reply, length)) =
                Value::parse(&input[used..]).map_err(|_| Error::unexpected(&input[used..]))?
            {
                used += length;
                match reply {
                    Value::Error(error) => return Err(Error::refused(error)),
                    reply => replies.push(reply),
                }
            }
            Ok(used)
        };
        connection.exchange(parse).await?;
    }
    Ok(replies)
}
