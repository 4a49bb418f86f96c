use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use bytes::Bytes;
use parking_lot::Mutex;
use tempfile::TempDir;

use super::index::CACHE_BYTES;
use super::layout::{file_path, list_files, mark_path};
use super::writer::Disk;
use super::{Log, Scan};
use crate::files::{read_framed, write_framed};
use crate::types::{Command, Entry, LogId, Payload, Vote};
use crate::wire::Wire;

const PAGE: usize = 4096;
const LARGE_FILES: u64 = 8 << 20;

fn log_id(term: u64, index: u64) -> LogId {
    Wire::from_wire(belfry_proto::peer::RaftLogId {
        term,
        leader: 1,
        index,
    })
}

/// None of its bytes is zero, so that a lost page always shows.
fn entry(term: u64, index: u64, bytes: usize) -> Entry {
    let data = Bytes::from(vec![(index % 255) as u8 + 1; bytes]);
    let command = Command {
        sequence: index,
        proposals: vec![data, "end".into()],
        ..Command::default()
    };
    Entry {
        log_id: log_id(term, index),
        payload: Payload::Normal(command),
    }
}

fn open(folder: &Path, file_bytes: u64) -> Log {
    Log::open(Scan::read(folder).unwrap(), file_bytes).unwrap()
}

async fn append(log: &Log, indexes: std::ops::Range<u64>, bytes: usize) -> io::Result<()> {
    indexes.for_each(|index| log.append(entry(1, index, bytes)).unwrap());
    log.sync().await
}

async fn assert_holds(log: &Log, expected: impl IntoIterator<Item = Entry>) {
    let wire = |entry: Entry| (entry.log_id, entry.payload.to_wire());
    let held = log.read(0..u64::MAX, u64::MAX).await.unwrap();
    assert!(
        held.into_iter()
            .map(wire)
            .eq(expected.into_iter().map(wire))
    );
}

type Files = BTreeMap<PathBuf, Vec<u8>>;

fn read_files(folder: &Path) -> Files {
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|file| file.unwrap().path());
    paths
        .map(|path| (path.clone(), fs::read(path).unwrap()))
        .collect()
}

/// Leaves the files as they are while the log is open.
async fn crash(log: Log, folder: &Path) {
    log.sync().await.unwrap();
    let files = read_files(folder);
    log.close();
    for (path, bytes) in files {
        fs::write(path, bytes).unwrap();
    }
}

fn assert_damaged(folder: &Path, case: impl std::fmt::Debug) {
    let kind = Scan::read(folder).err().map(|error| error.kind());
    assert_eq!(kind, Some(io::ErrorKind::InvalidData), "{case:?}");
}

#[tokio::test]
async fn random_changes_survive_reopening() {
    for seed in 0..8 {
        let (folder, mut random) = (TempDir::new().unwrap(), fastrand::Rng::with_seed(seed));
        let mut log = open(folder.path(), 2000);
        let (mut model, mut term, mut next) = (Vec::<Entry>::new(), 1, 0);
        for _ in 0..120 {
            match random.u8(..20) {
                0 if model.len() > 1 => {
                    model.truncate(random.usize(1..model.len()));
                    let last = model.last().unwrap().log_id;
                    log.truncate_after(Some(last)).unwrap();
                    (term, next) = (term + 1, last.index + 1);
                }
                1 if !model.is_empty() => {
                    let purged = model.drain(..=random.usize(..model.len())).next_back();
                    log.purge(purged.unwrap().log_id).unwrap();
                }
                2 => log.save_vote(Vote::new(term, 1)).unwrap(),
                3 => {
                    let before = log.state();
                    log.close();
                    log = open(folder.path(), 2000);
                    assert_eq!(log.state(), before, "seed {seed}");
                }
                _ => {
                    model.push(entry(term, next, random.usize(..600)));
                    log.append(model.last().unwrap().clone()).unwrap();
                    next += 1;
                }
            }
            assert_holds(&log, model.clone()).await;
        }
        log.close();
    }
}

