//! The generator's runtime, which has one thread.

use std::convert::Infallible;
use std::panic::resume_unwind;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use tokio::runtime::{Builder, LocalOptions};
use tokio::task::JoinError;
use tokio::time::timeout;

use crate::error::Error;

/// A connected publisher or subscriber. It works until it fails or is dropped.
pub type ClientTask = LocalBoxFuture<'static, Result<Infallible, Error>>;

pub fn on_this_thread<T: 'static>(
    run: impl Future<Output = Result<T, Error>> + 'static,
) -> Result<T, Error> {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .build_local(LocalOptions::default())
        .map_err(Error::Setup)?;
    // A task is woken without a system call, unlike the future that a runtime blocks on.
    joined(runtime.block_on(runtime.spawn_local(run)))
}

pub async fn within<T>(
    patience: Duration,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    timeout(patience, work)
        .await
        .map_err(|_| Error::Silent(patience))?
}

/// The result of a task that nobody cancels.
pub fn joined<T>(result: Result<T, JoinError>) -> T {
    result.unwrap_or_else(|error| resume_unwind(error.into_panic()))
}
