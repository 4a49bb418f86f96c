//! Part of a response, as h2 holds it until it is written.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::IoSlice;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Poll;

use belfry_proto::encoded::Encoded;
use bytes::{Buf, BufMut, Bytes};
use futures_util::task::AtomicWaker;

use super::framing::HEADER_BYTES;

/// About what h2 needs to keep a frame.
const FRAME_OVERHEAD: usize = 256;
/// A smaller piece is copied, since h2 writes at most 16 pieces at once.
const SHARE_BYTES: usize = 8 * 1024;

/// What h2 holds of one response.
#[derive(Default)]
pub(super) struct Unwritten {
    bytes: AtomicUsize,
    waker: AtomicWaker,
}

impl Unwritten {
    pub(super) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub(super) async fn at_most(&self, bytes: usize) {
        poll_fn(|context| {
            self.waker.register(context.waker());
            match self.bytes() <= bytes {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        })
        .await;
    }
}

/// gRPC messages end to end, each behind its header.
#[derive(Default)]
pub(super) struct Messages {
    pieces: VecDeque<Bytes>,
    /// It follows the pieces.
    copied: Vec<u8>,
    length: usize,
}

impl Messages {
    pub(super) fn len(&self) -> usize {
        self.length
    }

    /// `may_share` says whether large pieces may stay where they are until they are written. It is
    /// told the length of all messages so far.
    pub(super) fn add(&mut self, Encoded(pieces): Encoded, may_share: impl FnOnce(usize) -> bool) {
        let length: usize = pieces.iter().map(Bytes::len).sum();
        self.length += HEADER_BYTES + length;
        let may_share = length >= SHARE_BYTES && may_share(self.length);
        let is_shared = |piece: &Bytes| may_share && piece.len() >= SHARE_BYTES;
        let to_copy = pieces.iter().take_while(|piece| !is_shared(piece));
        (self.copied).reserve(HEADER_BYTES + to_copy.map(Bytes::len).sum::<usize>());
        self.copied.put_u8(0);
        self.copied.put_u32(length as u32);
        for piece in pieces {
            if is_shared(&piece) {
                self.seal();
                self.pieces.push_back(piece);
            } else {
                self.copied.extend_from_slice(&piece);
            }
        }
    }

    fn seal(&mut self) {
        if !self.copied.is_empty() {
            let copied = std::mem::take(&mut self.copied);
            self.pieces.push_back(copied.into());
        }
    }

    pub(super) fn into_chunk(mut self, unwritten: &Arc<Unwritten>) -> Chunk {
        if self.pieces.is_empty() {
            return Chunk::of(self.copied.into(), unwritten);
        }
        self.seal();
        Chunk::new(Bytes::new(), self.pieces, self.length, unwritten)
    }
}

/// Counts as unwritten until h2 drops it.
pub(super) struct Chunk {
    /// Apart from the others, so that a chunk of one piece needs no list.
    first: Bytes,
    rest: VecDeque<Bytes>,
    remaining: usize,
    size: usize,
    unwritten: Arc<Unwritten>,
}

impl Chunk {
    pub(super) fn of(data: Bytes, unwritten: &Arc<Unwritten>) -> Self {
        let length = data.len();
        Self::new(data, VecDeque::new(), length, unwritten)
    }

    fn new(first: Bytes, rest: VecDeque<Bytes>, length: usize, total: &Arc<Unwritten>) -> Self {
        let size = length + FRAME_OVERHEAD;
        total.bytes.fetch_add(size, Relaxed);
        let mut chunk = Self {
            first,
            rest,
            remaining: length,
            size,
            unwritten: Arc::clone(total),
        };
        chunk.advance(0);
        chunk
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.unwritten.bytes.fetch_sub(self.size, Relaxed);
        self.unwritten.waker.wake();
    }
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn chunk(&self) -> &[u8] {
        &self.first
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let pieces = [&self.first].into_iter().chain(&self.rest);
        let pieces = pieces.filter(|piece| !piece.is_empty());
        let filled = slices.iter_mut().zip(pieces);
        filled
            .map(|(slice, piece)| *slice = IoSlice::new(piece))
            .count()
    }

    fn advance(&mut self, mut count: usize) {
        self.remaining -= count;
        while count >= self.first.len()
            && let Some(next) = self.rest.pop_front()
        {
            count -= std::mem::replace(&mut self.first, next).len();
        }
        self.first.advance(count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_reads_as_its_framed_messages_whatever_is_shared() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let (mut messages, mut expected) = (Messages::default(), Vec::new());
            for _ in 0..random.usize(1..4) {
                let pieces = Vec::from_iter((0..random.usize(..4)).map(|_| {
                    let length = [0, 9, SHARE_BYTES + 1][random.usize(..3)];
                    Bytes::from_iter((0..length).map(|_| random.u8(..)))
                }));
                expected.put_u8(0);
                expected.put_u32(pieces.concat().len() as u32);
                expected.extend(pieces.concat());
                messages.add(Encoded(pieces), |_| random.bool());
            }
            let unwritten = Arc::default();
            let (mut chunk, mut rest) = (messages.into_chunk(&unwritten), &expected[..]);
            while !rest.is_empty() {
                let mut slices = [IoSlice::new(&[]); 32];
                let count = chunk.chunks_vectored(&mut slices);
                assert!(slices[..count].iter().flat_map(|it| it.iter()).eq(rest));
                assert!(!chunk.chunk().is_empty() && rest.starts_with(chunk.chunk()));
                let step = random.usize(1..=rest.len());
                chunk.advance(step);
                rest.advance(step);
                assert_eq!(chunk.remaining(), rest.len());
            }
            assert!(unwritten.bytes() > expected.len());
            drop(chunk);
            assert_eq!(unwritten.bytes(), 0);
        }
    }
}
