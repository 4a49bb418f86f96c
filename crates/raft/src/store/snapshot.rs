//! Snapshot files: the magic, the format version, the applied state, the application's bytes, a CRC-32.
//! The same file is kept on disk, sent to a follower and given out as the start of a backup.
//! It names the state's sealed blocks, and does not contain them.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use belfry_blocks::{BlockId, BlockStore, Lease};
use belfry_proto::peer::RaftSnapshotHeader;
use bytes::Bytes;
use parking_lot::Mutex;
use tempfile::{NamedTempFile, TempPath};

use super::applied::AppliedState;
use super::directory::{Directory, check_format};
use crate::error::DirectoryError;
use crate::files::{Checksummed, invalid, read_framed, write_framed};
use crate::machine::{FIRST_LEVEL, MAX_LEVEL, Snapshot};
use crate::types::SnapshotMeta;
use crate::wire::Wire;

const MAGIC: &[u8; 8] = b"belfry\0S";
const BUFFER_BYTES: usize = 256 << 10;

/// A long file is synced as it grows, or the log's next sync could wait for all of it.
const SYNC_BYTES: usize = 8 << 20;

/// An open snapshot. It stays readable when a newer one takes its place.
pub struct SnapshotFile {
    file: File,
    /// Set until the file is published; it is deleted if dropped before.
    unfinished: Option<TempPath>,
    pub applied: AppliedState,
    /// Without the blocks.
    pub bytes: u64,
    pub blocks: Vec<BlockId>,
    /// Keeps them in this node's block store.
    pub lease: Option<Lease>,
    /// A backup that was taken without a quorum.
    pub possibly_stale: bool,
}

impl SnapshotFile {
    /// Opens the file at `path` and checks all of it.
    pub fn verify(path: &Path) -> Result<Self, DirectoryError> {
        let mut snapshot = Self::open_unchecked(path)?;
        snapshot.check_sum().map_err(DirectoryError::at(path))?;
        Ok(snapshot)
    }

    /// The same for a backup, in which the blocks follow.
    pub fn verify_backup(path: &Path) -> Result<Self, DirectoryError> {
        let mut snapshot = Self::open_unchecked(path)?;
        snapshot.bytes = snapshot.bytes.saturating_sub(snapshot.block_bytes());
        (snapshot.check_sum())
            .and_then(|()| snapshot.read_blocks(|_, _| Ok(())))
            .map_err(DirectoryError::at(path))?;
        Ok(snapshot)
    }

    fn open_unchecked(path: &Path) -> Result<Self, DirectoryError> {
        let mut file = File::open(path).map_err(DirectoryError::at(path))?;
        check_format(
            path,
            read_format(&mut file).map_err(DirectoryError::at(path))?,
        )?;
        Self::open(file, None).map_err(DirectoryError::at(path))
    }

    fn check_sum(&mut self) -> io::Result<()> {
        let mut sum = Checksummed::new(io::sink());
        self.copy_to(&mut sum)?;
        check_residue(sum.checksum())
    }

    fn copy_to(&mut self, output: &mut dyn Write) -> io::Result<()> {
        self.file.rewind()?;
        let mut input = BufReader::with_capacity(BUFFER_BYTES, (&self.file).take(self.bytes));
        io::copy(&mut input, output).map(drop)
    }

    pub fn block_bytes(&self) -> u64 {
        self.blocks.iter().map(|id| id.size() as u64).sum()
    }

    /// Passes `take` each of the blocks that a backup carries.
    pub fn read_blocks(
        &self,
        mut take: impl FnMut(BlockId, Bytes) -> io::Result<()>,
    ) -> io::Result<()> {
        (&self.file).seek(SeekFrom::Start(self.bytes))?;
        (self.blocks.iter()).try_for_each(|&id| take(id, id.read_from(&self.file)?))
    }

    fn open(mut file: File, unfinished: Option<TempPath>) -> io::Result<Self> {
        let (level, header) = read_header(&mut file)?;
        let (possibly_stale, (ids, _)) = (header.possibly_stale, header.blocks.as_chunks());
        let blocks = ids.iter().copied().map(BlockId::from_bytes).collect();
        let mut applied = AppliedState::from_wire(header);
        applied.level = level;
        Ok(Self {
            blocks,
            lease: None,
            applied,
            possibly_stale,
            bytes: file.metadata()?.len(),
            file,
            unfinished,
        })
    }

    /// The application's bytes.
    pub fn body(&mut self) -> io::Result<impl BufRead> {
        read_header(&mut self.file)?;
        let read = self.file.stream_position()?;
        let length = self.bytes.saturating_sub(read + size_of::<u32>() as u64);
        Ok(BufReader::with_capacity(
            BUFFER_BYTES,
            (&self.file).take(length),
        ))
    }

    pub fn into_file(mut self) -> io::Result<File> {
        self.file.rewind()?;
        Ok(self.file)
    }
}

fn read_format(file: &mut File) -> io::Result<u32> {
    let (mut magic, mut format) = ([0; MAGIC.len()], [0; 4]);
    file.rewind()?;
    file.read_exact(&mut magic)?;
    if magic != *MAGIC {
        return Err(invalid("it is not a belfry snapshot"));
    }
    file.read_exact(&mut format)?;
    Ok(u32::from_le_bytes(format))
}

fn read_header(file: &mut File) -> io::Result<(u32, RaftSnapshotHeader)> {
    let level = read_format(file)?;
    if !(FIRST_LEVEL..=MAX_LEVEL).contains(&level) {
        return Err(invalid("the snapshot has another format version"));
    }
    Ok((level, read_framed(file)?))
}

