//! Decides what each frame from a server makes the mirror send. It does no I/O.

use std::collections::VecDeque;

use belfry_resp::put_command;
use foldhash::HashSet;

use super::channels::Channels;
use super::echo::{EchoFilter, Message, MissingEcho};
use crate::Error;
use crate::frames::take_bulk;
use crate::topology::Topology;

/// The links are belfry's, and then one for each shard of Redis. A cluster spreads a plain publish
/// to all its nodes, so the first shard carries those.
const BELFRY: usize = 0;
const REDIS: usize = 1;

const MAX_UNSENT: usize = 128 << 20;
/// Errors which mean that the server, not the command, is the wrong one.
const WRONG_SERVER: [&str; 5] = ["MOVED", "ASK", "CLUSTERDOWN", "LOADING", "MASTERDOWN"];

enum Awaited {
    /// With its digest, if an echo will come.
    Publish(Option<u128>),
    Patterns,
    ShardSubscribe(Box<[u8]>),
    ShardUnsubscribe,
    Pong,
}

#[derive(Default)]
pub(super) struct Link {
    address: String,
    pub output: Vec<u8>,
    pub sent: usize,
    awaited: VecDeque<Awaited>,
    /// Messages that the server has accepted.
    pub published: u64,
}

impl Link {
    fn send(&mut self, command: &[&[u8]], awaited: Awaited) {
        put_command(&mut self.output, command);
        self.awaited.push_back(awaited);
    }

    pub(super) fn is_waiting(&self) -> bool {
        !self.awaited.is_empty()
    }

    fn publish(&mut self, message: Message, digest: Option<u128>) {
        let header: &[u8] = match message.is_shard {
            true => b"*3\r\n$8\r\nSPUBLISH\r\n",
            false => b"*3\r\n$7\r\nPUBLISH\r\n",
        };
        self.output.extend_from_slice(header);
        self.output.extend_from_slice(message.encoded);
        self.awaited.push_back(Awaited::Publish(digest));
    }

    /// Frees what has been sent, and fails if too much is left.
    pub(super) fn trim(&mut self) -> Result<(), Error> {
        let unsent = self.output.len() - self.sent;
        if self.sent >= unsent {
            self.output.drain(..self.sent);
            self.output.shrink_to((2 * unsent).max(1 << 20));
            self.sent = 0;
        }
        match unsent {
            ..=MAX_UNSENT => Ok(()),
            _ => Err(Error::Overflow(self.address.clone())),
        }
    }
}

pub(super) struct Router {
    pub links: Vec<Link>,
    /// One for each link. belfry's is not used.
    echoes: Vec<EchoFilter>,
    topology: Topology,
    channels: Channels,
    /// Those that both sides have been asked for.
    shard_channels: HashSet<Box<[u8]>>,
    pongs_awaited: usize,
    /// How many commands were refused, and the last error.
    pub refused: Option<(u64, Error)>,
}

impl Router {
    pub(super) fn new(belfry: &str, topology: Topology, channels: Channels) -> Self {
        let addresses = [belfry]
            .into_iter()
            .chain(topology.shards.iter().map(String::as_str));
        let link = |address: &str| Link {
            address: address.to_owned(),
            ..Link::default()
        };
        let mut links: Vec<_> = addresses.map(link).collect();
        for pattern in channels.patterns() {
            for link in [BELFRY, REDIS] {
                links[link].send(&[b"PSUBSCRIBE", pattern], Awaited::Patterns);
            }
        }
        Self {
            echoes: links.iter().map(|_| EchoFilter::default()).collect(),
            links,
            topology,
            channels,
            shard_channels: HashSet::default(),
            pongs_awaited: 0,
            refused: None,
        }
    }

    pub(super) fn add_shard_channel(&mut self, channel: &[u8]) {
        if self.shard_channels.insert(channel.into()) {
            for link in [BELFRY, REDIS + self.topology.shard_of(channel)] {
                let awaited = Awaited::ShardSubscribe(channel.into());
                self.links[link].send(&[b"SSUBSCRIBE", channel], awaited);
            }
        }
    }

