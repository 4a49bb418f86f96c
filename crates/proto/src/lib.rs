//! belfry's gRPC and peer protocol types, generated from `proto/`.

pub mod encoded;
pub mod fields;

/// The public API, `belfry.v1`.
pub mod v1 {
    tonic::include_proto!("belfry.v1");

    /// The encoded descriptors of this package, for gRPC reflection.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/public.descriptors"));

    /// The trailer with which a node that shuts down says that it did nothing for the requests
    /// that it has not answered.
    pub const DRAINING_TRAILER: &str = "belfry-draining";

    /// The trailer with which a node says that a key call wrote nothing.
    pub const UNWRITTEN_TRAILER: &str = "belfry-unwritten";
}

/// What nodes say to each other, `belfry.peer.v1`.
pub mod peer {
    tonic::include_proto!("belfry.peer.v1");
}
