//! Who belongs to the cluster, and where they are.

mod admin;
mod discovery;
mod leader;
mod roster;

pub use self::admin::{remove, survey};
pub use self::discovery::{answer_greeting, discover, greet};
pub use self::leader::{admit, begin_change, expel, hand_over, tend};
pub use self::roster::Roster;

/// More voters would slow every write; further members are learners.
const MAX_VOTERS: usize = 5;
