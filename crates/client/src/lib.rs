//! The native Rust client of belfry.
