//! What an operator sees of a node: probes, metrics, logs and the status page's data.

mod access;
mod command_stats;
mod commands;
mod logs;
mod metrics;
mod status;
