//! The folder of blocks. Each is a file of its bytes alone, open only while it is read or written.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind::NotFound};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use bytes::Bytes;

use crate::BlockId;

pub struct Files(pub PathBuf);

impl Files {
    fn path(&self, id: BlockId) -> PathBuf {
        self.0.join(id.to_string())
    }

    /// Runs `action` on a block's path, and names that in its error.
    fn at<T>(&self, id: BlockId, action: impl FnOnce(&PathBuf) -> io::Result<T>) -> io::Result<T> {
        let named = |error: io::Error| io::Error::new(error.kind(), format!("block {id}: {error}"));
        action(&self.path(id)).map_err(named)
    }

    pub fn list(&self) -> io::Result<Vec<BlockId>> {
        let files = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == NotFound => return Ok(Vec::new()),
            files => files?,
        };
        let ids = files.map(|file| Ok(BlockId::parse(&file?.file_name().to_string_lossy())));
        ids.filter_map(Result::transpose).collect()
    }

    pub fn read(&self, id: BlockId) -> io::Result<Bytes> {
        self.at(id, |path| id.read_from(File::open(path)?))
    }

    pub fn write(&self, id: BlockId, bytes: &[u8]) -> io::Result<()> {
        // A file that is there may be shared with a copy of the directory.
        self.remove(id)?;
        self.at(id, |path| {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(&self.0)?;
            fs::write(path, bytes)
        })
    }

    pub fn remove(&self, id: BlockId) -> io::Result<()> {
        match self.at(id, |path| fs::remove_file(path)) {
            Err(error) if error.kind() == NotFound => Ok(()),
            removed => removed,
        }
    }

    pub fn sync(&self, id: BlockId) -> io::Result<()> {
        self.at(id, |path| File::open(path)?.sync_data())
    }

    /// Makes the files' names durable, and the folder's own.
    pub fn sync_names(&self) -> io::Result<()> {
        File::open(&self.0)?.sync_all()?;
        File::open(self.0.join(".."))?.sync_all()
    }
}
