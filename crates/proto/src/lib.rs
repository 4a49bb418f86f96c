//! belfry's gRPC and peer protocol types, generated from `proto/`.

pub mod encoded;
pub mod fields;

/// The field numbers of `belfry.v1`, for code that reads or writes [`fields`] in place.
pub mod numbers {
    include!(concat!(env!("OUT_DIR"), "/numbers.rs"));

    // One encoding serves both kinds of subscription.
    const _: () = assert!(
        subscribe_response::MESSAGES == listen_response::MESSAGES
            && subscribe_response::CONFIRMATION == listen_response::CONFIRMATION
            && subscribe_response::NOTICE == listen_response::NOTICE
    );
    const _: () = assert!(read_response::ENTRIES == consume_response::ENTRIES);
}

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

/// A response header of publish calls: the whole cluster drops a request that it has had before.
pub const DEDUPLICATES_HEADER: &str = "belfry-deduplicates";
