//! Why a node cannot start with the settings that it was given.

use std::path::PathBuf;

/// One line for the operator. It never holds a secret.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: String },
    /// `place` is a flag, a variable, or a file and a line.
    #[error("{place}: {problem}")]
    Invalid { place: String, problem: String },
    /// Settings that are fine one by one, but not together.
    #[error("{0}")]
    Conflict(String),
}
