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
}

impl Write for NewestFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.disk.write(&self.file, bytes, self.position)?;
        self.position += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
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
        self.sync()?;
        self.mark.sync_data()
    }

    fn sync_folder(&self) -> io::Result<()> {
        File::open(&self.folder)?.sync_all()
    }

    /// The file before is durable first, so that only the newest can ever be torn.
    pub fn start_file(&mut self) -> io::Result<()> {
        let start = self.sync()?;
        let newest = self.output.get_mut();
        newest.file = open(&file_path(&self.folder, start))?;
        (newest.start, newest.position) = (start, 0);
        self.sync_folder()
    }

    /// The purge that made it obsolete must be durable.
    pub fn remove_file(&mut self, start: u64) -> io::Result<()> {
        fs::remove_file(file_path(&self.folder, start))?;
        // Or a power cut could bring it back without its successor.
        self.sync_folder()
    }
}