/// Any bytes that end in their own CRC-32 have the same CRC-32.
fn check_residue(checksum: u32) -> io::Result<()> {
    match checksum {
        0x2144_df1c => Ok(()),
        _ => Err(invalid("wrong checksum")),
    }
}

/// A snapshot file that is being written.
struct UnfinishedFile {
    file: NamedTempFile,
    unsynced: usize,
}

impl UnfinishedFile {
    fn finish(self) -> io::Result<SnapshotFile> {
        let (file, path) = self.file.into_parts();
        file.sync_data()?;
        SnapshotFile::open(file, Some(path))
    }
}

impl Write for UnfinishedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.unsynced += written;
        if self.unsynced >= SYNC_BYTES {
            self.flush()?;
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.unsynced = 0;
        self.file.as_file().sync_data()
    }
}

/// A data directory's snapshot, and the making of the next.
pub struct Snapshots {
    directory: Arc<Directory>,
    pub blocks: Arc<BlockStore>,
    /// The blocks of the last snapshot to be received, so that a transfer that broke off resumes.
    received: Mutex<Option<Lease>>,
    /// What the current file covers, and its size.
    current: Mutex<(SnapshotMeta, u64)>,
    publishing: Mutex<()>,
}

impl Snapshots {
    pub fn open(directory: Arc<Directory>) -> Result<Self, DirectoryError> {
        let path = directory.snapshot_path();
        let file = path
            .exists()
            .then(|| SnapshotFile::verify(&path))
            .transpose()?;
        let snapshots = Self::empty(directory);
        if let Some(file) = file {
            snapshots.blocks.pin(&file.blocks);
            *snapshots.current.lock() = (file.applied.meta, file.bytes);
        }
        Ok(snapshots)
    }

    pub fn empty(directory: Arc<Directory>) -> Self {
        Self {
            blocks: BlockStore::new(directory.blocks_path()),
            received: Mutex::default(),
            directory,
            current: Mutex::default(),
            publishing: Mutex::default(),
        }
    }

    pub fn meta(&self) -> SnapshotMeta {
        self.current.lock().0.clone()
    }

    pub fn last_index(&self) -> u64 {
        self.current
            .lock()
            .0
            .last_log_id
            .map_or(0, |last| last.index)
    }

    pub fn bytes(&self) -> u64 {
        self.current.lock().1
    }

    pub fn current(&self) -> io::Result<Option<SnapshotFile>> {
        match File::open(self.directory.snapshot_path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            file => Ok(Some(self.leased(SnapshotFile::open(file?, None)?))),
        }
    }

    fn leased(&self, mut snapshot: SnapshotFile) -> SnapshotFile {
        snapshot.lease = Some(self.blocks.lease(snapshot.blocks[..].into()));
        snapshot
    }

    fn unfinished_file(&self) -> io::Result<Checksummed<UnfinishedFile>> {
        let file = self.directory.unfinished_file()?;
        Ok(Checksummed::new(UnfinishedFile { file, unsynced: 0 }))
    }

    pub fn write(
        &self,
        applied: &AppliedState,
        state: Box<dyn Snapshot>,
        possibly_stale: bool,
    ) -> io::Result<SnapshotFile> {
        let mut buffered = BufWriter::with_capacity(BUFFER_BYTES, self.unfinished_file()?);
        buffered.write_all(MAGIC)?;
        buffered.write_all(&applied.level.to_le_bytes())?;
        let mut ids = state.blocks();
        ids.sort_unstable();
        ids.dedup();
        // Taken while the frozen state still holds them.
        let lease = Some(self.blocks.lease(ids[..].into()));
        let header = RaftSnapshotHeader {
            blocks: ids.into_iter().flat_map(BlockId::to_bytes).collect(),
            possibly_stale,
            ..applied.to_wire()
        };
        write_framed(&header, &mut buffered)?;
        state.write(&mut buffered)?;
        let mut output = buffered.into_inner()?;
        output.inner.write_all(&output.checksum().to_le_bytes())?;
        let snapshot = output.inner.finish()?;
        Ok(SnapshotFile { lease, ..snapshot })
    }

    /// Copies in a whole snapshot file from elsewhere, and checks it. Its blocks have yet to come.
    pub fn receive(
        &self,
        copy: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<SnapshotFile> {
        let mut unfinished_file = self.unfinished_file()?;
        copy(&mut unfinished_file)?;
        check_residue(unfinished_file.checksum())?;
        let snapshot = self.leased(unfinished_file.inner.finish()?);
        *self.received.lock() = Some(self.blocks.lease(snapshot.blocks[..].into()));
        Ok(snapshot)
    }

    /// Makes `snapshot` the current one, unless a later one got there first.
    pub fn publish(&self, snapshot: &mut SnapshotFile) -> io::Result<()> {
        let publishing = self.publishing.lock();
        self.received.lock().take();
        if snapshot.applied.meta.last_log_id < self.meta().last_log_id {
            return Ok(());
        }
        let Some(path) = snapshot.unfinished.take() else {
            let mut copy = self.receive(|output| snapshot.copy_to(output))?;
            drop(publishing);
            return self.publish(&mut copy);
        };
        self.directory.raise_format(snapshot.applied.level)?;
        self.blocks.sync(&snapshot.blocks)?;
        // If the rest fails, either snapshot may be the one on disk.
        self.blocks.pin(&snapshot.blocks);
        let file = NamedTempFile::from_parts(snapshot.file.try_clone()?, path);
        self.directory
            .finish(file, &self.directory.snapshot_path())?;
        self.blocks.unpin_all_but(&snapshot.blocks);
        *self.current.lock() = (snapshot.applied.meta.clone(), snapshot.bytes);
        Ok(())
    }
}
