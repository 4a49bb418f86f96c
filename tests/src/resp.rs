//! A RESP client that hides nothing.

use std::io;
use std::net::SocketAddr;

use belfry_resp::{Value, put_command};
use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::within;

const READ_SIZE: usize = 64 * 1024;

pub fn bulk(data: impl AsRef<[u8]>) -> Value {
    Value::Bulk(data.as_ref().to_vec())
}

/// An array of bulk strings.
pub fn array(items: &[impl AsRef<[u8]>]) -> Value {
    Value::Array(items.iter().map(bulk).collect())
}

pub fn ok() -> Value {
    Value::Simple("OK".into())
}

#[derive(Debug)]
pub struct Resp<S = TcpStream> {
    stream: S,
    input: BytesMut,
}

impl Resp {
    pub async fn try_connect(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Self::over(stream))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Resp<S> {
    /// Speaks RESP over any stream, such as a TLS one.
    pub fn over(stream: S) -> Self {
        let input = BytesMut::new();
        Self { stream, input }
    }

    /// The stream, without any input that was read and not yet parsed.
    pub fn into_stream(self) -> S {
        self.stream
    }

    /// Sends a command and reads one value.
    pub async fn call(&mut self, command: &[impl AsRef<[u8]>]) -> Value {
        self.send(command).await;
        self.read().await
    }

    pub async fn try_call(&mut self, command: &[impl AsRef<[u8]>]) -> io::Result<Value> {
        self.try_send_raw(&encode([command])).await?;
        self.try_read().await
    }

    /// Sends all the commands at once, then reads one value for each.
    pub async fn pipeline<A: AsRef<[u8]>>(&mut self, commands: &[impl AsRef<[A]>]) -> Vec<Value> {
        self.send_raw(&encode(commands.iter().map(AsRef::as_ref)))
            .await;
        let mut replies = Vec::new();
        for _ in commands {
            replies.push(self.read().await);
        }
        replies
    }

    pub async fn send(&mut self, command: &[impl AsRef<[u8]>]) {
        self.send_raw(&encode([command])).await;
    }

    pub async fn send_raw(&mut self, bytes: &[u8]) {
        let sent = within("the node to take input", self.try_send_raw(bytes)).await;
        sent.expect("writing to the node");
    }

    pub async fn try_send_raw(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes).await?;
        self.stream.flush().await
    }

    /// The next reply or push.
    pub async fn read(&mut self) -> Value {
        let value = within("a RESP reply", self.try_read()).await;
        value.expect("reading from the node")
    }

    /// The next reply or push, or an error once the connection has ended. Safe to cancel.
    pub async fn try_read(&mut self) -> io::Result<Value> {
        loop {
            if let Some((value, length)) = Value::parse(&self.input).expect("well-formed RESP") {
                self.input.advance(length);
                return Ok(value);
            }
            self.input.reserve(READ_SIZE);
            if self.stream.read_buf(&mut self.input).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    /// All the values that come before the node closes the connection.
    pub async fn read_until_closed(&mut self) -> Vec<Value> {
        let mut values = Vec::new();
        within("the node to close the connection", async {
            while let Ok(value) = self.try_read().await {
                values.push(value);
            }
        })
        .await;
        values
    }
}

fn encode<'a, A: AsRef<[u8]> + 'a>(commands: impl IntoIterator<Item = &'a [A]>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for command in commands {
        put_command(&mut bytes, command);
    }
    bytes
}
