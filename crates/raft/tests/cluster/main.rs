//! Several Raft nodes in one process, over loopback, with a state machine that only keeps a list.

mod clock;
mod level;
mod reads;
mod support;
