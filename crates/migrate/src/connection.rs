//! A connection to Redis or to belfry's Redis port.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use belfry_resp::{Value, put_command};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::endpoint::host_of;
use crate::frames::Frames;
use crate::{Endpoint, Error};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);

trait Socket: AsyncRead + AsyncWrite + Unpin + Send + Sync {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Socket for T {}

/// Encoded commands, to be sent together.
#[derive(Default)]
pub(crate) struct Pipeline {
    bytes: Vec<u8>,
    count: usize,
}

impl Pipeline {
    pub(crate) fn add(&mut self, command: &[&[u8]]) -> &mut Self {
        put_command(&mut self.bytes, command);
        self.count += 1;
        self
    }

    pub(crate) fn select(&mut self, db: u32) -> &mut Self {
        self.add(&[b"SELECT", db.to_string().as_bytes()])
    }

    pub(crate) fn count(&self) -> usize {
        self.count
    }
}

pub(crate) struct Connection {
    pub address: String,
    socket: Box<dyn Socket>,
    pub frames: Frames,
    pub bytes_read: usize,
}

impl Connection {
    /// Connects to the first of the endpoint's addresses that answers.
    pub(crate) async fn open(endpoint: &Endpoint) -> Result<Self, Error> {
        let mut outcome = Err(Error::Url("there is no address"));
        for address in &endpoint.addresses {
            outcome = Self::open_at(endpoint, address).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    pub(crate) async fn open_at(endpoint: &Endpoint, address: &str) -> Result<Self, Error> {
        let failed = |cause| Error::Connect {
            address: address.to_owned(),
            cause,
        };
        let opening = async {
            let mut connection = Self {
                address: address.to_owned(),
                socket: dial(endpoint, address).await.map_err(failed)?,
                frames: Frames::default(),
                bytes_read: 0,
            };
            let user = endpoint.user.as_deref().unwrap_or("default").as_bytes();
            match &endpoint.password {
                Some(password) => {
                    connection
                        .call(&[b"AUTH", user, password.as_bytes()])
                        .await?
                }
                None => connection.call(&[b"PING"]).await?,
            };
            Ok(connection)
        };
        let outcome = timeout(CONNECT_TIMEOUT, opening).await;
        outcome.unwrap_or_else(|_| Err(failed(ErrorKind::TimedOut.into())))
    }

    /// Ready once `bytes` is sent from `sent` on.
    pub(crate) fn poll_send(
        &mut self,
        context: &mut Context,
        bytes: &[u8],
        sent: &mut usize,
    ) -> Poll<Result<(), Error>> {
        while *sent < bytes.len() {
            let written = ready!(Pin::new(&mut self.socket).poll_write(context, &bytes[*sent..]));
            *sent += written.map_err(|cause| self.lost(cause))?;
        }
        let flushed = Pin::new(&mut self.socket).poll_flush(context);
        flushed.map_err(|cause| self.lost(cause))
    }

    /// Reads once, into `frames`.
    pub(crate) fn poll_receive(&mut self, context: &mut Context) -> Poll<Result<(), Error>> {
        let read = ready!(pin!(self.socket.read_buf(self.frames.buffer())).poll(context));
        match read.map_err(|cause| self.lost(cause))? {
            0 => return Poll::Ready(Err(self.lost(io::Error::other("the server closed it")))),
            length => self.bytes_read += length,
        }
        Poll::Ready(Ok(()))
    }

    /// One reply for each command, which may be an error.
    pub(crate) async fn run(&mut self, pipeline: &Pipeline) -> Result<Vec<Value>, Error> {
        let (mut replies, mut sent) = (Vec::with_capacity(pipeline.count), 0);
        while replies.len() < pipeline.count {
            match self.frames.next().map(|frame| frame.map(Value::parse)) {
                Ok(Some(Ok(Some((reply, _))))) => replies.push(reply),
                Ok(None) => {
                    let exchange = poll_fn(|context| {
                        let _still_sending = self.poll_send(context, &pipeline.bytes, &mut sent)?;
                        self.poll_receive(context)
                    });
                    let outcome = timeout(SILENCE_TIMEOUT, exchange).await;
                    outcome.map_err(|_| self.lost(ErrorKind::TimedOut.into()))??;
                }
                _ => return Err(self.unexpected()),
            }
        }
        Ok(replies)
    }

    /// The same, but fails if any reply is or holds an error.
    pub(crate) async fn run_all(&mut self, pipeline: &Pipeline) -> Result<Vec<Value>, Error> {
        let replies = self.run(pipeline).await?;
        match first_error(&replies) {
            Some(text) => Err(self.refused(text)),
            None => Ok(replies),
        }
    }

    pub(crate) async fn call(&mut self, command: &[&[u8]]) -> Result<Value, Error> {
        Ok(self
            .run_all(Pipeline::default().add(command))
            .await?
            .remove(0))
    }

    /// Calls, and reads the reply with `parse`.
    pub(crate) async fn query<T>(
        &mut self,
        command: &[&[u8]],
        parse: impl FnOnce(Value) -> Option<T>,
    ) -> Result<T, Error> {
        parse(self.call(command).await?).ok_or_else(|| self.unexpected())
    }

    pub(crate) fn refused(&self, text: &str) -> Error {
        Error::Refused {
            address: self.address.clone(),
            text: text.to_owned(),
        }
    }

    pub(crate) fn unexpected(&self) -> Error {
        Error::Unexpected(self.address.clone())
    }

    pub(crate) fn lost(&self, cause: io::Error) -> Error {
        let address = self.address.clone();
        Error::Lost { address, cause }
    }
}

pub(crate) fn first_error(replies: &[Value]) -> Option<&str> {
    replies.iter().find_map(|reply| match reply {
        Value::Error(text) => Some(text.as_str()),
        Value::Array(replies) => first_error(replies),
        _ => None,
    })
}

async fn dial(endpoint: &Endpoint, address: &str) -> io::Result<Box<dyn Socket>> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    // What is unsent when a connection is given up must not arrive later.
    socket.set_zero_linger()?;
    Ok(match &endpoint.tls {
        Some(tls) => Box::new(tls.connect(host_of(address), socket).await?),
        None => Box::new(socket),
    })
}
