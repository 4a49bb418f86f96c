//! Publishing and subscribing across real nodes, through both protocols.

mod delivery;
mod discovery;
mod grpc;
mod pipelines;
mod small_writes;
