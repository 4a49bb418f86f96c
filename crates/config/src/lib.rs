//! belfry's settings and access policy.
