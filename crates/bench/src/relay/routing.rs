//! What the relay writes to whom. No I/O.
//!
//! Clients send `PING`, `SUBSCRIBE` and `PUBLISH`. Two nodes share one connection, which opens with
//! `PEER`. They pass their clients' commands on unchanged, and answer each with `ACK`.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::rc::Rc;

use belfry_resp::{Replies, put_command, split_command};
use foldhash::HashMap;

/// Never reused.
pub type ConnectionId = usize;

#[derive(Default)]
pub struct Router {
    connections: Vec<Connection>,
    peers: Vec<ConnectionId>,
    /// Clients and peers alike.
    subscribers: HashMap<Vec<u8>, Vec<ConnectionId>>,
    to_write: Vec<ConnectionId>,
}

#[derive(Default)]
struct Connection {
    is_peer: bool,
    is_scheduled: bool,
    unparsed: Vec<u8>,
    output: Vec<u8>,
    channels: Vec<Vec<u8>>,
    /// A client's replies. Each is held for as long as a peer's `unacknowledged` has it too.
    replies: VecDeque<Rc<Vec<u8>>>,
    unacknowledged: VecDeque<(ConnectionId, Rc<Vec<u8>>)>,
}

impl Router {
    pub fn connect(&mut self) -> ConnectionId {
        self.connections.push(Connection::default());
        self.connections.len() - 1
    }

    pub fn greet_peer(&mut self, id: ConnectionId) {
        self.add_peer(id);
        put_command(self.writer(id), &["PEER"]);
    }

    pub fn disconnect(&mut self, id: ConnectionId) {
        for channel in std::mem::take(&mut self.connections[id]).channels {
            let subscribers = self.subscribers.entry(channel).or_default();
            subscribers.retain(|subscriber| *subscriber != id);
        }
    }

    pub fn schedule_write(&mut self, id: ConnectionId) {
        if !self.connections[id].output.is_empty() {
            self.writer(id);
        }
    }

    pub fn take_scheduled(&mut self) -> Vec<ConnectionId> {
        for &id in &self.to_write {
            self.connections[id].is_scheduled = false;
        }
        std::mem::take(&mut self.to_write)
    }

    pub fn output(&self, id: ConnectionId) -> &[u8] {
        &self.connections[id].output
    }

    pub fn written(&mut self, id: ConnectionId, length: usize) {
        self.connections[id].output.drain(..length);
    }

    pub fn receive(&mut self, id: ConnectionId, bytes: &[u8]) -> io::Result<()> {
        let mut input = std::mem::take(&mut self.connections[id].unparsed);
        input.extend_from_slice(bytes);
        let (mut rest, mut arguments) = (&input[..], Vec::new());
        while let Some(later) = split_command(rest, &mut arguments) {
            self.run(id, &rest[..rest.len() - later.len()], &arguments)?;
            rest = later;
        }
        input.drain(..input.len() - rest.len());
        self.connections[id].unparsed = input;
        Ok(())
    }

    fn run(&mut self, id: ConnectionId, command: &[u8], arguments: &[&[u8]]) -> io::Result<()> {
        match *arguments {
            [b"PUBLISH", channel, payload] => self.publish(id, command, channel, payload),
            [b"subscribe", ref channels @ ..] => self.subscribe(id, command, channels),
            [b"PING"] => self.answer(id, command, b"+PONG\r\n".into(), &[]),
            [b"PEER"] => self.add_peer(id),
            [b"ACK"] => {
                let acknowledged = self.connections[id].unacknowledged.pop_front();
                let (client, _) = acknowledged.ok_or(ErrorKind::InvalidData)?;
                self.release_replies(client);
            }
            _ => return Err(ErrorKind::Unsupported.into()),
        }
        Ok(())
    }

    fn add_peer(&mut self, id: ConnectionId) {
        self.connections[id].is_peer = true;
        self.peers.push(id);
    }

    fn publish(&mut self, id: ConnectionId, command: &[u8], channel: &[u8], payload: &[u8]) {
        let mut message = Vec::with_capacity(command.len());
        put_command(&mut message, &[b"message", channel, payload]);
        let (mut peers, mut deliveries) = (Vec::new(), 0);
        for &subscriber in self.subscribers.get(channel).into_iter().flatten() {
            let connection = &mut self.connections[subscriber];
            if connection.is_peer {
                peers.push(subscriber);
            } else {
                (connection.writer(subscriber, &mut self.to_write)).extend_from_slice(&message);
                deliveries += 1;
            }
        }
        let mut reply = Replies::default();
        reply.integer(deliveries);
        self.answer(id, command, reply.bytes, &peers);
    }

    fn subscribe(&mut self, id: ConnectionId, command: &[u8], channels: &[&[u8]]) {
        let mut reply = Replies::default();
        for &channel in channels {
            let subscribers = self.subscribers.entry(channel.into()).or_default();
            if !subscribers.contains(&id) {
                subscribers.push(id);
                self.connections[id].channels.push(channel.into());
            }
            reply.array(3);
            reply.bulk("subscribe");
            reply.bulk(channel);
            reply.count(self.connections[id].channels.len());
        }
        self.answer(id, command, reply.bytes, &self.peers.clone());
    }

    /// A peer gets an ack. A client gets `reply` once `peers` have acknowledged its `command`.
    fn answer(&mut self, id: ConnectionId, command: &[u8], reply: Vec<u8>, peers: &[ConnectionId]) {
        if self.connections[id].is_peer {
            return put_command(self.writer(id), &["ACK"]);
        }
        let reply = Rc::new(reply);
        for &peer in peers {
            self.writer(peer).extend_from_slice(command);
            (self.connections[peer].unacknowledged).push_back((id, Rc::clone(&reply)));
        }
        self.connections[id].replies.push_back(reply);
        self.release_replies(id);
    }

    fn release_replies(&mut self, id: ConnectionId) {
        let is_acknowledged = |reply: &mut Rc<_>| Rc::strong_count(reply) == 1;
        while let Some(reply) = self.connections[id].replies.pop_front_if(is_acknowledged) {
            self.writer(id).extend_from_slice(&reply);
        }
    }

    fn writer(&mut self, id: ConnectionId) -> &mut Vec<u8> {
        self.connections[id].writer(id, &mut self.to_write)
    }
}

impl Connection {
    /// Its output, which will be written at the end of this turn.
    fn writer(&mut self, id: ConnectionId, to_write: &mut Vec<ConnectionId>) -> &mut Vec<u8> {
        if !std::mem::replace(&mut self.is_scheduled, true) {
            to_write.push(id);
        }
        &mut self.output
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_publish_is_answered_only_after_the_subscribers_node_acknowledges_it() {
        let [mut here, mut there] = [(); 2].map(|()| Router::default());
        let [link, client] = [(); 2].map(|()| here.connect().max(there.connect()));
        let pass = |from: &mut Router, to: &mut Router| {
            to.receive(link, from.output(link)).unwrap();
            from.written(link, from.output(link).len());
        };
        let send = |to: &mut Router, words: &[&str]| {
            let mut command = Vec::new();
            put_command(&mut command, words);
            to.receive(client, &command).unwrap();
        };
        there.greet_peer(link);
        send(&mut there, &["subscribe", "news"]);
        pass(&mut there, &mut here);
        send(&mut here, &["PUBLISH", "news", "hello"]);
        pass(&mut here, &mut there);
        assert!(there.output(client).ends_with(b"hello\r\n"));
        assert_eq!(here.output(client), b"");
        pass(&mut there, &mut here);
        assert_eq!(here.output(client), b":0\r\n");
    }
}
