//! belfry's cluster bus: each publish once to each peer.
