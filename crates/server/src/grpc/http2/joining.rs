//! h2 writes and flushes each DATA frame of 256 bytes or more alone. This joins such a frame to the
//! next when more is likely to follow.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use smallvec::SmallVec;
use tokio::io::AsyncWrite;

/// The largest frame that a client takes unless it says otherwise, as those in Go and Java do not.
const USUAL_FRAME_BYTES: usize = 9 + (16 << 10);
/// With the frame that follows them, these fill one write of 64 KiB.
const HELD_BYTES: usize = 3 * USUAL_FRAME_BYTES;
const TYPE_OFFSET: usize = 3;
const HEADERS_TYPE: u8 = 1;

#[derive(Default)]
pub(super) struct Joiner {
    held: Vec<u8>,
    skips_next_flush: bool,
}

impl Joiner {
    pub(super) fn poll_write(
        &mut self,
        stream: &mut (impl AsyncWrite + Unpin),
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let length = slices.iter().map(|slice| slice.len()).sum();
        // Trailers follow the headers and data of a unary response.
        let is_answer =
            matches!(slices, [head, _, ..] if head.get(TYPE_OFFSET) == Some(&HEADERS_TYPE));
        self.skips_next_flush =
            (is_answer || length == USUAL_FRAME_BYTES) && self.held.len() + length <= HELD_BYTES;
        if self.skips_next_flush {
            if self.held.is_empty() {
                // If nothing follows after all, the next poll flushes.
                context.waker().wake_by_ref();
                self.held
                    .reserve(if is_answer { length } else { HELD_BYTES });
            }
            (slices.iter()).for_each(|slice| self.held.extend_from_slice(slice));
            return Poll::Ready(Ok(length));
        }
        match ready!(self.poll_write_held(stream, context, slices))? {
            0 => Pin::new(stream).poll_write_vectored(context, slices),
            written => Poll::Ready(Ok(written)),
        }
    }

    pub(super) fn skips_flush(&mut self) -> bool {
        std::mem::take(&mut self.skips_next_flush)
    }

    /// Writes all that is held, and gives how much of `following` went with it.
    pub(super) fn poll_write_held(
        &mut self,
        stream: &mut (impl AsyncWrite + Unpin),
        context: &mut Context<'_>,
        following: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        while !self.held.is_empty() {
            let mut all = SmallVec::<[_; 4]>::from_slice(&[IoSlice::new(&self.held)]);
            all.extend_from_slice(following);
            let written = ready!(Pin::new(&mut *stream).poll_write_vectored(context, &all))?;
            drop(all);
            match written.checked_sub(self.held.len()) {
                Some(beyond) => {
                    self.held = Vec::new();
                    return Poll::Ready(Ok(beyond));
                }
                None if written == 0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                None => drop(self.held.drain(..written)),
            }
        }
        Poll::Ready(Ok(0))
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    /// Takes as many bytes of each write as `room` says, and is blocked at 0.
    struct Recorder<F> {
        room: F,
        writes: Vec<Vec<u8>>,
    }

    impl<F: FnMut() -> usize + Unpin> AsyncWrite for Recorder<F> {
        fn poll_write_vectored(
            mut self: Pin<&mut Self>,
            _: &mut Context<'_>,
            slices: &[IoSlice<'_>],
        ) -> Poll<io::Result<usize>> {
            let bytes = slices.iter().flat_map(|slice| slice.iter().copied());
            match (self.room)() {
                0 => Poll::Pending,
                room => Poll::Ready(Ok(self.writes.push_mut(bytes.take(room).collect()).len())),
            }
        }

        fn poll_write(
            self: Pin<&mut Self>,
            _: &mut Context<'_>,
            _: &[u8],
        ) -> Poll<io::Result<usize>> {
            unreachable!("all writes are vectored")
        }

        fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }

        fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }
    }

    fn writes_of(frames: &[Vec<u8>], room: impl FnMut() -> usize + Unpin) -> Vec<Vec<u8>> {
        let (mut joiner, context) = (Joiner::default(), &mut Context::from_waker(Waker::noop()));
        let writes = Vec::new();
        let mut stream = Recorder { room, writes };
        for mut frame in frames.iter().map(Vec::as_slice) {
            while !frame.is_empty() {
                let slices = <[_; 2]>::from(frame.split_at(frame.len().min(9))).map(IoSlice::new);
                if let Poll::Ready(written) = joiner.poll_write(&mut stream, context, &slices) {
                    frame = &frame[written.unwrap()..];
                }
            }
        }
        while (joiner.poll_write_held(&mut stream, context, &[])).is_pending() {}
        stream.writes
    }

    #[test]
    fn full_frames_share_writes_and_keep_their_order_however_the_socket_takes_them() {
        let full = vec![vec![0; USUAL_FRAME_BYTES]; 9];
        assert_eq!(writes_of(&full, || usize::MAX).len(), 3);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            let frames = Vec::from_iter((0..8).map(|number| {
                vec![number; [20, 300, USUAL_FRAME_BYTES, 30_000][random.usize(..4)]]
            }));
            let writes = writes_of(&frames, || random.usize(..3) * random.usize(..20_000));
            assert!(writes.concat() == frames.concat());
        }
    }
}