    pub(super) fn remove_shard_channel(&mut self, channel: &[u8]) {
        if self.shard_channels.remove(channel) {
            for link in [BELFRY, REDIS + self.topology.shard_of(channel)] {
                self.links[link].send(&[b"SUNSUBSCRIBE", channel], Awaited::ShardUnsubscribe);
            }
        }
    }

    /// A server's pong follows all that was published there before, and the answers to all that
    /// the mirror has sent.
    pub(super) fn ping(&mut self) {
        self.pongs_awaited += self.links.len();
        for link in &mut self.links {
            link.send(&[b"PING"], Awaited::Pong);
        }
    }

    pub(super) fn awaits_pongs(&self) -> bool {
        self.pongs_awaited > 0
    }

    pub(super) fn receive(&mut self, link: usize, frame: &[u8]) -> Result<(), Error> {
        let [b'>', _, b'\r', b'\n', elements @ ..] = frame else {
            return self.reply(link, frame);
        };
        let mut encoded = elements;
        let next = |rest: &mut _| {
            take_bulk(rest).ok_or_else(|| Error::Unexpected(self.links[link].address.clone()))
        };
        match next(&mut encoded)? {
            b"pmessage" => {
                let (pattern, channel) = (next(&mut encoded)?, next(&mut { encoded })?);
                if !self.channels.crosses_for(pattern, channel) {
                    return Ok(());
                }
                self.message(
                    link,
                    channel,
                    Message {
                        is_shard: false,
                        encoded,
                    },
                )
            }
            b"smessage" => {
                let channel = next(&mut { encoded })?;
                self.message(
                    link,
                    channel,
                    Message {
                        is_shard: true,
                        encoded,
                    },
                )
            }
            b"sunsubscribe" => match self.links[link].awaited.pop_front() {
                Some(Awaited::ShardUnsubscribe) => Ok(()),
                _ => Err(Error::ShardMoved(self.links[link].address.clone())),
            },
            b"psubscribe" | b"ssubscribe" => self.reply(link, frame),
            _ => Ok(()),
        }
    }

    fn message(&mut self, link: usize, channel: &[u8], message: Message) -> Result<(), Error> {
        if link == BELFRY {
            let to = match message.is_shard {
                false => REDIS,
                true if self.shard_channels.contains(channel) => {
                    REDIS + self.topology.shard_of(channel)
                }
                // It has just been given up, for lack of subscribers.
                true => return Ok(()),
            };
            self.links[to].publish(message, Some(message.digest()));
            return Ok(());
        }
        let unanswered = match self.links[link].awaited.front() {
            Some(Awaited::Publish(digest)) => *digest,
            _ => None,
        };
        let forward = |message: Message| self.links[BELFRY].publish(message, None);
        let outcome = self.echoes[link].message(message, unanswered, forward);
        outcome.map_err(|MissingEcho| Error::NoEcho(self.links[link].address.clone()))
    }

    fn reply(&mut self, link: usize, frame: &[u8]) -> Result<(), Error> {
        let Link {
            address,
            awaited,
            published,
            ..
        } = &mut self.links[link];
        let awaited = awaited
            .pop_front()
            .ok_or_else(|| Error::Unexpected(address.clone()))?;
        if let Some(text) = frame.strip_prefix(b"-") {
            return self.refusal(
                link,
                awaited,
                &String::from_utf8_lossy(text.trim_ascii_end()),
            );
        }
        match awaited {
            Awaited::Publish(digest) => {
                *published += 1;
                let outcome = digest.map_or(Ok(()), |digest| self.echoes[link].published(digest));
                outcome.map_err(|MissingEcho| Error::NoEcho(address.clone()))?;
            }
            Awaited::Pong => self.pongs_awaited -= 1,
            _ => {}
        }
        Ok(())
    }

