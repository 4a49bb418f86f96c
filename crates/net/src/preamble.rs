//! How every connection between nodes begins, after TLS if there is any.
//!
//! ```text
//! dialer    "BLFY", version (1), purpose (1), length (2), advertised address, nonce (32)
//! acceptor  verdict (1), nonce (32)
//! dialer    HMAC-SHA256(secret, "dialer" + all of the above but the verdict)
//! acceptor  verdict (1), HMAC-SHA256(secret, "acceptor" + the same)
//! ```
//!
//! The dialer proves itself first, so that merely connecting earns nothing to guess the secret
//! against. Without a secret the key is empty.

use std::io;

use ring::hmac;
use ring::rand::{self, SystemRandom};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::Stream;

const MAGIC: [u8; 4] = *b"BLFY";
const VERSION: u8 = 1;
const HEADER: usize = 8;
/// A DNS name, a colon and a port.
const MAX_ADDRESS: usize = 253 + 6;

const ACCEPTED: u8 = b'+';
const OTHER_VERSION: u8 = b'v';
const OTHER_SECRET: u8 = b's';

/// The first byte of TLS's alert and handshake records.
const TLS_RECORDS: [u8; 2] = [21, 22];
const TLS_MISMATCH: &str = "the other side speaks TLS, but this node has no peer-tls-cert";
const NOT_A_PEER: &str = "the other side is not a belfry node's peer connection";
const SECRET_MISMATCH: &str = "the two nodes' cluster secrets differ";

type Nonce = [u8; 32];
type Proof = [u8; 32];

/// What a connection between nodes will carry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// Published messages.
    Bus = 1,
    /// gRPC: Raft and peer queries.
    Rpc = 2,
}

/// What a dialer says of itself. Nothing is proven until the handshake ends.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Preamble {
    pub purpose: Purpose,
    /// The dialer's advertised address.
    pub from: String,
}

impl Preamble {
    /// Reads the first bytes that a dialer sent. `None` means that more are needed.
    pub fn parse(bytes: &[u8]) -> io::Result<Option<Self>> {
        let Some((header, rest)) = bytes.split_first_chunk() else {
            return Ok(None);
        };
        let (purpose, length) = parse_header(header)?;
        match rest.get(..length) {
            None => Ok(None),
            Some(from) if from.iter().all(u8::is_ascii_graphic) => Ok(Some(Self {
                purpose,
                from: String::from_utf8_lossy(from).into(),
            })),
            Some(_) => Err(invalid(NOT_A_PEER)),
        }
    }

    fn encode(&self) -> Vec<u8> {
        let length = u16::try_from(self.from.len()).unwrap_or(u16::MAX);
        let kind = [VERSION, self.purpose as u8];
        [
            &MAGIC[..],
            &kind,
            &length.to_be_bytes(),
            self.from.as_bytes(),
        ]
        .concat()
    }
}

fn parse_header(header: &[u8; HEADER]) -> io::Result<(Purpose, usize)> {
    let [magic @ .., version, purpose, high, low] = *header;
    if magic != MAGIC {
        return Err(other_protocol(magic[0]));
    }
    if version != VERSION {
        let problem = format!("the dialer speaks peer protocol {version}, this node {VERSION}");
        return Err(io::Error::new(io::ErrorKind::Unsupported, problem));
    }
    let length = usize::from(u16::from_be_bytes([high, low]));
    let mut purposes = [Purpose::Bus, Purpose::Rpc].into_iter();
    match purposes.find(|known| *known as u8 == purpose) {
        Some(purpose) if length <= MAX_ADDRESS => Ok((purpose, length)),
        _ => Err(invalid(NOT_A_PEER)),
    }
}

