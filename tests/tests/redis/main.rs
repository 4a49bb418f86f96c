//! Commands, key events and watches, as clients see them.

mod keys;
mod memory;
mod migration;
mod pipelines;
mod tracking;
mod transcript;
mod watch;

use belfry_tests::{Resp, Value};

/// Pipelines commands that are written `SET a 1; GET a`, none of which may fail.
async fn run(client: &mut Resp, commands: &str) -> Vec<Value> {
    let commands = commands
        .split("; ")
        .map(|command| command.split(' ').collect());
    let replies = client.pipeline(&commands.collect::<Vec<Vec<_>>>()).await;
    let failed = replies.iter().any(|reply| matches!(reply, Value::Error(_)));
    assert!(!failed, "{replies:?}");
    replies
}