/// Three entries are acknowledged. Of the next four, which span five pages, any set of pages reaches
/// the disk, with any length of the file.
#[tokio::test]
async fn every_tear_and_reordering_of_the_unsynced_pages_is_dropped() {
    const BYTES: usize = 4000;
    let folder = TempDir::new().unwrap();
    let (file, mark) = (file_path(folder.path(), 0), mark_path(folder.path()));
    let log = open(folder.path(), LARGE_FILES);
    append(&log, 0..3, BYTES).await.unwrap();
    let (before, mut ends) = (read_files(folder.path()), Vec::new());
    let synced = log.bytes() as usize;
    for index in 3..7 {
        append(&log, index..index + 1, BYTES).await.unwrap();
        ends.push(log.bytes() as usize);
    }
    log.close();
    let whole = fs::read(&file).unwrap();
    let starts = (synced / PAGE * PAGE..whole.len()).step_by(PAGE);
    let pages: Vec<_> = starts
        .map(|start| start.max(synced)..(start + PAGE).min(whole.len()))
        .collect();
    assert_eq!(pages.len(), 5);

    for lost in 0..1 << pages.len() {
        let lost: Vec<_> = (0..pages.len())
            .filter(|page| lost >> page & 1 == 1)
            .map(|page| pages[page].clone())
            .collect();
        // Zeros are what ext4 and XFS leave. Others may leave the block's old contents.
        for (filler, has_mark) in [(0, true), (0xa5, true), (0, false)] {
            for length in pages.iter().map(|page| page.end) {
                let mut torn = whole.clone();
                lost.iter().for_each(|page| torn[page.clone()].fill(filler));
                fs::write(&file, &torn[..length]).unwrap();
                fs::write(&mark, if has_mark { &before[&mark][..] } else { &[] }).unwrap();
                let intact = lost.first().map_or(length, |page| page.start.min(length));
                let kept = 3 + ends.iter().filter(|end| **end <= intact).count() as u64;
                let scan = Scan::read(folder.path()).unwrap();
                assert_eq!(
                    scan.state().last,
                    Some(log_id(1, kept - 1)),
                    "{lost:?}, {length}"
                );
                if length == whole.len() && filler == 0 && has_mark {
                    // What lay beyond the hole must not come back once the hole is filled.
                    let log = Log::open(scan, LARGE_FILES).unwrap();
                    append(&log, kept..kept + 1, BYTES).await.unwrap();
                    log.close();
                    let log = open(folder.path(), LARGE_FILES);
                    assert_holds(&log, (0..=kept).map(|index| entry(1, index, BYTES))).await;
                    log.close();
                }
            }
        }
    }
}

#[tokio::test]
async fn the_zeros_that_a_crash_leaves_after_the_records_are_dropped() {
    let folder = TempDir::new().unwrap();
    let on_disk = || {
        list_files(folder.path())
            .unwrap()
            .into_iter()
            .map(|file| file.1)
    };
    for round in 0..6 {
        let log = open(folder.path(), 3000);
        assert_eq!(on_disk().sum::<u64>(), log.bytes());
        for index in round * 4..round * 4 + 4 {
            append(&log, index..index + 1, 500).await.unwrap();
        }
        assert!(on_disk().sum::<u64>() > log.bytes());
        crash(log, folder.path()).await;
        if round % 2 == 1 {
            fs::remove_file(mark_path(folder.path())).unwrap();
        }
    }
    let log = open(folder.path(), 3000);
    assert_holds(&log, (0..24).map(|index| entry(1, index, 500))).await;
    log.close();
}

#[tokio::test]
async fn a_new_file_that_never_got_its_first_page_is_dropped() {
    for torn in [&[][..], &[0; PAGE], &[0, 0, 0, 5, 1]] {
        let folder = TempDir::new().unwrap();
        let log = open(folder.path(), 100);
        append(&log, 0..1, 200).await.unwrap();
        log.close();
        fs::write(file_path(folder.path(), log.bytes()), torn).unwrap();
        let log = open(folder.path(), 100);
        append(&log, 1..2, 200).await.unwrap();
        log.close();
        assert_eq!(
            Scan::read(folder.path()).unwrap().state().last,
            Some(log_id(1, 1))
        );
    }
}

#[tokio::test]
async fn any_change_to_what_was_synced_is_damage() {
    let folder = TempDir::new().unwrap();
    let log = open(folder.path(), 150);
    append(&log, 0..6, 40).await.unwrap();
    log.commit(log_id(1, 1)).unwrap();
    log.close();
    let mut files = read_files(folder.path());
    files.remove(&mark_path(folder.path()));
    assert!(files.len() >= 3);
    for (path, whole) in files {
        for place in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[place] ^= 1 << (place % 8);
            let mut zeroed = whole.clone();
            zeroed[place..].fill(0);
            for damaged in [&flipped[..], &zeroed, &whole[..place]] {
                if damaged != whole {
                    fs::write(&path, damaged).unwrap();
                    assert_damaged(folder.path(), (&path, place));
                }
            }
        }
        fs::remove_file(&path).unwrap();
        assert_damaged(folder.path(), (&path, "missing"));
        fs::write(&path, whole).unwrap();
    }
    assert!(Scan::read(folder.path()).is_ok());
}

/// One file on a disk that fails as Linux does: a failed sync drops the pages that it was to write.
/// They can still be read, and the next sync succeeds.
#[derive(Default)]
struct FailingDisk {
    fails: AtomicBool,
    dirty: Mutex<Vec<(usize, Vec<u8>)>>,
    durable: Mutex<Vec<u8>>,
}

impl Disk for FailingDisk {
    fn write(&self, file: &File, bytes: &[u8], position: u64) -> io::Result<()> {
        self.dirty.lock().push((position as usize, bytes.to_vec()));
        file.write_all_at(bytes, position)
    }

