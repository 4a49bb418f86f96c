//! How values are framed in the log and in snapshots.

use std::io::{self, Read, Write};

use bytes::Bytes;
use prost::Message;
use raft_log::codeq::{Decode, Encode};

use super::invalid;
use crate::wire::Wire;

/// Writes the length twice, once inverted. A damaged length would otherwise read as a record that
/// runs past the end of the file, and all that follows would be cut off as a torn tail.
pub fn write_framed(message: &impl Message, mut output: impl Write) -> io::Result<usize> {
    let body = message.encode_to_vec();
    let length = u32::try_from(body.len()).map_err(io::Error::other)?;
    let header = [length, !length].map(u32::to_le_bytes);
    output.write_all(header.as_flattened())?;
    output.write_all(&body)?;
    Ok(size_of_val(&header) + body.len())
}

pub fn read_framed<M: Message + Default>(mut input: impl Read) -> io::Result<M> {
    let mut header = [[0; 4]; 2];
    input.read_exact(header.as_flattened_mut())?;
    let [length, inverted] = header.map(u32::from_le_bytes);
    if length != !inverted {
        return Err(invalid("a record has a wrong length"));
    }
    let mut body = vec![0; length as usize];
    input.read_exact(&mut body)?;
    Ok(M::decode(Bytes::from(body))?)
}

/// A value as raft-log stores it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stored<T>(pub T);

impl<T: Wire> Encode for Stored<T> {
    fn encode<W: Write>(&self, output: W) -> io::Result<usize> {
        write_framed(&self.0.to_wire(), output)
    }
}

impl<T: Wire> Decode for Stored<T> {
    fn decode<R: Read>(input: R) -> io::Result<Self> {
        read_framed(input).map(T::from_wire).map(Self)
    }
}
