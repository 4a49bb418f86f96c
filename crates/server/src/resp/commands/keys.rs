//! Key commands. The keyspace runs them; consecutive ones share a log entry or a read barrier.

use std::sync::Arc;

use belfry_keyspace::Command;
use belfry_resp::split_command;
use belfry_store::{Job, Reads};

use crate::resp::error::Outcome;
use crate::resp::session::{FLUSH_BYTES, ReplyMode, Session};
use crate::resp::table::Arguments;

/// Key commands that lie end to end in a connection's input.
#[derive(Default)]
pub struct Run<'a> {
    /// The input from the first command on.
    input: &'a [u8],
    length: usize,
    writes: bool,
    lists: bool,
}

impl<'a> Run<'a> {
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Adds the command in the first `length` bytes of `input`, unless that would put a listing in
    /// the log with writes, where it would hold up the writes of everyone else.
    #[inline]
    pub fn try_add(&mut self, command: &Command, input: &'a [u8], length: usize) -> bool {
        let (writes, lists) = (
            self.writes || command.writes(),
            self.lists || command.unpredictable,
        );
        if writes && lists {
            return false;
        }
        let input = if self.is_empty() { input } else { self.input };
        *self = Self {
            input,
            length: self.length + length,
            writes,
            lists,
        };
        true
    }
}

pub async fn run(session: &mut Session, run: Run<'_>) -> Outcome {
    let user = Arc::clone(session.user()?);
    let mut job = Job {
        user: &user,
        protocol: session.replies.protocol,
        db: session.db,
        commands: &run.input[..run.length],
        logged: run.writes,
        reads: session.reads,
        transaction: None,
    };
    loop {
        let start = session.replies.bytes.len();
        match session.node.keys.run(job).await {
            Ok(done) => {
                job.commands = &job.commands[job.commands.len() - done.unrun..];
                match done.answer.replies.bytes {
                    bytes if start == 0 => session.replies.bytes = bytes,
                    bytes => session.replies.bytes.extend_from_slice(&bytes),
                }
                done.pressure.relieve().await;
            }
            Err(error) => {
                let mut words = Vec::new();
                while let Some(rest) = split_command(job.commands, &mut words) {
                    job.commands = rest;
                    session.reply_to_failure(Err(error.clone().into()))?;
                }
            }
        }
        if job.commands.is_empty() {
            return Ok(());
        }
        if job.reads == Reads::Linearizable {
            job.reads = Reads::CaughtUp;
        }
        if session.reply_mode == ReplyMode::Off {
            session.replies.bytes.truncate(start);
        } else if session.replies.bytes.len() >= FLUSH_BYTES {
            session.flush();
            tokio::task::yield_now().await;
            session.wait_for_room().await?;
        }
    }
}

pub fn readonly(session: &mut Session, _: Arguments<'_>) -> Outcome {
    session.reads = Reads::Local;
    session.replies.ok();
    Ok(())
}

pub fn readwrite(session: &mut Session, _: Arguments<'_>) -> Outcome {
    session.reads = Reads::Linearizable;
    session.replies.ok();
    Ok(())
}
