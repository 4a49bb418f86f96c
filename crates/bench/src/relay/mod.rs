//! The benchmark's yardstick: a relay that makes only the system calls that a delivery needs.
//!
//! One thread reads each ready socket once, and then sends all output in one batch. As in belfry, a
//! publish is answered when the nodes with a subscriber have acknowledged it. There are no patterns,
//! limits, replay or heartbeats.

mod routing;

use std::io::{self, ErrorKind, Read};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;

use belfry_net::{BatchSender, Outgoing};
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};

use self::routing::{ConnectionId, Router};

const LISTENER: Token = Token(usize::MAX);
const READ_BYTES: usize = 256 << 10;

struct Relay {
    poll: Poll,
    sockets: Vec<Option<TcpStream>>,
    router: Router,
    sender: BatchSender,
}

/// Listens at `address`, and links with `peers`, which must be listening. Returns only on failure.
pub fn serve(address: SocketAddr, peers: &[SocketAddr]) -> io::Result<()> {
    let mut relay = Relay {
        poll: Poll::new()?,
        sockets: Vec::new(),
        router: Router::default(),
        sender: BatchSender::new(),
    };
    for peer in peers {
        let socket = std::net::TcpStream::connect(peer)?;
        socket.set_nonblocking(true)?;
        let id = relay.add(TcpStream::from_std(socket))?;
        relay.router.greet_peer(id);
    }
    let mut listener = TcpListener::bind(address)?;
    (relay.poll.registry()).register(&mut listener, LISTENER, Interest::READABLE)?;
    let (mut events, mut buffer) = (Events::with_capacity(1024), vec![0; READ_BYTES]);
    loop {
        match relay.poll.poll(&mut events, None) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            polled => polled?,
        }
        for event in &events {
            let Token(id) = event.token();
            if event.token() == LISTENER {
                while let Ok((socket, _)) = listener.accept() {
                    relay.add(socket)?;
                }
            } else if event.is_read_closed()
                || event.is_readable() && relay.read(id, &mut buffer).is_err()
            {
                relay.close(id);
            } else {
                relay.router.schedule_write(id);
            }
        }
        relay.write_all();
    }
}

impl Relay {
    fn add(&mut self, mut socket: TcpStream) -> io::Result<ConnectionId> {
        let id = self.router.connect();
        socket.set_nodelay(true)?;
        let interest = Interest::READABLE | Interest::WRITABLE;
        (self.poll.registry()).register(&mut socket, Token(id), interest)?;
        self.sockets.push(Some(socket));
        Ok(id)
    }

    fn close(&mut self, id: ConnectionId) {
        self.sockets[id] = None;
        self.router.disconnect(id);
    }

    /// A short read has emptied the socket, so no read is spent on finding that out.
    fn read(&mut self, id: ConnectionId, buffer: &mut [u8]) -> io::Result<()> {
        let mut socket = self.sockets[id].as_ref().ok_or(ErrorKind::NotConnected)?;
        let mut length = buffer.len();
        while length == buffer.len() {
            length = match socket.read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
                read => read?,
            };
            self.router.receive(id, &buffer[..length])?;
        }
        Ok(())
    }

    /// What a socket does not take waits for its next event.
    fn write_all(&mut self) {
        let mut ids = self.router.take_scheduled();
        ids.retain(|id| self.sockets[*id].is_some());
        let mut batch = Vec::from_iter(ids.iter().filter_map(|&id| {
            Some(Outgoing {
                socket: self.sockets[id].as_ref()?.as_raw_fd(),
                bytes: self.router.output(id),
                sent: 0,
            })
        }));
        self.sender.send(&mut batch);
        let sent = Vec::from_iter(batch.iter().map(|each| each.sent));
        for (id, sent) in ids.into_iter().zip(sent) {
            self.router.written(id, sent);
        }
    }
}
