//! A simulated connection. Its ends move and fail independently, so that a receiver can still be
//! reading a link which its sender has long replaced.

use std::collections::VecDeque;

use belfry_bus::protocol::frame::{self, Control, Frame, MAX_BODY};
use belfry_bus::protocol::{Answer, InboundLink, InterestKey, LinkError, Nanos, PeerKey, Receiver};
use bytes::{Buf, Bytes};

use crate::node::Node;

/// What a socket buffers.
const IN_FLIGHT: usize = 30_000;

/// One direction.
#[derive(Default)]
struct Pipe {
    unwritten: VecDeque<Bytes>,
    in_flight: Vec<u8>,
    arrived: Vec<u8>,
}

impl Pipe {
    fn write(&mut self) {
        while let Some(bytes) = self.unwritten.front_mut() {
            let length = bytes.len().min(IN_FLIGHT - self.in_flight.len());
            self.in_flight.extend_from_slice(&bytes[..length]);
            bytes.advance(length);
            if !bytes.is_empty() {
                return;
            }
            self.unwritten.pop_front();
        }
    }

    /// Returns whether anything came.
    fn read(&mut self, most: usize) -> bool {
        let length = most.min(self.in_flight.len());
        self.arrived.extend_from_slice(&self.in_flight[..length]);
        self.in_flight.drain(..length);
        length > 0
    }

    fn send(&mut self, control: Control) {
        self.unwritten.push_back(frame::encode_control(control));
        self.write();
    }

    fn take_control(&mut self) -> Option<Control> {
        let (frame, length) = frame::decode(&self.arrived, MAX_BODY).unwrap()?;
        let Frame::Control(control) = frame else {
            panic!("{frame:?} is out of place");
        };
        self.arrived.drain(..length);
        Some(control)
    }
}

pub struct Connection {
    pub key: PeerKey,
    /// Node and incarnation.
    pub from: (usize, u64),
    pub to: (usize, u64),
    pub dialer_open: bool,
    pub acceptor_open: bool,
    /// By the world's clock.
    dialled: Nanos,
    linked: bool,
    inbound: Option<InboundLink>,
    /// The acceptor is waiting for its sink, perhaps on a marker.
    wait: Option<Option<u64>>,
    forward: Pipe,
    back: Pipe,
}

impl Connection {
    pub fn dial(key: PeerKey, from: &Node, to: &Node) -> Self {
        let mut forward = Pipe::default();
        forward.send(Control::Hello(
            from.sender.identity().hello(from.now(), None),
        ));
        Self {
            key,
            from: (from.config.node as usize, from.incarnation),
            to: (to.config.node as usize, to.incarnation),
            dialer_open: true,
            acceptor_open: true,
            dialled: from.booted + from.now(),
            linked: false,
            inbound: None,
            wait: None,
            forward,
            back: Pipe::default(),
        }
    }

    /// Loses the end of what is in flight, as a reset does.
    pub fn truncate(&mut self, keep: usize) {
        self.forward.in_flight.truncate(keep);
        self.back.in_flight.clear();
    }

    /// `read` is how much may arrive; 0 stands for a partition.
    pub fn run_dialer(&mut self, node: &mut Node, read: usize) {
        let hung_up = read > 0 && !self.acceptor_open && self.back.in_flight.is_empty();
        if self.dialer_open && (expect_sound(self.dialer_step(node, read)).is_err() || hung_up) {
            self.close_dialer(node);
        }
    }

    pub fn close_dialer(&mut self, node: &mut Node) {
        if std::mem::take(&mut self.dialer_open) && self.linked {
            node.sender.unlinked(self.key);
        }
    }