    fn refusal(&mut self, link: usize, awaited: Awaited, text: &str) -> Result<(), Error> {
        let error = Error::Refused {
            address: self.links[link].address.clone(),
            text: text.to_owned(),
        };
        match awaited {
            _ if WRONG_SERVER.iter().any(|code| text.starts_with(code)) => return Err(error),
            Awaited::Patterns | Awaited::Pong => return Err(error),
            Awaited::Publish(_) => {
                self.echoes[link].release(|message| self.links[BELFRY].publish(message, None));
            }
            Awaited::ShardSubscribe(channel) => drop(self.shard_channels.remove(&channel)),
            Awaited::ShardUnsubscribe => return Ok(()),
        }
        let earlier = self.refused.take().map_or(0, |(count, _)| count);
        self.refused = Some((earlier + 1, error));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn router(patterns: &[&str]) -> Router {
        let patterns = patterns.iter().map(|pattern| pattern.as_bytes().to_vec());
        let channels = Channels::new(patterns.collect(), Vec::new()).unwrap();
        let mut router = Router::new("belfry", Topology::standalone("redis".into()), channels);
        for link in &mut router.links {
            link.output.clear();
            link.awaited.clear();
        }
        router
    }

    fn command(words: &[&str]) -> Vec<u8> {
        let mut frame = Vec::new();
        put_command(&mut frame, words);
        frame
    }

    fn push(words: &[&str]) -> Vec<u8> {
        [b">", &command(words)[1..]].concat()
    }

    #[test]
    fn a_message_that_matches_two_patterns_crosses_once_and_not_back() {
        let mut router = router(&["a*", "*b"]);
        let copies = ["*b", "a*"].map(|pattern| push(&["pmessage", pattern, "ab", "hi"]));
        copies
            .iter()
            .for_each(|copy| router.receive(BELFRY, copy).unwrap());
        assert_eq!(
            router.links[REDIS].output,
            command(&["PUBLISH", "ab", "hi"])
        );

        router.receive(REDIS, b":2\r\n").unwrap();
        copies
            .iter()
            .for_each(|copy| router.receive(REDIS, copy).unwrap());
        assert_eq!(router.links[BELFRY].output, b"");

        copies
            .iter()
            .for_each(|copy| router.receive(REDIS, copy).unwrap());
        assert_eq!(
            router.links[BELFRY].output,
            command(&["PUBLISH", "ab", "hi"])
        );
    }

    #[test]
    fn key_events_stay_on_their_side() {
        let mut router = router(&[]);
        for link in [BELFRY, REDIS] {
            let event = push(&["pmessage", "*", "__keyevent@0__:set", "k"]);
            router.receive(link, &event).unwrap();
        }
        assert!(router.links.iter().all(|link| link.output.is_empty()));
    }

    #[test]
    fn a_refused_message_is_counted_but_a_moved_slot_ends_the_session() {
        let mut router = router(&[]);
        for _ in 0..2 {
            router
                .receive(BELFRY, &push(&["pmessage", "*", "c", "m"]))
                .unwrap();
        }
        router.receive(REDIS, b"-NOPERM no\r\n").unwrap();
        assert!(matches!(router.refused, Some((1, _))));
        assert!(router.receive(REDIS, b"-MOVED 1 other:1\r\n").is_err());
        let moved = router.receive(REDIS, &push(&["sunsubscribe", "c", "0"]));
        assert!(matches!(moved, Err(Error::ShardMoved(_))));
    }

    #[test]
    fn what_waits_for_a_slow_server_is_bounded() {
        let mut router = router(&[]);
        let message = push(&["pmessage", "*", "c", &"x".repeat(MAX_UNSENT / 8)]);
        for sent in 1..=8 {
            router.receive(REDIS, &message).unwrap();
            assert_eq!(router.links[BELFRY].trim().is_ok(), sent < 8);
        }
    }
}
