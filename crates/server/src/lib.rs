//! A belfry node: RESP, gRPC and HTTP as thin adapters over one core.
//!
//! ```no_run
//! # async fn run() -> Result<(), belfry_server::StartError> {
//! let server = belfry_server::Server::start(belfry_config::Settings::default()).await?;
//! server.ready().await;
//! println!("Redis clients connect to {}", server.addresses().resp);
//! server.shutdown().await;
//! # Ok(()) }
//! ```

mod access;
mod admission;
mod budget;
mod clients;
mod cluster;
mod command_stats;
mod error;
mod flusher;
mod grpc;
mod http;
mod intake;
mod links;
mod listeners;
mod logins;
mod memory;
mod node;
mod notice;
mod peers;
mod permit;
mod publish;
mod readiness;
mod resp;
mod resumption;
mod security;
mod server;
mod slow_log;
mod topology;
mod unreachable;

pub use belfry_store::new_history;
pub use error::StartError;
pub use listeners::Addresses;
pub use security::Users;
pub use server::Server;
