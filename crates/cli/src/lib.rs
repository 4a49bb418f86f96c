//! The belfry command: a clustered pub/sub broker and its tools.

use std::process::ExitCode;

pub fn main() -> ExitCode {
    ExitCode::SUCCESS
}
