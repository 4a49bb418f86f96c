//! What applying a command leaves for the node to do.

use std::hint::black_box;
use std::sync::Arc;

use crate::{Blob, Field, Notification, Value};

#[derive(Default)]
pub struct Effects {
    /// Every change, whatever the notification flags.
    pub changes: Vec<Change>,
    /// The sum of their sizes.
    pub size: usize,
    /// Those that the flags ask for.
    pub notifications: Vec<Notification>,
    /// Data that would take long to free, to be dropped where that stalls nobody.
    pub garbage: Vec<Box<dyn Send>>,
}

#[derive(Debug, Clone)]
pub struct Change {
    /// One more than that of the change before.
    pub revision: u64,
    pub db: u8,
    /// Empty if the whole database changed.
    pub key: Blob,
    /// Redis's name for the event.
    pub name: &'static str,
    pub what: Changed,
    /// The key's deadline after the change.
    pub deadline: u64,
    /// The bytes that the change brought into being. A run of changes keeps alive no more than
    /// these and what the keyspace held before it.
    pub size: usize,
}

impl Change {
    /// See [`Keyspace::warm`](crate::Keyspace::warm). This prepares for dropping it.
    #[inline]
    pub fn warm(&self) {
        black_box(Arc::strong_count(&self.key));
        if let Changed::Set(value) = &self.what {
            value.warm();
        }
    }
}

#[derive(Debug, Clone)]
pub enum Changed {
    Set(Value),
    Deleted,
    /// With the deadline that passed.
    Expired(u64),
    Deadline,
    Fields(FieldsChanged, Box<[Field]>),
    Flushed,
    /// The database has traded all its keys with another.
    Swapped,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FieldsChanged {
    Set,
    Deleted,
    Expired,
    Deadline,
}
