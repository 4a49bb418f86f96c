//! A buffered socket, plain or TLS.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;

use crate::error::Error;
use crate::target::Target;

const READ_BYTES: usize = 256 << 10;

thread_local! {
    /// A connection holds a read buffer only while it has part of a message. The rest take turns
    /// with the buffer on top, which stays in the CPU's cache.
    static SPARE_BUFFERS: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

trait Socket: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Socket for T {}

pub struct Connection {
    socket: Box<dyn Socket>,
    unparsed: Option<Vec<u8>>,
    pub output: Vec<u8>,
    written: usize,
}

impl Connection {
    /// With `greets_first`, the server sends a line in the clear before anything else.
    pub async fn open(target: &Target, address: &str, greets_first: bool) -> Result<Self, Error> {
        let socket = dial(target, address, greets_first).await;
        Ok(Self {
            socket: socket.map_err(|error| Error::connect(address, error))?,
            unparsed: None,
            output: Vec::new(),
            written: 0,
        })
    }

    /// Ready once all of `output` is sent.
    pub fn poll_send(&mut self, context: &mut Context) -> Poll<Result<(), Error>> {
        while self.written < self.output.len() {
            let rest = &self.output[self.written..];
            self.written += ready!(Pin::new(&mut self.socket).poll_write(context, rest))?;
        }
        ready!(Pin::new(&mut self.socket).poll_flush(context))?;
        self.output.clear();
        self.written = 0;
        Poll::Ready(Ok(()))
    }

    /// Reads once. `parse` gets all unparsed input and the output, and says how much it has used.
    pub fn poll_receive(
        &mut self,
        context: &mut Context,
        parse: impl FnOnce(&[u8], &mut Vec<u8>) -> Result<usize, Error>,
    ) -> Poll<Result<(), Error>> {
        let spare = || SPARE_BUFFERS.with_borrow_mut(Vec::pop).unwrap_or_default();
        let mut input = self.unparsed.take().unwrap_or_else(spare);
        input.reserve(READ_BYTES);
        let read = pin!(self.socket.read_buf(&mut input)).poll(context)?;
        match read {
            Poll::Ready(0) => return Poll::Ready(Err(Error::Closed)),
            Poll::Ready(_) => drop(input.drain(..parse(&input, &mut self.output)?)),
            Poll::Pending => {}
        }
        if input.is_empty() {
            SPARE_BUFFERS.with_borrow_mut(|spares| spares.push(input));
        } else {
            self.unparsed = Some(input);
        }
        read.map(|_| Ok(()))
    }

    /// Sends and receives until one read has been parsed.
    pub async fn exchange(
        &mut self,
        mut parse: impl FnMut(&[u8], &mut Vec<u8>) -> Result<usize, Error>,
    ) -> Result<(), Error> {
        poll_fn(|context| {
            let _still_sending = self.poll_send(context)?;
            self.poll_receive(context, &mut parse)
        })
        .await
    }
}

async fn dial(target: &Target, address: &str, greets_first: bool) -> io::Result<Box<dyn Socket>> {
    let mut socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    // Ends with a reset, or a few runs with many clients would leave all ports in TIME_WAIT.
    socket.set_zero_linger()?;
    if greets_first {
        let mut greeting = Vec::with_capacity(1024);
        while !greeting.ends_with(b"\n") && socket.read_buf(&mut greeting).await? > 0 {}
    }
    let Some(tls) = &target.credentials.tls else {
        return Ok(Box::new(socket));
    };
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    Ok(Box::new(
        tls.connect(host.trim_matches(['[', ']']), socket).await?,
    ))
}