    fn sync(&self, file: &File) -> io::Result<()> {
        let dirty = std::mem::take(&mut *self.dirty.lock());
        if self.fails.swap(false, SeqCst) {
            return Err(io::Error::other("input/output error"));
        }
        let mut durable = self.durable.lock();
        durable.resize(file.metadata()?.len() as usize, 0);
        for (position, bytes) in dirty {
            durable[position..][..bytes.len()].copy_from_slice(&bytes);
        }
        Ok(())
    }
}

#[tokio::test]
async fn what_a_failed_sync_covered_is_written_again() {
    let (folder, disk) = (TempDir::new().unwrap(), Arc::new(FailingDisk::default()));
    let reopen = || {
        Log::open_on(
            disk.clone(),
            Scan::read(folder.path()).unwrap(),
            LARGE_FILES,
        )
        .unwrap()
    };
    let log = reopen();
    append(&log, 0..2, 5000).await.unwrap();
    disk.fails.store(true, SeqCst);
    append(&log, 2..4, 5000).await.unwrap_err();
    assert!(log.sync().await.is_err(), "a second sync was trusted");
    log.close();

    let log = reopen();
    append(&log, 4..5, 5000).await.unwrap();
    log.close();
    // The power fails.
    fs::write(file_path(folder.path(), 0), &*disk.durable.lock()).unwrap();
    let log = open(folder.path(), LARGE_FILES);
    assert_holds(&log, (0..5).map(|index| entry(1, index, 5000))).await;
    log.close();
}

#[tokio::test]
async fn descriptors_and_the_cache_stay_bounded() {
    const BYTES: usize = 16 << 10;
    let folder = TempDir::new().unwrap();
    let log = open(folder.path(), 1);
    append(&log, 0..140, BYTES).await.unwrap();
    assert!(list_files(folder.path()).unwrap().len() > 128);
    log.set_applied(139);
    assert!(log.cache_bytes() <= CACHE_BYTES);
    assert_holds(&log, (0..140).map(|index| entry(1, index, BYTES))).await;

    let descriptors = fs::read_dir("/proc/self/fd").unwrap();
    let targets = descriptors.filter_map(|descriptor| fs::read_link(descriptor.ok()?.path()).ok());
    assert_eq!(
        targets
            .filter(|path| path.starts_with(folder.path()))
            .count(),
        2
    );

    log.purge(log_id(1, 137)).unwrap();
    log.close();
    // The last two entries, and the record of the purge.
    assert_eq!(list_files(folder.path()).unwrap().len(), 3);
}

/// As the first release gives its values to raft-log.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Framed<T>(T);

impl<T: Wire> raft_log::codeq::Encode for Framed<T> {
    fn encode<W: io::Write>(&self, output: W) -> io::Result<usize> {
        let message = self.0.to_wire();
        write_framed(&message, output).map(|()| 8 + prost::Message::encoded_len(&message))
    }
}

impl<T: Wire> raft_log::codeq::Decode for Framed<T> {
    fn decode<R: io::Read>(input: R) -> io::Result<Self> {
        read_framed(input).map(T::from_wire).map(Self)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct FirstRelease;

impl raft_log::Types for FirstRelease {
    type LogId = Framed<LogId>;
    type LogPayload = Framed<Payload>;
    type Vote = Framed<Vote>;
    type Callback = std::sync::mpsc::SyncSender<io::Result<()>>;
    type UserData = u8;

    fn log_index(log_id: &Self::LogId) -> u64 {
        log_id.0.index
    }

    fn payload_size(_: &Self::LogPayload) -> u64 {
        0
    }
}

#[tokio::test]
async fn the_first_releases_library_and_this_log_take_turns() {
    use raft_log::api::raft_log_writer::RaftLogWriter;

    let folder = TempDir::new().unwrap();
    let log = open(folder.path(), 1000);
    append(&log, 0..12, 300).await.unwrap();
    log.save_vote(Vote::new(1, 1)).unwrap();
    log.commit(log_id(1, 6)).unwrap();
    log.purge(log_id(1, 4)).unwrap();
    log.truncate_after(Some(log_id(1, 9))).unwrap();
    crash(log, folder.path()).await;

    let mut config = raft_log::Config::new(folder.path().to_str().unwrap());
    config.wal.chunk_max_size = Some(1000);
    let mut old = raft_log::RaftLog::<FirstRelease>::open(Arc::new(config)).unwrap();
    let read: Vec<_> = old
        .read(0, 99)
        .map(|record| record.unwrap().1.0.to_wire())
        .collect();
    assert!(
        read.into_iter()
            .eq((5..10).map(|index| entry(1, index, 300).payload.to_wire()))
    );
    let more = (10..20).map(|index| entry(1, index, 300));
    old.append(more.map(|entry| (Framed(entry.log_id), Framed(entry.payload))))
        .unwrap();
    old.truncate(18).unwrap();
    old.purge(Framed(log_id(1, 11))).unwrap();
    old.flush(true, None).unwrap();
    drop(old);

    let log = open(folder.path(), 1000);
    assert_eq!(log.state().vote, Some(Vote::new(1, 1)));
    assert_holds(&log, (12..18).map(|index| entry(1, index, 300))).await;
    log.close();
}
