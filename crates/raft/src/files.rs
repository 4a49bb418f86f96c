//! What the log and the snapshots both need of files.

use std::fs::DirBuilder;
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use bytes::Bytes;
use prost::Message;

pub fn invalid(reason: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.to_string())
}

/// Runs disk or CPU work away from the thread that sends heartbeats.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Makes a directory that the machine's other users cannot read, unless it exists.
pub fn create_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Writes the length twice, once inverted, so that a damaged one is not believed.
pub fn write_length(length: usize, mut output: impl Write) -> io::Result<()> {
    let length = u32::try_from(length).map_err(io::Error::other)?;
    output.write_all([length, !length].map(u32::to_le_bytes).as_flattened())
}

pub fn write_framed(message: &impl Message, mut output: impl Write) -> io::Result<()> {
    let body = message.encode_to_vec();
    write_length(body.len(), &mut output)?;
    output.write_all(&body)
}

pub fn read_framed<M: Message + Default>(mut input: impl Read) -> io::Result<M> {
    let length = u32::from_le_bytes(read_array(&mut input)?);
    if length != !u32::from_le_bytes(read_array(&mut input)?) {
        return Err(invalid("a record has a wrong length"));
    }
    // Zeroed pages cost nothing until they are read into.
    let mut body = vec![0; length as usize];
    input.read_exact(&mut body)?;
    Ok(M::decode(Bytes::from(body))?)
}

pub fn read_array<const N: usize>(mut input: impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes)?;
    Ok(bytes)
}

/// Keeps the CRC-32 of what passes through.
pub struct Checksummed<T> {
    pub inner: T,
    hasher: crc32fast::Hasher,
}

impl<T> Checksummed<T> {
    pub fn new(inner: T) -> Self {
        let hasher = crc32fast::Hasher::new();
        Self { inner, hasher }
    }

    pub fn checksum(&self) -> u32 {
        self.hasher.clone().finalize()
    }
}

impl<W: Write> Write for Checksummed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl<R: Read> Read for Checksummed<R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let read = self.inner.read(bytes)?;
        self.hasher.update(&bytes[..read]);
        Ok(read)
    }
}
