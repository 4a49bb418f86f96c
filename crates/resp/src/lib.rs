//! RESP2 and RESP3 without I/O: a parser for commands, an encoder for replies, and a reader for
//! replies.

mod double;
mod encode;
mod inline;
mod number;
mod parser;
mod slot;
mod value;

pub use double::DoubleText;
pub use encode::{Protocol, Replies, put_bulk, put_bulk_length, put_command};
pub use number::parse_integer;
pub use parser::{Limits, Parsed, Parser, ProtocolError, Repeats, split_command};
pub use slot::{SLOTS, key_slot};
pub use value::{MalformedReply, Value};
