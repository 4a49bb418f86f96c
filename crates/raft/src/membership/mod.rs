//! Who belongs to the cluster, where they are, and what they support.

mod admin;
mod discovery;
mod greeting;
mod leader;
mod level;
mod maintenance;
mod time;

pub use self::admin::{remove, survey};
pub use self::discovery::discover;
pub use self::greeting::{answer_greeting, greet_all, note_other_cluster, peers_have_leader};
pub use self::leader::{admit, expel, hand_over};
pub use self::level::{ask_levels, raise_level_if_due, require_level};
pub use self::maintenance::{has_its_place, maintain};
pub use self::time::stamp;
