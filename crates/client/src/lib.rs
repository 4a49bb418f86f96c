//! The native Rust client of belfry, a clustered pub/sub broker.
//!
//! ```
//! # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/doc/node.rs"));
//! # fn main() { with_node(async |nodes, _| {
//! use belfry_client::Client;
//!
//! // `nodes` is one address, or several with commas between them.
//! let client = Client::connect(nodes).await?;
//! let mut news = client.subscribe("news").await?;
//! assert_eq!(client.publish("news", "hello").await?, 1);
//! match news.next().await {
//!     Some(Ok(message)) => assert_eq!(message.text(), "hello"),
//!     Some(Err(notice)) => panic!("{notice}"),
//!     None => panic!("the subscription has ended"),
//! }
//! # Ok(()) }) }
//! ```
//!
//! A [`Client`] talks to one node at a time. When that node fails, freezes or shuts down, it moves
//! to the next address: a [`Subscription`] goes on after a [`Notice::Gap`], a [`Watcher`] goes on
//! with nothing missed, and a publish or write that may have happened is reported as
//! [`Error::OutcomeUnknown`] and never sent again. A stream's [`Reader`] and [`Consumer`] go on too,
//! and an append is sent again, since the stream knows a repeat.

#![warn(missing_docs)]

mod backoff;
mod builder;
mod client;
mod dial;
mod endpoint;
mod error;
mod feed;
mod key_pipeline;
mod keys;
mod link;
mod node;
mod publish;
mod queue;
mod streams;
mod subscription;
mod tls;
mod watch;

pub use belfry_proto::v1::{
    Ack, Event as Change, EventKind as ChangeKind, Field, FieldChange, GroupInfo,
    InfoResponse as StreamInfo,
};
pub use builder::Builder;
pub use bytes::Bytes;
pub use client::Client;
pub use error::Error;
pub use key_pipeline::KeyPipeline;
pub use keys::WriteOptions;
pub use node::{Credentials, Transport};
pub use publish::{Pipeline, PipelineError};
pub use streams::{Appender, Consume, Consumer, Entry, EntryId, ParseEntryIdError, Read, Reader};
pub use subscription::{Callback, Message, Notice, Subscription, Topics};
pub use tls::Tls;
pub use watch::{ParsePositionError, Position, Update, Watch, Watcher};

/// The largest response accepted: far above a node's payload limit, so that nothing is skipped.
const MAX_RESPONSE_BYTES: u32 = 1 << 30;

fn owned(bytes: impl AsRef<[u8]>) -> Bytes {
    Bytes::copy_from_slice(bytes.as_ref())
}
