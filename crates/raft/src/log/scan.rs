//! Reads and checks the whole log, without changing it.
//!
//! Whatever lies past the mark may never have been synced, so a power cut can leave any of its pages
//! unwritten, and the first record there that does not check ends the log. Before the mark, that is
//! damage.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use openraft::LogIdOptionExt;

use super::index::Index;
use super::layout::{file_name, file_path, list_files, read_mark};
use super::record::{Checkpoint, Record};
use crate::files::invalid;
use crate::types::{Entry, LogId, Membership, Payload};

/// The least that a disk writes whole.
const SECTOR_BYTES: u64 = 512;

pub struct Scan {
    pub(super) folder: PathBuf,
    pub(super) index: Index,
    pub(super) mark: Option<u64>,
    memberships: Vec<(LogId, Membership)>,
}

impl Scan {
    pub fn read(folder: &Path) -> io::Result<Self> {
        let mut scan = Self {
            folder: folder.to_owned(),
            index: Index::default(),
            mark: read_mark(folder)?,
            memberships: Vec::new(),
        };
        let mut files = list_files(folder)?;
        // A file is made before anything is written to it.
        while files.pop_if(|(_, length)| *length == 0).is_some() {}
        scan.index.end = files.first().map_or(0, |(start, _)| *start);
        scan.index.set_applied(u64::MAX);
        for (number, &(start, length)) in (1..).zip(&files) {
            if start != scan.index.end {
                return Err(invalid(format!(
                    "what comes before {} is missing",
                    file_name(start)
                )));
            }
            scan.read_file(start, length, number == files.len())?;
        }
        scan.index.set_applied(0);
        if scan.mark > Some(scan.index.end) {
            return Err(invalid("its newest file is missing or cut short"));
        }
        if scan.index.indexes().start > scan.index.state.purged.next_index() {
            return Err(invalid("its oldest file is missing"));
        }
        Ok(scan)
    }

    fn read_file(&mut self, start: u64, length: u64, is_newest: bool) -> io::Result<()> {
        let file = File::open(file_path(&self.folder, start))?;
        let mut input = BufReader::with_capacity(256 << 10, file).take(length);
        while input.limit() > 0 {
            let (offset, left) = (self.index.end, input.limit());
            let error = match Record::read(&mut input) {
                Ok(record) => {
                    self.push(record, left - input.limit(), offset == start)?;
                    continue;
                }
                Err(error) => error,
            };
            let is_torn = match (error.kind(), self.mark) {
                (io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof, Some(mark)) => {
                    offset >= mark
                }
                (io::ErrorKind::UnexpectedEof, None) => true,
                (io::ErrorKind::InvalidData, None) => {
                    let read = length - input.limit();
                    has_unwritten_sector(input.get_mut(), offset - start, read)?
                }
                _ => return Err(error),
            };
            if is_torn && is_newest {
                return Ok(());
            }
            let (name, byte) = (file_name(start), offset - start);
            return Err(invalid(format!("{name}, at byte {byte}: {error}")));
        }
        Ok(())
    }

    fn push(&mut self, record: Record, size: u64, is_first: bool) -> io::Result<()> {
        match (&record, is_first) {
            (Record::Checkpoint(checkpoint), true) => self.index.start_file(checkpoint.last),
            (_, true) => return Err(invalid("a file does not begin with a checkpoint")),
            (
                Record::Entry(Entry {
                    log_id,
                    payload: Payload::Membership(membership),
                }),
                _,
            ) => {
                self.memberships.push((*log_id, membership.clone()));
            }
            (Record::TruncateAfter(last), _) => {
                self.memberships
                    .retain(|(log_id, _)| log_id.index < last.next_index());
            }
            _ => {}
        }
        self.index.push(&record, size)?;
        self.index.set_written(self.index.end);
        Ok(())
    }

    /// Whether there is no log at all, not even an empty one.
    pub fn is_missing(&self) -> bool {
        self.index.newest_file().is_none()
    }

    pub fn state(&self) -> Checkpoint {
        self.index.state
    }

    /// The newest membership after `snapshot`, committed or not.
    pub fn membership_after(&self, snapshot: Option<LogId>) -> Option<&Membership> {
        let (log_id, membership) = self.memberships.last()?;
        (log_id.index >= snapshot.next_index()).then_some(membership)
    }
}

/// With no mark to go by, a tear is known by its look: the bytes from `from` to `to` touch a sector
/// that holds only zeros.
fn has_unwritten_sector(file: &mut (impl Read + Seek), mut from: u64, to: u64) -> io::Result<bool> {
    file.seek(SeekFrom::Start(from))?;
    let mut sector = Vec::new();
    while from < to {
        let length = SECTOR_BYTES - from % SECTOR_BYTES;
        sector.clear();
        file.take(length).read_to_end(&mut sector)?;
        if sector.iter().all(|byte| *byte == 0) {
            return Ok(true);
        }
        from += length;
    }
    Ok(false)
}
