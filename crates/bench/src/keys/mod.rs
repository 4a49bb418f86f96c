//! Pipelines of key commands, transactions and publishes.

mod grpc;
pub mod measure;
pub mod model;
mod resp;
