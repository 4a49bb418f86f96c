//! belfry's replicated log and membership, on openraft.
