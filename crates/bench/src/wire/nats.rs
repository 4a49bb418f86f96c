//! NATS's protocol.

use std::time::Duration;

use futures_util::future::try_join_all;
use memchr::memmem;
use serde_json::json;
use tokio::time::timeout;

use super::text::{Dialect, Layout, open};
use crate::error::Error;
use crate::target::Target;
use crate::tracker::Tracker;

pub struct Nats;

impl Dialect for Nats {
    const GREETS_FIRST: bool = true;
    const ANSWERS_PUBLISH: bool = false;

    fn hello(target: &Target, out: &mut Vec<u8>) -> usize {
        let options = match (
            target.credentials.user.as_str(),
            &target.credentials.password,
        ) {
            ("default", token) => json!({"verbose": false, "auth_token": token}),
            (user, password) => json!({"verbose": false, "user": user, "pass": password}),
        };
        out.extend(format!("CONNECT {options}\r\nPING\r\n").bytes());
        1
    }

    fn subscribe(Tracker { names, .. }: &Tracker, channels: &[u32], out: &mut Vec<u8>) -> usize {
        for &channel in channels {
            let (subject, id) = (names.subscription(channel), names.number(channel));
            out.extend(format!("SUB {subject} {id}\r\n").bytes());
        }
        out.extend(b"PING\r\n");
        1
    }

    fn publish(tracker: &Tracker) -> (String, String) {
        ("PUB ".to_owned(), format!(" {}\r\n", tracker.shape.bytes))
    }

    fn delivery(_: &Target, tracker: &Tracker) -> Layout {
        let before_payload = format!(" {} {}\r\n", tracker.names.number(0), tracker.shape.bytes);
        Layout::new(tracker, "MSG ", [0, before_payload.len()])
    }

    fn control(
        input: &[u8],
        replies: &mut usize,
        out: &mut Vec<u8>,
    ) -> Result<Option<usize>, Error> {
        let Some(end) = memchr::memchr(b'\n', input) else {
            return Ok(None);
        };
        match input[..end].trim_ascii_end() {
            b"PONG" => *replies += 1,
            b"PING" => out.extend(b"PONG\r\n"),
            [b'I', b'N', b'F', b'O', ..] => {}
            error @ [b'-', ..] => {
                return Err(Error::Refused(String::from_utf8_lossy(error).into()));
            }
            other => return Err(Error::unexpected(other)),
        }
        Ok(Some(end + 1))
    }
}

/// A node tells its peers of subscriptions in order. So once a later subscription on each node has
/// heard from every node, all the earlier ones are known everywhere.
pub async fn await_routes(target: &Target) -> Result<(), Error> {
    let addresses = || target.addresses.iter();
    let pairs = addresses().flat_map(|from| addresses().map(move |to| (from, to)));
    try_join_all(pairs.map(|(from, to)| await_route(target, from, to))).await?;
    Ok(())
}

async fn await_route(target: &Target, from: &str, to: &str) -> Result<(), Error> {
    const RETRY: Duration = Duration::from_millis(5);
    let subject = format!("route.{}", fastrand::u64(..));
    let mut sender = open::<Nats>(target, from).await?;
    let mut listener = open::<Nats>(target, to).await?;
    listener.output = format!("SUB {subject} 1\r\n").into();
    let mut heard = false;
    while !heard {
        sender.output = format!("PUB {subject} 0\r\n\r\nPING\r\n").into();
        sender.exchange(|input, _| Ok(input.len())).await?;
        let listen = listener.exchange(|input, _| {
            heard = memmem::find(input, subject.as_bytes()).is_some();
            Ok(input.len())
        });
        timeout(RETRY, listen).await.unwrap_or(Ok(()))?;
    }
    Ok(())
}
