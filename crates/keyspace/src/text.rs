//! String values.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use crate::Blob;

const CHUNK: usize = 8 * 1024;
static ZEROS: LazyLock<Blob> = LazyLock::new(|| [0; CHUNK].into());

/// An immutable string. Snapshots and watchers keep old versions, so a large one that is changed in
/// part is cut into chunks that its versions share; else each `APPEND` would copy all of it.
#[derive(Debug, Clone)]
pub struct Text(Form);

#[derive(Debug, Clone)]
enum Form {
    Whole(Blob),
    /// Every chunk but the last is [`CHUNK`] bytes long.
    Chunked(Arc<imbl::Vector<Blob>>),
}

impl<T: Into<Blob>> From<T> for Text {
    fn from(bytes: T) -> Self {
        Self(Form::Whole(bytes.into()))
    }
}

impl Text {
    pub fn len(&self) -> usize {
        match &self.0 {
            Form::Whole(bytes) => bytes.len(),
            Form::Chunked(chunks) => chunks
                .last()
                .map_or(0, |last| (chunks.len() - 1) * CHUNK + last.len()),
        }
    }

    #[inline]
    pub(crate) fn warm(&self) {
        if let Form::Whole(bytes) = &self.0 {
            std::hint::black_box(Arc::strong_count(bytes));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn bytes(&self) -> Cow<'_, [u8]> {
        self.slice(0..self.len())
    }

    pub(crate) fn slice(&self, range: Range<usize>) -> Cow<'_, [u8]> {
        let chunks = match &self.0 {
            Form::Whole(bytes) => return Cow::Borrowed(&bytes[range]),
            Form::Chunked(chunks) => chunks,
        };
        let mut bytes = Vec::with_capacity(range.len());
        while bytes.len() < range.len() {
            let at = range.start + bytes.len();
            let rest = &chunks[at / CHUNK][at % CHUNK..];
            bytes.extend_from_slice(&rest[..rest.len().min(range.end - at)]);
        }
        Cow::Owned(bytes)
    }

    /// This string with `data` written at `offset`, after zeros if it was shorter, and how many
    /// bytes of the result are not shared with this one.
    pub(crate) fn patched(&self, offset: usize, data: &[u8]) -> (Self, usize) {
        let (old_len, end) = (self.len(), offset + data.len());
        let new_len = old_len.max(end);
        let piece = |index: usize| -> Blob {
            let (from, to) = (index * CHUNK, new_len.min((index + 1) * CHUNK));
            if old_len <= from && from + CHUNK <= offset {
                return ZEROS.clone();
            }
            let mut piece = self.slice(from.min(old_len)..to.min(old_len)).into_owned();
            piece.resize(to - from, 0);
            let (start, stop) = (offset.max(from), end.min(to));
            if start < stop {
                piece[start - from..stop - from]
                    .copy_from_slice(&data[start - offset..stop - offset]);
            }
            piece.into()
        };
        if new_len <= CHUNK {
            return (piece(0).into(), new_len);
        }
        let (mut chunks, changed) = match &self.0 {
            Form::Whole(_) => (imbl::Vector::new(), 0..new_len.div_ceil(CHUNK)),
            Form::Chunked(chunks) => (
                imbl::Vector::clone(chunks),
                offset.min(old_len) / CHUNK..end.div_ceil(CHUNK),
            ),
        };
        for index in changed.clone() {
            match chunks.get_mut(index) {
                Some(chunk) => *chunk = piece(index),
                None => chunks.push_back(piece(index)),
            }
        }
        (Self(Form::Chunked(Arc::new(chunks))), changed.len() * CHUNK)
    }
}
