//! belfry's subscriber registry, outboxes and fan-out.