    fn dialer_step(&mut self, node: &mut Node, read: usize) -> Result<(), LinkError> {
        let (now, asked_at) = (node.now(), self.dialled - node.booted);
        self.back.read(read);
        while let Some(control) = self.back.take_control() {
            match control {
                Control::Hello(hello) => {
                    match node.sender.answered(self.key, &hello, asked_at, now)? {
                        Answer::Peer => self.linked = true,
                        Answer::Alias => return Err(LinkError::Closed),
                    }
                }
                Control::Ack(ack) => node.sender.acknowledged(self.key, &ack, now)?,
                Control::Interest(changes) => {
                    node.retain(&InterestKey::resumable_in(&changes));
                    node.sender.take_interests(self.key, &changes)?;
                }
                other => panic!("{other:?} is out of place"),
            }
        }
        if self.linked {
            node.sender
                .fill(self.key, now, &mut self.forward.unwritten)?;
            self.forward.write();
        } else if u128::from(now - asked_at) > node.config.silence.as_nanos() {
            return Err(LinkError::Silent);
        }
        Ok(())
    }

    pub fn run_acceptor(&mut self, node: &mut Node, read: usize) {
        let drained = self.forward.in_flight.is_empty() && self.wait.is_none();
        let hung_up = read > 0 && !self.dialer_open && drained;
        if self.acceptor_open && (expect_sound(self.acceptor_step(node, read)).is_err() || hung_up)
        {
            self.close_acceptor(node);
        }
    }

    pub fn close_acceptor(&mut self, node: &mut Node) {
        if let Some(link) = self.inbound.take() {
            node.receivers
                .get_mut(&(self.from.0 as u64))
                .unwrap()
                .unlinked(&link, &mut node.announcer);
        }
        self.acceptor_open = false;
    }

    fn acceptor_step(&mut self, node: &mut Node, read: usize) -> Result<(), LinkError> {
        let (now, (peer, incarnation)) = (node.now(), (self.from.0 as u64, self.from.1));
        let observer = &node.observer;
        let receiver = node
            .receivers
            .entry(peer)
            .or_insert_with(|| Receiver::new(peer, &node.config));
        let Some(link) = &mut self.inbound else {
            self.forward.read(read);
            if let Some(Control::Hello(hello)) = self.forward.take_control() {
                let (link, next) = receiver.accept(&node.sender.identity(), hello, now);
                self.inbound = Some(link);
                self.back
                    .send(Control::Hello(node.sender.identity().hello(now, next)));
                // The hello's own journey, the clocks' tolerance, and the span of one frame.
                let slack = (node.booted + now - self.dialled) + now / 1000 + 1_000_000;
                let mut seen = observer.seen.lock();
                seen.backlog_before = seen.backlog_before.min(node.booted.saturating_sub(slack));
            }
            return Ok(());
        };

        let due = match self.wait.take() {
            Some(marker) => {
                observer.seen.lock().passed_markers.extend(marker);
                true
            }
            None => self.forward.read(read),
        };
        if due {
            let progress = receiver.receive(link, &self.forward.arrived, None, now, observer)?;
            self.forward.arrived.drain(..progress.consumed);
            self.wait = progress
                .wait
                .map(|_| observer.history.lock().asked_marker.take());
            if link.is_started() {
                let mut seen = observer.seen.lock();
                seen.linked.insert(peer, incarnation);
                seen.heard_incarnations.insert(incarnation);
                seen.trusted_incarnations.insert(incarnation);
                if receiver.said_goodbye() {
                    node.sender.departed(peer, incarnation, now);
                    node.announcer.forget(peer, now);
                }
            }
        }
        if self.back.unwritten.is_empty() {
            receiver.fill(link, &mut node.announcer, now, &mut self.back.unwritten);
        }
        self.back.write();
        receiver.check(link)
    }
}

/// Faults may end a link, but never make a sound node look broken.
fn expect_sound(result: Result<(), LinkError>) -> Result<(), LinkError> {
    use LinkError::{Closed, Fenced, Removed, Silent};
    assert!(
        matches!(result, Ok(()) | Err(Closed | Fenced | Removed | Silent)),
        "{result:?}"
    );
    result
}
