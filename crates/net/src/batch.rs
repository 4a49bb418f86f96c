//! Sends to many sockets in one system call, through io_uring.

use std::os::fd::RawFd;

use nix::sys::socket::{MsgFlags, send};

/// The most sends that one system call takes.
const RING_ENTRIES: usize = 1024;
/// Fewer sends than this are cheaper one by one.
const RING_FROM: usize = 3;

/// Bytes for a non-blocking socket.
#[derive(Debug)]
pub struct Outgoing<'a> {
    pub socket: RawFd,
    pub bytes: &'a [u8],
    /// How many the socket took. After an error it is 0, and an ordinary write will find out why.
    pub sent: usize,
}

pub struct BatchSender {
    ring: Option<ring::Ring>,
}

impl BatchSender {
    /// Where io_uring is missing or forbidden, as in most containers, each send is a system call.
    pub fn new() -> Self {
        let refused = |error: &_| tracing::debug!(%error, "sending without io_uring");
        Self {
            ring: ring::Ring::new().inspect_err(refused).ok(),
        }
    }

    /// Tries each send once, in order, and never waits. A socket may be in `batch` only once.
    pub fn send(&mut self, batch: &mut [Outgoing<'_>]) {
        for batch in batch.chunks_mut(RING_ENTRIES) {
            match self.ring.take_if(|_| batch.len() >= RING_FROM) {
                Some(ring) => {
                    let failed = |error: &_| tracing::warn!(%error, "giving up on io_uring");
                    self.ring = ring.send(batch).inspect_err(failed).ok();
                }
                None => batch.iter_mut().for_each(|each| {
                    each.sent = send(each.socket, each.bytes, MsgFlags::empty()).unwrap_or(0);
                }),
            }
        }
    }
}

impl Default for BatchSender {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(target_os = "linux")]
mod ring {
    use std::io::{self, ErrorKind};

    use io_uring::{IoUring, opcode, types};

    use super::{MsgFlags, Outgoing, RING_ENTRIES};

    pub struct Ring(IoUring);

    impl Ring {
        pub fn new() -> io::Result<Self> {
            let ring = (IoUring::builder().setup_submit_all()).build(RING_ENTRIES as u32)?;
            Ok(Self(ring))
        }

        /// A failure drops the ring, so that what is left in it is never submitted.
        #[expect(unsafe_code, reason = "the benchmark's chat row gains a quarter")]
        pub fn send(mut self, batch: &mut [Outgoing<'_>]) -> io::Result<Self> {
            let flags = (MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL).bits();
            let mut queue = self.0.submission();
            for (index, Outgoing { socket, bytes, .. }) in (0..).zip(&*batch) {
                let length = u32::try_from(bytes.len()).unwrap_or(u32::MAX);
                let send = opcode::Send::new(types::Fd(*socket), bytes.as_ptr(), length);
                // SAFETY: the kernel reads `bytes` only while this function borrows them. A send
                // with `MSG_DONTWAIT` ends within the call that submits it, and the ring is given
                // back only once every send has ended.
                unsafe { queue.push(&send.flags(flags).build().user_data(index)) }
                    .map_err(io::Error::other)?;
            }
            drop(queue);
            let mut left = batch.len();
            while left > 0 {
                let submitted = self.0.submit_and_wait(left);
                for done in self.0.completion() {
                    batch[done.user_data() as usize].sent = done.result().max(0) as usize;
                    left -= 1;
                }
                match submitted {
                    Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                    _ => {}
                }
            }
            Ok(self)
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod ring {
    use std::io;

    pub enum Ring {}

    impl Ring {
        pub fn new() -> io::Result<Self> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub fn send(self, _: &mut [super::Outgoing<'_>]) -> io::Result<Self> {
            match self {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::fd::AsRawFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn a_full_or_broken_socket_holds_up_no_other_with_or_without_io_uring() {
        for mut sender in [BatchSender::new(), BatchSender { ring: None }] {
            let pairs = [(); 4].map(|()| UnixStream::pair().unwrap());
            let [(full, _), (broken, gone), (_, slow), (_, healthy)] = &pairs;
            (pairs.iter()).for_each(|(ours, _)| ours.set_nonblocking(true).unwrap());
            while (&*full).write(&[0; 4096]).is_ok() {}
            gone.shutdown(std::net::Shutdown::Both).unwrap();
            broken.shutdown(std::net::Shutdown::Write).unwrap();
            let large = vec![7; 32 << 20];
            let texts: [&[u8]; 4] = [b"a", b"b", &large, b"hello"];
            let mut batch = Vec::from_iter(pairs.iter().zip(texts).map(|(pair, bytes)| Outgoing {
                socket: pair.0.as_raw_fd(),
                bytes,
                sent: 0,
            }));
            sender.send(&mut batch);
            assert_eq!([batch[0].sent, batch[1].sent, batch[3].sent], [0, 0, 5]);
            assert!((1..large.len()).contains(&batch[2].sent));
            for (mut theirs, each) in [(slow, &batch[2]), (healthy, &batch[3])] {
                let mut received = vec![0; each.sent];
                theirs.read_exact(&mut received).unwrap();
                assert_eq!(received, each.bytes[..each.sent]);
            }
        }
    }
}
