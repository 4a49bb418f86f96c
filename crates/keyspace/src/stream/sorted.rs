//! A sorted list whose clones share their chunks. Streams add at the end and remove at the start,
//! which here takes no search and no allocation.

use std::collections::VecDeque;

use triomphe::Arc;

const CHUNK_ITEMS: usize = 256;

pub(crate) trait Keyed: Clone {
    type Key: Ord + ?Sized;

    fn key(&self) -> &Self::Key;
}

impl<T: Keyed> Keyed for Arc<T> {
    type Key = T::Key;

    fn key(&self) -> &T::Key {
        T::key(self)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct SortedList<T> {
    /// None is empty.
    chunks: Vec<Arc<VecDeque<T>>>,
    len: usize,
}

impl<T> Default for SortedList<T> {
    fn default() -> Self {
        Self {
            chunks: Vec::new(),
            len: 0,
        }
    }
}

impl<T: Keyed> SortedList<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn first(&self) -> Option<&T> {
        self.chunks.first()?.front()
    }

    pub fn last(&self) -> Option<&T> {
        self.chunks.last()?.back()
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> + Clone {
        self.chunks.iter().flat_map(|chunk| chunk.iter())
    }

    /// The items whose keys are `key` or greater.
    pub fn iter_from<'a>(&'a self, key: &T::Key) -> impl Iterator<Item = &'a T> + use<'a, T> {
        let (chunk, mut at) = self.seek(key).unwrap_or((self.chunks.len(), 0));
        (self.chunks[chunk..].iter()).flat_map(move |items| items.range(std::mem::take(&mut at)..))
    }

    /// The first item whose key is `key` or greater, if any, and then all before it, backwards.
    pub fn iter_back_from<'a>(&'a self, key: &T::Key) -> impl Iterator<Item = &'a T> + use<'a, T> {
        let (chunk, at) = self.seek(key).unwrap_or((self.chunks.len(), 0));
        let partial = self.chunks.get(chunk).map(|items| items.range(..=at));
        let whole = self.chunks[..chunk].iter().flat_map(|items| items.iter());
        whole.chain(partial.into_iter().flatten()).rev()
    }

    #[inline]
    pub fn get(&self, key: &T::Key) -> Option<&T> {
        let (chunk, at) = self.find(key)?;
        Some(&self.chunks[chunk][at])
    }

    /// The item must keep its place in the order.
    #[inline]
    pub fn get_mut(&mut self, key: &T::Key) -> Option<&mut T> {
        let (chunk, at) = self.find(key)?;
        Some(&mut Arc::make_mut(&mut self.chunks[chunk])[at])
    }

    /// No item may have its key yet.
    #[inline]
    pub fn insert(&mut self, item: T) {
        self.len += 1;
        if self.last().is_none_or(|last| last.key() < item.key()) {
            match self.chunks.last_mut() {
                Some(last) if last.len() < CHUNK_ITEMS => Arc::make_mut(last).push_back(item),
                _ => self.chunks.push(Arc::new([item].into())),
            }
            return;
        }
        let (mut chunk, mut at) = self.seek(item.key()).expect("the last is no smaller");
        if self.chunks[chunk].len() == CHUNK_ITEMS {
            let upper = Arc::make_mut(&mut self.chunks[chunk]).split_off(CHUNK_ITEMS / 2);
            self.chunks.insert(chunk + 1, Arc::new(upper));
            if at > CHUNK_ITEMS / 2 {
                (chunk, at) = (chunk + 1, at - CHUNK_ITEMS / 2);
            }
        }
        Arc::make_mut(&mut self.chunks[chunk]).insert(at, item);
    }

    #[inline]
    pub fn remove(&mut self, key: &T::Key) -> Option<T> {
        let (chunk, at) = self.find(key)?;
        let items = Arc::make_mut(&mut self.chunks[chunk]);
        let item = match at {
            0 => items.pop_front(),
            _ => items.remove(at),
        };
        if items.is_empty() {
            self.chunks.remove(chunk);
        } else if items.len() < items.capacity() / 8 {
            items.shrink_to_fit();
        }
        self.len -= 1;
        item
    }

    #[inline]
    fn find(&self, key: &T::Key) -> Option<(usize, usize)> {
        (self.seek(key)).filter(|&(chunk, at)| self.chunks[chunk][at].key() == key)
    }

    /// The chunk and the place in it of the first item whose key is `key` or greater.
    #[inline]
    fn seek(&self, key: &T::Key) -> Option<(usize, usize)> {
        let is_before = |item: &T| item.key() < key;
        if !is_before(self.first()?) {
            return Some((0, 0));
        }
        if is_before(self.last()?) {
            return None;
        }
        let chunk = (self.chunks).partition_point(|items| items.back().is_some_and(is_before));
        Some((chunk, self.chunks[chunk].partition_point(is_before)))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::StreamId;

    #[test]
    fn it_agrees_with_a_tree_and_leaves_its_clones_alone() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut list, mut tree) = (SortedList::default(), BTreeSet::new());
        let mut earlier = (list.clone(), tree.clone());
        for step in 0..30_000 {
            let id = StreamId::new(random.u64(..2000), 0);
            if random.u32(..30_000) < step {
                assert_eq!(list.remove(&id), tree.take(&id));
            } else if tree.insert(id) {
                list.insert(id);
            }
            if step % 500 == 0 {
                assert_eq!(list.len(), tree.len());
                assert!(list.iter_from(&id).eq(tree.range(id..)));
                let top = tree.range(id..).next().unwrap_or(&StreamId::MAX);
                assert!(list.iter_back_from(&id).eq(tree.range(..=top).rev()));
                assert!(earlier.0.iter().eq(&earlier.1));
                earlier = (list.clone(), tree.clone());
            }
        }
    }
}
