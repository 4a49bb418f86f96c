//! Raft under faults: elections, crashes, changes of membership, and the data directory.

mod catch_up;
mod collections;
mod directory;
mod durability;
mod linearizable;
mod membership;
mod operator;
mod pops;
mod quorum;
mod scripts;
mod streams;
mod support;
mod waiting;
