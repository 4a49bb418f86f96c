//! Bounds what a connection can make the node hold before it has authenticated.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use belfry_net::Stream;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

/// Room for the largest headers that hyper takes, and so for any credentials.
const UNAUTHENTICATED_BYTES: usize = 32 * 1024;

/// HTTP/2's windows and stream limit are fixed before the first call, and are generous. So reading
/// pauses after a few bytes, until a call has authenticated.
pub(super) struct ReadLimited {
    stream: Stream,
    allowance: Option<Allowance>,
}

struct Allowance {
    left: usize,
    authenticated: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl ReadLimited {
    pub(super) fn new(stream: Stream, authenticated: CancellationToken) -> Self {
        let allowance = Some(Allowance {
            left: UNAUTHENTICATED_BYTES,
            authenticated: Box::pin(authenticated.cancelled_owned()),
        });
        Self { stream, allowance }
    }
}

impl AsyncRead for ReadLimited {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, allowance } = self.get_mut();
        allowance.take_if(|allowance| allowance.authenticated.as_mut().poll(context).is_ready());
        let Some(Allowance { left, .. }) = allowance else {
            return Pin::new(stream).poll_read(context, buffer);
        };
        if *left == 0 {
            return Poll::Pending;
        }
        let mut part = ReadBuf::new(buffer.initialize_unfilled_to(buffer.remaining().min(*left)));
        ready!(Pin::new(stream).poll_read(context, &mut part))?;
        let length = part.filled().len();
        *left -= length;
        buffer.advance(length);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ReadLimited {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
