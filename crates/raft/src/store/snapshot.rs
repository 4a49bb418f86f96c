//! Snapshot files: the magic, the format version, the applied state, the application's bytes, a CRC-32.
//! The same file is kept on disk, sent to a follower and given out as a backup.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;
use std::sync::Arc;

use belfry_proto::peer::RaftSnapshotHeader;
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
    pub bytes: u64,
    /// A backup that was taken without a quorum.
    pub possibly_stale: bool,
}

impl SnapshotFile {
    /// Opens the file at `path` and checks all of it.
    pub fn verify(path: &Path) -> Result<Self, DirectoryError> {
        let mut file = File::open(path).map_err(DirectoryError::at(path))?;
        check_format(
            path,
            read_format(&mut file).map_err(DirectoryError::at(path))?,
        )?;
        check_sum(&mut file)
            .and_then(|()| Self::open(file, None))
            .map_err(DirectoryError::at(path))
    }

    fn open(mut file: File, unfinished: Option<TempPath>) -> io::Result<Self> {
        let (applied, possibly_stale) = read_header(&mut file)?;
        Ok(Self {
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

fn read_header(file: &mut File) -> io::Result<(AppliedState, bool)> {
    let level = read_format(file)?;
    if !(FIRST_LEVEL..=MAX_LEVEL).contains(&level) {
        return Err(invalid("the snapshot has another format version"));
    }
    let header: RaftSnapshotHeader = read_framed(file)?;
    let possibly_stale = header.possibly_stale;
    let mut applied = AppliedState::from_wire(header);
    applied.level = level;
    Ok((applied, possibly_stale))
}

fn check_sum(file: &mut File) -> io::Result<()> {
    file.rewind()?;
    let mut sum = Checksummed::new(io::sink());
    io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, file), &mut sum)?;
    check_residue(sum.checksum())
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
            *snapshots.current.lock() = (file.applied.meta, file.bytes);
        }
        Ok(snapshots)
    }

    pub fn empty(directory: Arc<Directory>) -> Self {
        Self {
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
            file => SnapshotFile::open(file?, None).map(Some),
        }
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
        let header = RaftSnapshotHeader {
            possibly_stale,
            ..applied.to_wire()
        };
        write_framed(&header, &mut buffered)?;
        state.write(&mut buffered)?;
        let mut output = buffered.into_inner()?;
        output.inner.write_all(&output.checksum().to_le_bytes())?;
        output.inner.finish()
    }

    /// Copies in a whole snapshot file from elsewhere, and checks it.
    pub fn receive(
        &self,
        copy: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<SnapshotFile> {
        let mut unfinished_file = self.unfinished_file()?;
        copy(&mut unfinished_file)?;
        check_residue(unfinished_file.checksum())?;
        unfinished_file.inner.finish()
    }

    /// Makes `snapshot` the current one, unless a later one got there first.
    pub fn publish(&self, snapshot: &mut SnapshotFile) -> io::Result<()> {
        let publishing = self.publishing.lock();
        if snapshot.applied.meta.last_log_id <= self.meta().last_log_id {
            return Ok(());
        }
        let Some(path) = snapshot.unfinished.take() else {
            snapshot.file.rewind()?;
            let mut copy = self.receive(|output| io::copy(&mut snapshot.file, output).map(drop))?;
            drop(publishing);
            return self.publish(&mut copy);
        };
        self.directory.raise_format(snapshot.applied.level)?;
        let file = NamedTempFile::from_parts(snapshot.file.try_clone()?, path);
        self.directory
            .finish(file, &self.directory.snapshot_path())?;
        *self.current.lock() = (snapshot.applied.meta.clone(), snapshot.bytes);
        Ok(())
    }
}
