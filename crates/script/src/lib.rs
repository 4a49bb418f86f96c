//! Redis's Lua scripts. A [`Vm`] runs a [`Script`] against a [`Host`], and the outcome depends on
//! nothing else: not on earlier scripts, the machine or the moment.
//!
//! Each run starts from a byte-for-byte copy of the same `heap`, at an address that Lua cannot tell
//! from any other node's. The `meter` counts all its work and memory. Past a limit it unwinds out of
//! Lua and the heap is abandoned, so no `pcall` can intervene.
//!
//! mlua's safe layer owns the allocator and turns limits into Lua errors, so this crate uses its C
//! bindings, and keeps `unsafe` to `heap`, `meter`, `number`, `stack` and `vm`.

mod heap;
mod host;
mod libraries;
mod meter;
mod number;
mod replies;
mod run;
mod script;
mod stack;
mod value;
mod vm;

pub use host::{Cost, Host, Stop};
pub use meter::Limits;
pub use script::{Script, Sha};
pub use value::Value;
pub use vm::{Failure, Input, Vm};
