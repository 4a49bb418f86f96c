//! The belfry command: a clustered pub/sub broker and its tools.
