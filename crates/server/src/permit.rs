//! Admitting a client connection.

use std::sync::Arc;

use crate::admission::Full;
use crate::node::Node;

/// Counts one client connection towards the limit, until dropped.
pub(crate) struct ConnectionPermit(Arc<Node>);

impl Node {
    pub(crate) fn admit(self: &Arc<Self>) -> Result<ConnectionPermit, Full> {
        let permit = ConnectionPermit(Arc::clone(self));
        self.admission.enter().map(|()| permit)
    }
}

impl ConnectionPermit {
    pub(crate) fn node(&self) -> &Arc<Node> {
        &self.0
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.0.admission.leave();
    }
}
