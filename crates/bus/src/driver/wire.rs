//! A stream with its two buffers.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use belfry_proto::peer::BusHello;
use bytes::{Buf, Bytes};
use smallvec::SmallVec;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::poll_read_buf;

use crate::protocol::LinkError;
use crate::protocol::frame::{self, Control, Frame, MAX_HELLO};

const MIN_READ: usize = 4 << 10;
/// The input buffer doubles up to this size while reads fill it, and past it only for one frame.
const MAX_READ: usize = 256 << 10;

pub(super) struct Wire<S> {
    stream: S,
    pub input: Vec<u8>,
    pub output: VecDeque<Bytes>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Wire<S> {
    pub fn new(stream: S) -> Self {
        Self {
            stream,
            input: Vec::with_capacity(MIN_READ),
            output: VecDeque::new(),
        }
    }

    /// Adds one read to the input.
    pub fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<Result<(), LinkError>> {
        self.input.reserve(MIN_READ);
        if ready!(poll_read_buf(
            Pin::new(&mut self.stream),
            context,
            &mut self.input
        ))? == 0
        {
            return Poll::Ready(Err(LinkError::Closed));
        }
        if self.input.len() == self.input.capacity() && self.input.len() < MAX_READ {
            self.input.reserve(self.input.len());
        }
        Poll::Ready(Ok(()))
    }

    pub fn consume(&mut self, length: usize) {
        self.input.drain(..length);
        if length > 0 && self.input.len() < MAX_READ {
            self.input.shrink_to(2 * MAX_READ);
        }
    }

    /// Writes all of the output.
    pub fn poll_write(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.output.is_empty() {
            let mut written = {
                let slices: SmallVec<[_; 64]> = self
                    .output
                    .iter()
                    .map(|bytes| IoSlice::new(bytes))
                    .collect();
                ready!(Pin::new(&mut self.stream).poll_write_vectored(context, &slices))?
            };
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            while let Some(done) = self.output.pop_front_if(|bytes| bytes.len() <= written) {
                written -= done.len();
            }
            if let Some(partial) = self.output.front_mut() {
                partial.advance(written);
            }
        }
        Pin::new(&mut self.stream).poll_flush(context)
    }

    pub async fn write_hello(&mut self, hello: BusHello) -> io::Result<()> {
        self.output
            .push_back(frame::encode_control(Control::Hello(hello)));
        poll_fn(|context| self.poll_write(context)).await
    }

    pub async fn read_hello(&mut self) -> Result<BusHello, LinkError> {
        loop {
            match frame::decode(&self.input, MAX_HELLO)? {
                Some((Frame::Control(Control::Hello(hello)), length)) => {
                    self.consume(length);
                    return Ok(hello);
                }
                Some(_) => return Err(LinkError::Malformed("it did not start with a hello")),
                None => poll_fn(|context| self.poll_read(context)).await?,
            }
        }
    }
}
