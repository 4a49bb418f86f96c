use std::fmt;

use belfry_proto::peer::{BusDebt, BusHello};

use super::{LinkError, Nanos};
use crate::Config;

/// The first version with interests and leases.
const LEASES_FROM: u32 = 2;

/// A node's id as logs show it.
pub(crate) struct NodeName(pub u64);

impl fmt::Display for NodeName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:016x}", self.0)
    }
}

/// Who this node is.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    pub cluster: Option<u64>,
    pub node: u64,
    pub incarnation: u64,
    pub newest_version: u32,
    pub max_interests: u64,
    /// What its earlier incarnations left on record.
    pub debt: Option<BusDebt>,
}

impl Identity {
    pub fn hello(&self, now: Nanos, next: Option<u64>) -> BusHello {
        BusHello {
            oldest_version: *Config::VERSIONS.start(),
            newest_version: self.newest_version,
            cluster: self.cluster,
            node: self.node,
            incarnation: self.incarnation,
            now,
            next,
            max_interests: self.max_interests,
            debt: self.debt,
        }
    }

    /// Refuses a node that this one must not link with.
    pub fn check(&self, hello: &BusHello) -> Result<(), LinkError> {
        let ours = *Config::VERSIONS.start()..=self.newest_version;
        let theirs = hello.oldest_version..=hello.newest_version.max(hello.oldest_version);
        if ours.start() > theirs.end() || theirs.start() > ours.end() {
            return Err(LinkError::Version { ours, theirs });
        }
        if hello.node == self.node && hello.incarnation != self.incarnation {
            return Err(LinkError::SameId);
        }
        check_cluster(self.cluster, hello.cluster)
    }

    pub(super) fn shares_leases_with(&self, hello: &BusHello) -> bool {
        self.newest_version.min(hello.newest_version) >= LEASES_FROM
    }
}

pub(super) fn check_cluster(ours: Option<u64>, theirs: Option<u64>) -> Result<(), LinkError> {
    match ours.zip(theirs) {
        Some((ours, theirs)) if ours != theirs => Err(LinkError::Cluster { ours, theirs }),
        _ => Ok(()),
    }
}
