//! What a script sees of the node.

use belfry_keyspace::{Answer, Args};

/// What a command counts towards a script's limits, besides its reply.
#[derive(Debug, Clone, Copy, Default)]
pub struct Cost {
    /// The stored bytes that it went through.
    pub scanned_bytes: usize,
    /// What is kept until the script ends.
    pub held_bytes: usize,
}

/// The host ends the script, and knows why.
#[derive(Debug, Clone, Copy)]
pub struct Stop;

pub trait Host {
    /// Runs a command of one word or more. It empties `answer`, and leaves the reply or error there.
    fn call(&mut self, args: Args<'_>, answer: &mut Answer) -> Result<Cost, Stop>;

    /// Whether the user may run the command. An error is the text of one.
    fn permits(&self, args: Args<'_>) -> Result<bool, &'static str>;

    /// `level` is Redis's: 0 for debug to 3 for warning.
    fn log(&mut self, level: u8, message: &[u8]);
}
