//! What `docs/guarantees.md` promises, checked on real processes.
//!
//! By default the loads are scaled down through the limit settings, and time limits are loose
//! enough for a debug build on a busy machine. With `BELFRY_FULL_SIZE=1` the settings are the
//! defaults and the limits exact; add `--nocapture` to see the figures.

mod acks;
mod bad_input;
mod crashes;
mod grpc_streams;
mod interests;
mod links;
mod load;
mod nodes;
mod shutdown;
mod slow_subscribers;
mod subscribing;
