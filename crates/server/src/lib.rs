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
mod clients;
mod cluster;
mod command_stats;
mod grpc;
mod http;
mod input;
mod listeners;
mod logins;
mod memory;
mod node;
mod peers;
mod publish;
mod resp;
mod security;
mod server;
mod slow_log;
mod unreachable;

pub use belfry_store::new_history;
pub use listeners::Addresses;
pub use security::Users;
pub use server::{Server, StartError};
