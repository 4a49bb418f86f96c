//! A connection, with or without TLS.

use std::io::{self, IoSlice, Read};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::pin::Pin;
use std::task::{Context, Poll};

use smallvec::SmallVec;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

/// Up to this size, the slices of a write are joined into one.
const JOIN_BYTES: usize = 4096;

/// TLS buffers what is written, so a writer must flush. On a plain stream that is free.
#[derive(Debug)]
pub enum Stream {
    Plain(TcpStream),
    /// Boxed, so that plain connections do not pay for its size.
    Tls(Box<TlsStream<TcpStream>>),
}

impl Stream {
    pub(crate) fn tls(stream: impl Into<TlsStream<TcpStream>>) -> Self {
        Self::Tls(Box::new(stream.into()))
    }

    /// Whether the other side has shown a valid certificate.
    pub fn is_certified(&self) -> bool {
        matches!(self, Self::Tls(tls) if tls.get_ref().1.peer_certificates().is_some())
    }

    /// The socket underneath, for its addresses and options.
    pub fn tcp(&self) -> &TcpStream {
        match self {
            Self::Plain(tcp) => tcp,
            Self::Tls(tls) => tls.get_ref().0,
        }
    }

    /// For writing to it directly, unless it has TLS.
    pub fn plain_descriptor(&self) -> Option<RawFd> {
        matches!(self, Self::Plain(_)).then(|| self.tcp().as_raw_fd())
    }

    /// Reads plain bytes that the runtime may not have noticed yet. Anything else, the end and
    /// errors included, gives 0 and is left to the next ordinary read.
    pub fn read_if_arrived(&self, buffer: &mut [u8]) -> usize {
        match self {
            Self::Plain(tcp) => (&*SockRef::from(tcp)).read(buffer).unwrap_or(0),
            Self::Tls(_) => 0,
        }
    }

    /// Has the current runtime watch the socket, in place of the one that opened it.
    pub fn move_to_this_runtime(mut self) -> io::Result<Self> {
        let tcp = match &mut self {
            Self::Plain(tcp) => tcp,
            Self::Tls(tls) => tls.get_mut().0,
        };
        *tcp = TcpStream::from_std(tcp.as_fd().try_clone_to_owned()?.into())?;
        Ok(self)
    }
}

impl From<TcpStream> for Stream {
    fn from(tcp: TcpStream) -> Self {
        Self::Plain(tcp)
    }
}

macro_rules! delegate {
    ($stream:ident.$method:ident($($argument:ident),+)) => {
        match $stream.get_mut() {
            Stream::Plain(tcp) => Pin::new(tcp).$method($($argument),+),
            Stream::Tls(tls) => Pin::new(&mut **tls).$method($($argument),+),
        }
    };
}

impl AsyncRead for Stream {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        delegate!(self.poll_read(cx, buffer))
    }
}

impl AsyncWrite for Stream {
    #[inline]
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        delegate!(self.poll_write(cx, bytes))
    }

    #[inline]
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        // A plain send is cheaper in the kernel than a vectored write, by more than a small copy.
        match slices {
            [only] => self.poll_write(cx, only),
            _ if slices.iter().map(|slice| slice.len()).sum::<usize>() <= JOIN_BYTES => {
                let mut joined = SmallVec::<[u8; JOIN_BYTES]>::new();
                slices
                    .iter()
                    .for_each(|slice| joined.extend_from_slice(slice));
                self.poll_write(cx, &joined)
            }
            _ => delegate!(self.poll_write_vectored(cx, slices)),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        delegate!(self.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        delegate!(self.poll_shutdown(cx))
    }
}
