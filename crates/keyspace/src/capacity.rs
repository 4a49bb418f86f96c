//! Growing and shrinking the buffers of leaves in small steps.

/// Allocators round sizes up to about four steps for each doubling, so that much is free.
fn capacity_for<T>(length: usize) -> usize {
    let bytes = length * size_of::<T>();
    bytes.next_multiple_of((bytes.next_power_of_two() / 8).max(16)) / size_of::<T>()
}

/// Doubling, as a `Vec` does, would waste a third of the keyspace's memory.
#[inline]
pub(crate) fn reserve<T>(items: &mut Vec<T>, more: usize) {
    if items.capacity() - items.len() < more {
        items.reserve_exact(capacity_for::<T>(items.len() + more) - items.len());
    }
}

pub(crate) fn trim<T>(items: &mut Vec<T>) {
    if items.len() < items.capacity() / 2 {
        items.shrink_to(capacity_for::<T>(items.len()));
    }
}
