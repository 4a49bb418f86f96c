//! The native Rust client of belfry, a clustered pub/sub broker.
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use belfry_client::Client;
//!
//! let client = Client::connect("127.0.0.1:7379,127.0.0.1:7380").await?;
//! let mut news = client.subscribe("news").await?;
//! client.publish("news", "hello").await?;
//! while let Some(delivery) = news.next().await {
//!     match delivery {
//!         Ok(message) => println!("{}", message.text()),
//!         Err(notice) => eprintln!("{notice}"),
//!     }
//! }
//! # Ok(())
//! # }
//! ```
//!
//! A [`Client`] talks to one node at a time. When that node fails, freezes or shuts down, it moves
//! to the next address: a [`Subscription`] goes on after a [`Notice::Gap`], a [`Watcher`] goes on
//! with nothing missed, and a publish or write that may have happened is reported as
//! [`Error::OutcomeUnknown`] and never sent again.

#![warn(missing_docs)]

mod backoff;
mod builder;
mod client;
mod dial;
mod error;
mod feed;
mod keys;
mod link;
mod node;
mod publish;
mod queue;
mod subscription;
mod tls;
mod watch;

pub use belfry_proto::v1::{Ack, Event as Change, EventKind as ChangeKind, FieldChange};
pub use builder::Builder;
pub use bytes::Bytes;
pub use client::Client;
pub use error::Error;
pub use keys::WriteOptions;
pub use node::{Credentials, Transport};
pub use publish::{Pipeline, PipelineError};
pub use subscription::{Callback, Message, Notice, Subscription, Topics};
pub use tls::Tls;
pub use watch::{Update, Watch, Watcher};

/// The largest response accepted: far above a node's payload limit, so that nothing is skipped.
const MAX_RESPONSE_BYTES: u32 = 1 << 30;

fn owned(bytes: impl AsRef<[u8]>) -> Bytes {
    Bytes::copy_from_slice(bytes.as_ref())
}
