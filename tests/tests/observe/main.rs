//! What an operator sees of a node: probes, metrics, logs and the status page's data.

mod access;
mod commands;
mod logs;
mod metrics;
mod status;
