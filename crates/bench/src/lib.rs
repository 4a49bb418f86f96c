//! A checking load generator for belfry, Redis, Valkey and NATS.
