//! belfry's deterministic keyspace: strings, hashes and TTLs.
