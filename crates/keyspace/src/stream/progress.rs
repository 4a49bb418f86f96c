//! How many entries a group has read and has yet to read. Deletions can make that unknown, and
//! clients expect it to be unknown exactly when Redis says so.

use super::{Group, StreamId};

/// The numbers of a stream that a group's progress follows from.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Extent {
    pub len: u64,
    pub entries_added: u64,
    /// 0-0 if it is empty.
    pub first_id: StreamId,
    pub last_id: StreamId,
    pub max_deleted_id: StreamId,
}

impl Extent {
    /// Negative only if `XSETID` has set the stream's counter back.
    pub fn lag(&self, group: &Group) -> Option<i64> {
        let at = group.last_delivered;
        if self.entries_added == 0 || self.len == 0 {
            return Some(0);
        }
        if at.max(self.max_deleted_id) < self.first_id {
            return Some(self.len as i64);
        }
        let counted = group.entries_read.filter(|_| !self.has_deleted_from(at));
        let read = counted.or_else(|| self.entries_up_to(at))?;
        Some(self.entries_added.wrapping_sub(read) as i64)
    }

    /// Moves the group on to `id`, the entry after its last.
    #[inline]
    pub fn advance(&self, group: &mut Group, id: StreamId) {
        let at = std::mem::replace(&mut group.last_delivered, id);
        group.entries_read = match group.entries_read {
            Some(read) if at >= self.first_id && !self.has_deleted_from(at) => Some(read + 1),
            _ => self.entries_up_to(id),
        };
    }

    fn has_deleted_from(&self, id: StreamId) -> bool {
        self.max_deleted_id != StreamId::MIN && id <= self.max_deleted_id
    }

    /// How many entries were ever added up to `id`, where the ends of a stream with entries tell.
    fn entries_up_to(&self, id: StreamId) -> Option<u64> {
        if id != StreamId::MIN && id < self.max_deleted_id {
            return None;
        }
        if id == self.last_id {
            return Some(self.entries_added);
        }
        (id.max(self.max_deleted_id) <= self.first_id && self.max_deleted_id != self.first_id)
            .then(|| self.entries_added - self.len + u64::from(id == self.first_id))
    }
}
