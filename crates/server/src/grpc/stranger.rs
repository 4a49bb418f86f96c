//! Bounds what a connection can make the node hold before it has authenticated.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use belfry_net::Stream;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

/// Room for the largest headers that hyper takes, and so for any credentials.
const STRANGER_BYTES: usize = 32 * 1024;

/// HTTP/2's windows and stream limit are fixed before the first call, and are generous. So reading
/// pauses after a few bytes, until a call has authenticated.
pub(super) struct Rationed {
    stream: Stream,
    ration: Option<Ration>,
}

struct Ration {
    left: usize,
    authenticated: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl Rationed {
    pub(super) fn new(stream: Stream, authenticated: CancellationToken) -> Self {
        let ration = Some(Ration {
            left: STRANGER_BYTES,
            authenticated: Box::pin(authenticated.cancelled_owned()),
        });
        Self { stream, ration }
    }
}

impl AsyncRead for Rationed {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, ration } = self.get_mut();
        ration.take_if(|ration| ration.authenticated.as_mut().poll(context).is_ready());
        let Some(Ration { left, .. }) = ration else {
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

impl AsyncWrite for Rationed {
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
