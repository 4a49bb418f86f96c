//! belfry's sockets: TLS and authenticated peer connections.
