//! Stream values.

mod entries;
mod group;
mod id;
mod id_list;
mod producers;
mod progress;
mod reply;
mod segment;
mod snapshot;
mod sorted;
mod trim;

pub(crate) use entries::StreamEntries;
pub use group::Group;
pub(crate) use group::{Consumer, MOST_DELIVERIES, Pending};
pub use id::StreamId;
pub(crate) use producers::Producers;
pub(crate) use progress::Extent;
pub(crate) use reply::{ByteBudget, Found, write_elements, write_entries};
pub use reply::{Delivery, StreamEntry};
use sorted::SortedList;
pub(crate) use trim::{References, Threshold, Trim};

/// What a stream counts towards the keyspace's limit besides its entries and groups.
const STREAM_OVERHEAD: usize = 256;

/// A clone shares its sealed entries and its groups with the original.
#[derive(Debug, Clone, Default)]
pub struct Stream {
    pub(crate) entries: StreamEntries,
    pub(crate) last_id: StreamId,
    /// The greatest id that was deleted other than by a trim.
    pub(crate) max_deleted_id: StreamId,
    pub(crate) entries_added: u64,
    groups: SortedList<Group>,
    groups_size: usize,
    /// Only once the stream has been used or configured for idempotent appends.
    pub(crate) producers: Option<Box<Producers>>,
}

impl Stream {
    pub fn len(&self) -> u64 {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn first_id(&self) -> Option<StreamId> {
        self.entries.first().map(|first| first.id)
    }

    /// That of the last entry to be added, whether or not it is left.
    pub fn last_id(&self) -> StreamId {
        self.last_id
    }

    pub fn entries_added(&self) -> u64 {
        self.entries_added
    }

    /// The size of its sealed blocks.
    pub fn sealed_bytes(&self) -> u64 {
        self.entries.sealed_bytes()
    }

    pub fn has_after(&self, id: StreamId) -> bool {
        self.count_after(id, 1) > 0
    }

    pub fn count_after(&self, id: StreamId, at_most: usize) -> usize {
        self.entries.iter_after(id).take(at_most).count()
    }

    pub fn groups(&self) -> impl Iterator<Item = &Group> + Clone {
        self.groups.iter()
    }

    pub fn group(&self, name: &[u8]) -> Option<&Group> {
        self.groups.get(name)
    }

    /// How many entries the group has yet to read, unless deletions hide that.
    pub fn lag(&self, group: &Group) -> Option<u64> {
        self.extent().lag(group).map(|lag| lag.max(0) as u64)
    }

    /// Like [`Group::oldest_delivery_ms`], without the deleted entries, which `CLAIM` passes over.
    pub fn oldest_claimable_ms(&self, group: &Group) -> Option<u64> {
        let (pending, _) = claimable(&self.entries, group).next()?;
        Some(pending.delivered_ms)
    }

    /// What it counts towards the keyspace's limit.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        let producers = self.producers.as_deref().map_or(0, Producers::size);
        STREAM_OVERHEAD + self.entries.size() + self.groups_size + producers
    }

    pub(crate) fn extent(&self) -> Extent {
        Extent {
            len: self.len(),
            entries_added: self.entries_added,
            first_id: self.first_id().unwrap_or_default(),
            last_id: self.last_id,
            max_deleted_id: self.max_deleted_id,
        }
    }

    /// No entry above `id` may be left.
    pub(crate) fn set_last_id(&mut self, id: StreamId) {
        self.entries.rewind(id);
        self.last_id = id;
    }

    /// Returns whether the entry was there.
    pub(crate) fn delete(&mut self, id: StreamId) -> bool {
        let was_there = self.entries.delete(id);
        if was_there {
            self.max_deleted_id = self.max_deleted_id.max(id);
        }
        was_there
    }

    /// Deals with the groups' references to an entry. Returns whether it may now be deleted.
    pub(crate) fn release(&mut self, id: StreamId, references: References) -> bool {
        let mut holders = self.groups().filter(|group| group.pending(id).is_some());
        match references {
            References::Keep => true,
            References::Acked => !self.is_undelivered(id) && holders.next().is_none(),
            References::Delete => {
                let names: Vec<_> = holders.map(|group| group.name.clone()).collect();
                for name in names {
                    self.edit_group(&name, |_, group| group.acknowledge(id));
                }
                true
            }
        }
    }

    fn is_undelivered(&self, id: StreamId) -> bool {
        self.groups().any(|group| group.last_delivered < id)
    }

    /// No group may have its name yet.
    pub(crate) fn add_group(&mut self, group: Group) {
        self.groups_size += group.size();
        self.groups.insert(group);
    }

    pub(crate) fn remove_group(&mut self, name: &[u8]) -> Option<Group> {
        let group = self.groups.remove(name)?;
        self.groups_size -= group.size();
        Some(group)
    }

    /// `None` if there is no such group.
    pub(crate) fn edit_group<R>(
        &mut self,
        name: &[u8],
        edit: impl FnOnce(&StreamEntries, &mut Group) -> R,
    ) -> Option<R> {
        let group = self.groups.get_mut(name)?;
        self.groups_size -= group.size();
        let result = edit(&self.entries, group);
        self.groups_size += group.size();
        Some(result)
    }
}

/// A group's pending entries that are not deleted, in the order in which `CLAIM` takes them.
pub(crate) fn claimable<'e, 'g>(
    entries: &'e StreamEntries,
    group: &'g Group,
) -> impl Iterator<Item = (&'g Pending, Found<'e>)> {
    // A trim can leave very many behind, so they are passed over without a search.
    let first = entries.first().map_or(StreamId::MAX, |first| first.id);
    (group.claim_order().filter(move |&id| id >= first))
        .filter_map(|id| Some((group.pending(id)?, entries.get(id)?)))
}
