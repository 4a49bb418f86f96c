use belfry_proto::peer::BusHello;

use super::{LinkError, Nanos};

const VERSION: u32 = 1;

/// Who this node is.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    pub cluster: Option<u64>,
    pub node: u64,
    pub incarnation: u64,
}

impl Identity {
    pub fn hello(&self, now: Nanos, next: Option<u64>) -> BusHello {
        BusHello {
            version: VERSION,
            cluster: self.cluster,
            node: self.node,
            incarnation: self.incarnation,
            now,
            next,
        }
    }

    /// Refuses a node that this one must not link with.
    pub fn check(&self, hello: &BusHello) -> Result<(), LinkError> {
        if hello.version != VERSION {
            return Err(LinkError::Version {
                ours: VERSION,
                theirs: hello.version,
            });
        }
        if hello.node == self.node && hello.incarnation != self.incarnation {
            return Err(LinkError::SameId);
        }
        check_cluster(self.cluster, hello.cluster)
    }
}

pub(super) fn check_cluster(ours: Option<u64>, theirs: Option<u64>) -> Result<(), LinkError> {
    match ours.zip(theirs) {
        Some((ours, theirs)) if ours != theirs => Err(LinkError::Cluster { ours, theirs }),
        _ => Ok(()),
    }
}
