//! The memory of a Lua state: one mapping, which can be saved as an image and put back.
//!
//! Lua hashes a table or a function by the low 32 bits of its address. The mapping starts at a
//! multiple of 4 GiB, so the same allocations give the same hashes on every node.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_void;
use std::{io, ptr};

use crate::meter::{self, Limits};

const ALIGNMENT: usize = 1 << 32;
/// An image and a run's own memory, each within the limit.
const CAPACITY: usize = 2 * Limits::MAX_MEMORY_BYTES as usize + KEPT_BYTES;
/// Pages past this are given back after a run.
const KEPT_BYTES: usize = 2 << 20;
const GRAIN: usize = 8;
/// A block up to this size is reused only for its own size. Larger ones split and merge.
const SMALL_BYTES: usize = 512;
const ALLOCATION_WORK: usize = 64;

/// Places are offsets from `start`. Offset 0 is never given out.
pub(crate) struct Heap {
    start: *mut u8,
    /// What the image holds is never reused, so that its tables can be told by their address.
    floor: usize,
    top: usize,
    highest: usize,
    /// For each size the first free block, which holds the offset of the next.
    small: [u32; SMALL_BYTES / GRAIN + 1],
    large_by_offset: BTreeMap<usize, usize>,
    large_by_size: BTreeSet<(usize, usize)>,
}

// SAFETY: it owns its mapping.
unsafe impl Send for Heap {}

impl Heap {
    pub(crate) fn new() -> io::Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let reserved = ALIGNMENT + CAPACITY;
        // SAFETY: only parts of the new mapping are unmapped. No page is used until it is written.
        let start = unsafe {
            let first = libc::mmap(ptr::null_mut(), reserved, libc::PROT_NONE, flags, -1, 0);
            if first == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            let lead = first.addr().next_multiple_of(ALIGNMENT) - first.addr();
            libc::munmap(first, lead);
            libc::munmap(first.byte_add(lead + CAPACITY), ALIGNMENT - lead);
            first.byte_add(lead)
        };
        let heap = Self {
            start: start.cast(),
            floor: GRAIN,
            top: GRAIN,
            highest: 0,
            small: [0; _],
            large_by_offset: BTreeMap::new(),
            large_by_size: BTreeSet::new(),
        };
        // SAFETY: the mapping is the heap's.
        match unsafe { libc::mprotect(start, CAPACITY, libc::PROT_READ | libc::PROT_WRITE) } {
            0 => Ok(heap),
            _ => Err(io::Error::last_os_error()),
        }
    }

    pub(crate) fn address(&self, offset: usize) -> usize {
        self.start.addr() + offset
    }

    pub(crate) fn save(&self) -> Box<[u8]> {
        // SAFETY: all below `top` is mapped, and mapped memory is initialised.
        unsafe { std::slice::from_raw_parts(self.start, self.top) }.into()
    }

    /// Forgets every allocation but those of an image that this heap [saved](Self::save).
    pub(crate) fn restore(&mut self, image: &[u8]) {
        assert!(image.len() <= CAPACITY / 2);
        // SAFETY: it fits, and Lua is not running.
        unsafe { ptr::copy_nonoverlapping(image.as_ptr(), self.start, image.len()) };
        (self.floor, self.top, self.small) = (image.len(), image.len(), [0; _]);
        self.highest = self.highest.max(self.top);
        self.large_by_offset.clear();
        self.large_by_size.clear();
    }

    /// Gives back the pages of a large run. An image must be restored before the next.
    pub(crate) fn trim(&mut self) {
        if self.highest > KEPT_BYTES {
            let length = std::mem::take(&mut self.highest) - KEPT_BYTES;
            // SAFETY: the range is within the mapping, and nothing in it is read before it is written.
            unsafe { libc::madvise(self.at(KEPT_BYTES).cast(), length, libc::MADV_DONTNEED) };
        }
    }

    #[inline]
    fn at(&self, offset: usize) -> *mut u8 {
        self.start.wrapping_add(offset)
    }

    #[inline]
    fn allocate(&mut self, size: usize) -> usize {
        meter::spend(ALLOCATION_WORK + size);
        match self
            .small
            .get(size / GRAIN)
            .map_or(0, |&first| first as usize)
        {
            0 if self.large_by_size.is_empty() => self.grow(size),
            // Small blocks fill holes too. At the top they would keep the large ones from merging.
            0 => self.reuse_large(size).unwrap_or_else(|| self.grow(size)),
            offset => {
                // SAFETY: `free` wrote the link into this free block.
                self.small[size / GRAIN] = unsafe { self.at(offset).cast::<u32>().read() };
                offset
            }
        }
    }

    #[inline]
    fn grow(&mut self, size: usize) -> usize {
        meter::hold(size);
        self.top += size;
        self.highest = self.highest.max(self.top);
        self.top - size
    }

    fn reuse_large(&mut self, size: usize) -> Option<usize> {
        let &(found, offset) = self.large_by_size.range((size, 0)..).next()?;
        self.unlist(offset, found);
        if found > size {
            self.free_large(offset + size, found - size);
        }
        Some(offset)
    }

    fn unlist(&mut self, offset: usize, size: usize) {
        self.large_by_offset.remove(&offset);
        self.large_by_size.remove(&(size, offset));
    }

    #[inline]
    fn free(&mut self, offset: usize, size: usize) {
        if offset < self.floor {
            return;
        }
        if size > SMALL_BYTES {
            return self.free_large(offset, size);
        }
        let next = std::mem::replace(&mut self.small[size / GRAIN], offset as u32);
        // SAFETY: the block is free, aligned, and at least `GRAIN` bytes.
        unsafe { self.at(offset).cast::<u32>().write(next) };
    }

    fn free_large(&mut self, mut offset: usize, mut size: usize) {
        if let Some(&after) = self.large_by_offset.get(&(offset + size)) {
            self.unlist(offset + size, after);
            size += after;
        }
        if let Some((&before, &length)) = self.large_by_offset.range(..offset).next_back()
            && before + length == offset
        {
            self.unlist(before, length);
            (offset, size) = (before, size + length);
        }
        if offset + size == self.top {
            self.top = offset;
            return meter::release(size);
        }
        self.large_by_offset.insert(offset, size);
        self.large_by_size.insert((size, offset));
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        // SAFETY: the mapping is the heap's, and its Lua state goes with it.
        unsafe { libc::munmap(self.start.cast(), CAPACITY) };
    }
}

/// Lua's allocator. It never fails: past the limit it aborts the run.
///
/// # Safety
/// `heap` is a [`Heap`] that nothing else refers to, and `old` is null or its block of `old_size`.
pub(crate) unsafe extern "C-unwind" fn reallocate(
    heap: *mut c_void,
    old: *mut c_void,
    old_size: usize,
    new_size: usize,
) -> *mut c_void {
    let heap = unsafe { &mut *heap.cast::<Heap>() };
    let round = |size: usize| size.min(CAPACITY).next_multiple_of(GRAIN);
    let (old_size, new_size) = (round(old_size), round(new_size));
    if old_size == new_size {
        return old;
    }
    let new = match new_size {
        0 => ptr::null_mut(),
        _ => {
            let offset = heap.allocate(new_size);
            heap.at(offset)
        }
    };
    if old_size > 0 {
        if new_size > 0 {
            unsafe { ptr::copy_nonoverlapping(old.cast(), new, old_size.min(new_size)) };
        }
        heap.free(old.addr() - heap.start.addr(), old_size);
    }
    new.cast()
}
