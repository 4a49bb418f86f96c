//! Who makes a call.

use std::net::SocketAddr;
use std::sync::Arc;

use belfry_config::User;
use tonic::{Request, Status};

/// Known before any of the request is decoded.
#[derive(Clone)]
pub(crate) struct Caller {
    pub user: Arc<User>,
    pub address: SocketAddr,
}

impl Caller {
    pub(crate) fn of<T>(request: &Request<T>) -> Result<Self, Status> {
        request
            .extensions()
            .get()
            .cloned()
            .ok_or_else(|| Status::unauthenticated("unknown caller"))
    }
}
