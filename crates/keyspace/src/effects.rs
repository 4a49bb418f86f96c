//! What applying a command leaves for the node to do.

use bytes::Bytes;

use crate::entry::EntryList;
use crate::{Changes, Notifications};

#[derive(Default)]
pub struct Effects {
    /// Every change, whatever the notification flags.
    pub changes: Changes,
    /// Those that the flags ask for.
    pub notifications: Notifications,
    /// Data that would take long to free, to be dropped where that stalls nobody.
    pub garbage: Vec<Box<dyn Send>>,
    /// The buffer that the commands' arguments are slices of, if the caller can share it. A value
    /// that fills most of it is then stored without a copy.
    pub source: Bytes,
    /// The fields that the running command has changed.
    pub(crate) fields: EntryList,
}
