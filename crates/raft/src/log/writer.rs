//! The only code that changes the log's files.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::layout::{encode_mark, file_path, list_files, mark_path};
use super::record::Record;
use super::scan::Scan;
use crate::files::create_private;

const BUFFER_BYTES: usize = 128 << 10;
/// A sync that need not record a new length of its file takes a third less CPU. So the newest file
/// is kept ahead of its records by up to this many zeros, which read as the log's end.
static PADDING: [u8; 256 << 10] = [0; _];
/// For larger writes, the zeros would cost more than they save.
const SMALL_WRITE_BYTES: u64 = 64 << 10;

/// How records reach a file. Tests put a failing disk here.
pub trait Disk: Send + Sync {
    fn write(&self, file: &File, bytes: &[u8], position: u64) -> io::Result<()>;
    fn sync(&self, file: &File) -> io::Result<()>;
}

pub struct SystemDisk;

impl Disk for SystemDisk {
    fn write(&self, file: &File, bytes: &[u8], position: u64) -> io::Result<()> {
        file.write_all_at(bytes, position)
    }

    fn sync(&self, file: &File) -> io::Result<()> {
        file.sync_data()
    }
}

struct NewestFile {
    disk: Arc<dyn Disk>,
    file: File,
    start: u64,
    position: u64,
    /// The position at the last sync.
    synced: u64,
    /// Where the zeros end.
    padded: u64,
}

impl Write for NewestFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.disk.write(&self.file, bytes, self.position)?;
        self.position += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let written = self.position - std::mem::replace(&mut self.synced, self.position);
        if self.position > self.padded && (1..SMALL_WRITE_BYTES).contains(&written) {
            self.padded = self.position + PADDING.len() as u64;
            // A disk that has no room for them may still take the records.
            let _ = self.disk.write(&self.file, &PADDING, self.position);
        }
        self.disk.sync(&self.file)
    }
}

/// It has two files open, however many there are. After an error it must not be used again.
pub struct Writer {
    folder: PathBuf,
    output: BufWriter<NewestFile>,
    mark: File,
}

fn open(path: &Path) -> io::Result<File> {
    File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)
}

impl Writer {
    /// Cuts off a torn tail, and makes all that the scan has found durable.
    pub fn resume(scan: &Scan, disk: Arc<dyn Disk>) -> io::Result<Self> {
        let (folder, end) = (scan.folder.clone(), scan.index.end);
        let start = scan.index.newest_file().unwrap_or(end);
        create_private(&folder)?;
        for (torn, _) in list_files(&folder)?
            .into_iter()
            .filter(|(other, _)| *other > start)
        {
            fs::remove_file(file_path(&folder, torn))?;
        }
        let file = open(&file_path(&folder, start))?;
        file.set_len(end - start)?;
        // After a failed sync, Linux keeps the pages readable but counts them as written, and the
        // next sync succeeds without them. So all that is past the mark is written again.
        let position = scan.mark.unwrap_or(0).saturating_sub(start);
        let mut newest = NewestFile {
            disk,
            file,
            start,
            position,
            synced: position,
            padded: 0,
        };
        let mut buffer = vec![0; BUFFER_BYTES];
        while newest.position < end - start {
            let piece = &mut buffer[..BUFFER_BYTES.min((end - start - newest.position) as usize)];
            newest.file.read_exact_at(piece, newest.position)?;
            newest.write_all(piece)?;
        }
        let mut writer = Self {
            output: BufWriter::with_capacity(BUFFER_BYTES, newest),
            mark: open(&mark_path(&folder))?,
            folder,
        };
        writer.mark.set_len(encode_mark(0).len() as u64)?;
        writer.sync_everything()?;
        Ok(writer)
    }

    pub fn write(&mut self, record: &Record) -> io::Result<()> {
        record.write(&mut self.output)
    }

    /// Makes the records durable, and gives the offset at which they end.
    pub fn sync(&mut self) -> io::Result<u64> {
        self.output.flush()?;
        let newest = self.output.get_ref();
        let end = newest.start + newest.position;
        self.mark.write_all_at(&encode_mark(end), 0)?;
        Ok(end)
    }

    pub fn sync_everything(&mut self) -> io::Result<()> {
        self.sync_folder()?;
        self.sync_unpadded()?;
        self.mark.sync_data()
    }

    /// As [`Self::sync`], and the file then ends with its records.
    fn sync_unpadded(&mut self) -> io::Result<u64> {
        let end = self.sync()?;
        let newest = self.output.get_mut();
        if std::mem::take(&mut newest.padded) > newest.position {
            newest.file.set_len(newest.position)?;
            newest.disk.sync(&newest.file)?;
        }
        Ok(end)
    }

    fn sync_folder(&self) -> io::Result<()> {
        File::open(&self.folder)?.sync_all()
    }

    /// The file before is durable first, so that only the newest can ever be torn.
    pub fn start_file(&mut self) -> io::Result<()> {
        let start = self.sync_unpadded()?;
        let newest = self.output.get_mut();
        newest.file = open(&file_path(&self.folder, start))?;
        (newest.start, newest.position, newest.synced) = (start, 0, 0);
        self.sync_folder()
    }

    /// The purge that made it obsolete must be durable.
    pub fn remove_file(&mut self, start: u64) -> io::Result<()> {
        fs::remove_file(file_path(&self.folder, start))?;
        // Or a power cut could bring it back without its successor.
        self.sync_folder()
    }
}
