use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::store::QUEUE_BYTES;
use crate::{Block, BlockId, BlockStore};

fn started(folder: &Path, pinned: &[BlockId]) -> Arc<BlockStore> {
    let store = BlockStore::new(folder.join("blocks"));
    store.pin(pinned);
    store.start().unwrap();
    store
}

fn sealed(store: &Arc<BlockStore>, revision: u64, size: usize) -> Block {
    let block = Block::seal(revision, vec![revision as u8; size].into());
    store.adopt(&block);
    block
}

fn wait_for(condition: impl Fn() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(60));
        std::thread::yield_now();
    }
}

fn wait_for_files(store: &BlockStore, expected: &[BlockId]) {
    wait_for(|| {
        let mut found = store.files.list().unwrap();
        found.sort();
        found == expected
    });
}

#[test]
fn an_id_survives_its_bytes_and_its_name() {
    let id = Block::seal(u64::MAX - 1, "entries".into()).id();
    assert_eq!(BlockId::from_bytes(id.to_bytes()), id);
    assert_eq!(BlockId::parse(&id.to_string()), Some(id));
    assert_eq!(BlockId::parse("notes.txt"), None);
}

#[test]
fn a_file_lasts_while_a_handle_a_lease_or_a_pin_does() {
    let folder = tempfile::tempdir().unwrap();
    let store = started(folder.path(), &[]);
    let blocks = [1, 2, 3, 4].map(|revision| sealed(&store, revision, 100));
    let ids = blocks.each_ref().map(Block::id);
    store.sync(&ids).unwrap();
    let (twin, lease) = (sealed(&store, 1, 100), store.lease([ids[1]].into()));
    store.pin(&ids[2..3]);

    drop(blocks);
    wait_for_files(&store, &ids[..3]);
    let stats = store.stats();
    assert_eq!((stats.bytes, stats.obsolete_bytes), (300, 100));
    store.unpin_all_but(&[]);
    wait_for_files(&store, &ids[..2]);
    drop((twin, lease));
    wait_for_files(&store, &[]);
    assert_eq!(store.stats(), Default::default());
}

#[test]
fn a_start_trusts_only_pinned_files_and_a_read_only_whole_ones() {
    let folder = tempfile::tempdir().unwrap();
    let store = started(folder.path(), &[]);
    let blocks = [1, 2, 3, 4].map(|revision| sealed(&store, revision, 100));
    let ids @ [whole, flipped, gone, _] = blocks.each_ref().map(Block::id);
    store.sync(&ids).unwrap();
    store.close();
    store.files.write(flipped, &[9; 100]).unwrap();
    store.files.remove(gone).unwrap();

    let store = started(folder.path(), &ids[..3]);
    wait_for_files(&store, &[whole, flipped]);
    assert_eq!(store.damaged(), [gone]);
    assert_eq!(store.read(whole).unwrap(), [1; 100][..]);
    assert!(store.read(flipped).is_err() && store.read(gone).is_err());
    assert_eq!(store.damaged(), [flipped, gone]);

    store.put(flipped, vec![2; 100].into());
    store.sync(&ids[..3]).unwrap();
    assert_eq!(store.files.read(flipped).unwrap(), [2; 100][..]);
    assert_eq!(store.damaged(), [gone]);
}

#[test]
fn a_failing_disk_stops_the_queue_and_loses_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let store = started(folder.path(), &[]);
    fs::write(&store.files.0, "not a folder").unwrap();
    let small = sealed(&store, 1, 100);
    assert!(store.wait_for_room().is_ok() && store.sync(&[small.id()]).is_err());
    let large = sealed(&store, 2, QUEUE_BYTES as usize);
    assert!(store.wait_for_room().is_err());
    assert_eq!(store.read(small.id()).unwrap(), [1; 100][..]);

    fs::remove_file(&store.files.0).unwrap();
    wait_for(|| store.wait_for_room().is_ok());
    wait_for_files(&store, &[small.id(), large.id()]);
}

#[test]
fn a_file_that_fails_to_sync_is_written_again() {
    let folder = tempfile::tempdir().unwrap();
    let store = started(folder.path(), &[]);
    let block = sealed(&store, 1, 100);
    wait_for(|| store.stats().files == 1);
    store.files.remove(block.id()).unwrap();
    assert!(store.sync(&[block.id()]).is_err());
    store.sync(&[block.id()]).unwrap();
    assert_eq!(store.files.read(block.id()).unwrap(), [1; 100][..]);
}
