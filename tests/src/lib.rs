//! Black-box tests of real belfry processes.