/// The dialer's half.
pub(crate) async fn offer(stream: &mut Stream, key: &hmac::Key, own: &Preamble) -> io::Result<()> {
    let mut transcript = own.encode();
    transcript.extend(nonce()?);
    send(stream, &transcript).await?;
    expect_acceptance(stream).await?;
    receive(stream, &mut transcript, size_of::<Nonce>()).await?;
    let proof = hmac::sign(key, &signed("dialer", &transcript));
    send(stream, proof.as_ref()).await?;
    expect_acceptance(stream).await?;
    let proof = receive_proof(stream).await?;
    hmac::verify(key, &signed("acceptor", &transcript), &proof).map_err(|_| denied(SECRET_MISMATCH))
}

/// The acceptor's half, for a dialer with any of `keys`. It reads no byte past the handshake.
pub(crate) async fn answer(stream: &mut Stream, keys: &[hmac::Key]) -> io::Result<Preamble> {
    let mut header = [0; HEADER];
    stream.read_exact(&mut header).await?;
    let length = match parse_header(&header) {
        Ok((_, length)) => length,
        Err(error) if error.kind() == io::ErrorKind::Unsupported => {
            return refuse(stream, OTHER_VERSION, error).await;
        }
        Err(error) => return Err(error),
    };
    let mut transcript = header.to_vec();
    receive(stream, &mut transcript, length + size_of::<Nonce>()).await?;
    let preamble = Preamble::parse(&transcript)?.ok_or_else(|| invalid(NOT_A_PEER))?;

    let challenge = nonce()?;
    transcript.extend(challenge);
    send(stream, &[&[ACCEPTED][..], &challenge].concat()).await?;
    let (proof, proven) = (receive_proof(stream).await?, signed("dialer", &transcript));
    let Some(key) = keys
        .iter()
        .find(|key| hmac::verify(key, &proven, &proof).is_ok())
    else {
        let error = denied(format!(
            "{SECRET_MISMATCH} (it calls itself {})",
            preamble.from
        ));
        return refuse(stream, OTHER_SECRET, error).await;
    };
    let proof = hmac::sign(key, &signed("acceptor", &transcript));
    send(stream, &[&[ACCEPTED], proof.as_ref()].concat()).await?;
    Ok(preamble)
}

async fn refuse<T>(stream: &mut Stream, verdict: u8, error: io::Error) -> io::Result<T> {
    // The reason matters more than whether the dialer stayed to hear it.
    let _ = send(stream, &[verdict]).await;
    Err(error)
}

async fn expect_acceptance(stream: &mut Stream) -> io::Result<()> {
    match stream.read_u8().await? {
        ACCEPTED => Ok(()),
        OTHER_SECRET => Err(denied(SECRET_MISMATCH)),
        OTHER_VERSION => Err(invalid(
            "the other node speaks another peer protocol version",
        )),
        other => Err(other_protocol(other)),
    }
}

/// The role is signed too, so that one side's proof cannot be played back as the other's.
fn signed(role: &str, transcript: &[u8]) -> Vec<u8> {
    [role.as_bytes(), transcript].concat()
}

async fn receive_proof(stream: &mut Stream) -> io::Result<Proof> {
    let mut proof = Proof::default();
    stream.read_exact(&mut proof).await?;
    Ok(proof)
}

async fn receive(stream: &mut Stream, transcript: &mut Vec<u8>, length: usize) -> io::Result<()> {
    let start = transcript.len();
    transcript.resize(start + length, 0);
    stream.read_exact(&mut transcript[start..]).await.map(drop)
}

async fn send(stream: &mut Stream, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

fn nonce() -> io::Result<Nonce> {
    let random = rand::generate(&SystemRandom::new());
    Ok(random
        .map_err(|_| io::Error::other("no randomness"))?
        .expose())
}

fn other_protocol(first_byte: u8) -> io::Error {
    match TLS_RECORDS.contains(&first_byte) {
        true => invalid(TLS_MISMATCH),
        false => invalid(NOT_A_PEER),
    }
}

fn invalid(problem: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem)
}

fn denied(problem: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, problem.into())
}
