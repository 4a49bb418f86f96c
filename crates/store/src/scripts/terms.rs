//! The limits and rights under which a request's scripts run. They travel with it, so that nodes
//! whose settings differ still agree on the outcome.

use std::io;

use belfry_config::{Patterns, User};
use belfry_script::Limits;
use prost::Message;

#[derive(Debug, Clone, Copy)]
pub struct ScriptLimits {
    pub run: Limits,
    pub cache_bytes: u64,
}

/// It is stored, so its tags never change their meaning.
#[derive(Clone, Message)]
pub(crate) struct Terms {
    #[prost(uint64, tag = 1)]
    instructions: u64,
    #[prost(uint64, tag = 2)]
    memory_bytes: u64,
    #[prost(uint64, tag = 3)]
    pub cache_bytes: u64,
    /// Absent if the user may use every key and channel.
    #[prost(message, optional, tag = 4)]
    pub rights: Option<Rights>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Rights {
    #[prost(string, repeated, tag = 1)]
    read: Vec<String>,
    #[prost(string, repeated, tag = 2)]
    write: Vec<String>,
    #[prost(string, repeated, tag = 3)]
    publish: Vec<String>,
}

impl Terms {
    pub(crate) fn new(limits: ScriptLimits, user: &User) -> Self {
        let rights = user.patterns().map(|patterns| Rights {
            read: patterns.read,
            write: patterns.write,
            publish: patterns.publish,
        });
        Self {
            instructions: limits.run.instructions,
            memory_bytes: limits.run.memory_bytes,
            cache_bytes: limits.cache_bytes,
            rights,
        }
    }

    pub(super) fn limits(&self) -> Limits {
        Limits {
            instructions: self.instructions,
            memory_bytes: self.memory_bytes,
        }
    }
}

impl Rights {
    pub(super) fn user(&self) -> io::Result<User> {
        let Self {
            read,
            write,
            publish,
        } = self.clone();
        let patterns = Patterns {
            read,
            write,
            publish,
        };
        User::with_patterns(patterns).map_err(io::Error::other)
    }
}
