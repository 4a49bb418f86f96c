//! String values.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;

use crate::Blob;

const CHUNK: usize = 8 * 1024;
/// About what a new version of a chunked string copies of its list of chunks.
const CHUNK_LIST_COPY: usize = 4096;
/// A log entry's buffer may hold a megabyte or two of other writes, which a slice keeps alive.
const SLICE_FROM: usize = 4 << 20;
static ZEROS: LazyLock<Blob> = LazyLock::new(|| [0; CHUNK].into());

/// An immutable string. Snapshots and watchers keep old versions, so a large one that is changed in
/// part is cut into chunks that its versions share; else each `APPEND` would copy all of it.
#[derive(Debug, Clone)]
pub struct Text(Form);

#[derive(Debug, Clone)]
enum Form {
    Whole(Blob),
    Sliced(Arc<Bytes>),
    Chunked(Arc<imbl::Vector<Blob>>),
}

#[derive(Debug, Clone, Copy)]
pub enum TextRef<'a> {
    Whole(&'a [u8]),
    /// Every chunk but the last is [`CHUNK`] bytes long.
    Chunked(&'a imbl::Vector<Blob>),
}

impl<T: Into<Blob>> From<T> for Text {
    fn from(bytes: T) -> Self {
        Self(Form::Whole(bytes.into()))
    }
}

impl Text {
    /// Shares `source` if `bytes` are a large slice of it and nearly all of it, and else copies them.
    pub(crate) fn from_slice_of(source: &Bytes, bytes: &[u8]) -> Self {
        let is_large = bytes.len() >= SLICE_FROM.max(source.len() - source.len() / 8);
        match is_large && source.as_ptr_range().contains(&bytes.as_ptr()) {
            true => Self(Form::Sliced(Arc::new(source.slice_ref(bytes)))),
            false => bytes.into(),
        }
    }

    #[inline]
    pub fn borrowed(&self) -> TextRef<'_> {
        match &self.0 {
            Form::Whole(bytes) => TextRef::Whole(bytes),
            Form::Sliced(bytes) => TextRef::Whole(bytes),
            Form::Chunked(chunks) => TextRef::Chunked(chunks),
        }
    }

    /// How many clones of it there are.
    #[inline]
    pub(crate) fn holders(&self) -> usize {
        match &self.0 {
            Form::Whole(bytes) => Arc::strong_count(bytes),
            Form::Sliced(bytes) => Arc::strong_count(bytes),
            Form::Chunked(chunks) => Arc::strong_count(chunks),
        }
    }

    /// Whether it is chunked, and something else holds this version too.
    pub(crate) fn shares_chunks(&self) -> bool {
        matches!(self.0, Form::Chunked(_)) && self.holders() > 1
    }
}

impl<'a> TextRef<'a> {
    #[inline]
    pub fn len(self) -> usize {
        match self {
            Self::Whole(bytes) => bytes.len(),
            Self::Chunked(chunks) => chunks
                .last()
                .map_or(0, |last| (chunks.len() - 1) * CHUNK + last.len()),
        }
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    pub fn bytes(self) -> Cow<'a, [u8]> {
        self.slice(0..self.len())
    }

    pub(crate) fn slice(self, range: Range<usize>) -> Cow<'a, [u8]> {
        let chunks = match self {
            Self::Whole(bytes) => return Cow::Borrowed(&bytes[range]),
            Self::Chunked(chunks) => chunks,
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
    pub(crate) fn patched(self, offset: usize, data: &[u8]) -> (Text, usize) {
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
        let (mut chunks, changed) = match self {
            Self::Whole(_) => (imbl::Vector::new(), 0..new_len.div_ceil(CHUNK)),
            Self::Chunked(chunks) => (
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
        let copied = changed.len() * CHUNK + CHUNK_LIST_COPY;
        (Text(Form::Chunked(Arc::new(chunks))), copied)
    }
}
