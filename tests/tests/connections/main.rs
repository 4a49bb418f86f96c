//! What keeps a client's connection open, and what ends it.

mod health;
mod http2;
mod raw;
mod vanished;
