//! The data directory's lock, its layout, and the file that says whose it is.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::error::DirectoryError;
use crate::machine::{FIRST_LEVEL, MAX_LEVEL};

const IDENTITY: &str = "identity.toml";
const UNFINISHED: &str = "unfinished-";

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Identity {
    /// The highest feature level of anything in the directory.
    pub format: u32,
    pub node: u64,
    pub cluster: Option<u64>,
    pub removed: bool,
}

/// The one key that every format version has.
#[derive(Deserialize)]
struct Versioned {
    format: u32,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct IdentityFile {
    format: u32,
    node: String,
    cluster: Option<String>,
    removed: bool,
    checksum: u32,
}

impl From<Identity> for IdentityFile {
    fn from(identity: Identity) -> Self {
        let fields = [
            identity.node,
            identity.cluster.unwrap_or(0),
            identity.removed.into(),
        ];
        Self {
            format: identity.format,
            node: format!("{:016x}", identity.node),
            cluster: identity.cluster.map(|id| format!("{id:016x}")),
            removed: identity.removed,
            checksum: crc32fast::hash(fields.map(u64::to_le_bytes).as_flattened()),
        }
    }
}

impl Identity {
    fn read(path: &Path) -> Result<Option<Self>, DirectoryError> {
        let text = match fs::read_to_string(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => text.map_err(DirectoryError::at(path))?,
        };
        let unreadable = |error: toml::de::Error| DirectoryError::damaged(path, error.message());
        let Versioned { format } = toml::from_str(&text).map_err(unreadable)?;
        check_format(path, format)?;
        let file: IdentityFile = toml::from_str(&text).map_err(unreadable)?;
        let id = |hex: &String| u64::from_str_radix(hex, 16).unwrap_or_default();
        let identity = Self {
            format,
            node: id(&file.node),
            cluster: file.cluster.as_ref().map(id),
            removed: file.removed,
        };
        if IdentityFile::from(identity) != file {
            return Err(DirectoryError::damaged(path, "wrong checksum"));
        }
        Ok(Some(identity))
    }
}

pub fn check_format(path: &Path, found: u32) -> Result<(), DirectoryError> {
    if found > MAX_LEVEL {
        let path = path.to_owned();
        return Err(DirectoryError::Newer { path, found });
    }
    Ok(())
}

/// Makes a directory that the machine's other users cannot read, unless it exists.
pub(super) fn create_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub struct Directory {
    path: PathBuf,
    /// The directory itself, which is what is locked: a refused one gains no lock file.
    handle: File,
    is_new: bool,
    identity: Mutex<Identity>,
}

impl Directory {
    pub fn lock(path: &Path) -> Result<Self, DirectoryError> {
        let handle = create_private(path)
            .and_then(|()| File::open(path))
            .map_err(DirectoryError::at(path))?;
        handle.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => DirectoryError::Locked(path.to_owned()),
            TryLockError::Error(error) => DirectoryError::at(path)(error),
        })?;
        let stored = Identity::read(&path.join(IDENTITY))?;
        let identity = stored.unwrap_or(Identity {
            format: FIRST_LEVEL,
            node: fastrand::u64(1..),
            cluster: None,
            removed: false,
        });
        Ok(Self {
            path: path.to_owned(),
            handle,
            is_new: stored.is_none(),
            identity: Mutex::new(identity),
        })
    }

    /// For a node that has stopped while handles to it live on.
    pub fn unlock(&self) {
        let _ = self.handle.unlock();
    }

    /// Whether it had no identity when it was locked.
    pub fn is_new(&self) -> bool {
        self.is_new
    }

    pub fn log_path(&self) -> PathBuf {
        self.path.join("log")
    }

    pub fn snapshot_path(&self) -> PathBuf {
        self.path.join("snapshot")
    }

    /// Takes a directory that has passed its checks into use, clearing what a crash left behind.
    pub fn accept(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with(UNFINISHED) {
                fs::remove_file(entry.path())?;
            }
        }
        if self.is_new {
            self.update(|_| {})?;
            File::open(self.path.join(".."))?.sync_all()?;
        }
        Ok(())
    }

    pub fn identity(&self) -> Identity {
        *self.identity.lock()
    }

    pub fn update(&self, change: impl FnOnce(&mut Identity)) -> io::Result<()> {
        let mut current = self.identity.lock();
        let mut identity = *current;
        change(&mut identity);
        let text = toml::to_string(&IdentityFile::from(identity)).map_err(io::Error::other)?;
        let mut file = self.unfinished_file()?;
        file.write_all(text.as_bytes())?;
        self.finish(file, &self.path.join(IDENTITY))?;
        *current = identity;
        Ok(())
    }

    /// Makes older versions refuse the directory. It comes before anything of `level` is put in it.
    pub fn raise_format(&self, level: u32) -> io::Result<()> {
        if level <= self.identity().format {
            return Ok(());
        }
        if !self.path.join(IDENTITY).exists() {
            // A restore writes the identity last.
            self.identity.lock().format = level;
            return Ok(());
        }
        self.update(|identity| identity.format = level)
    }

    /// A file that disappears unless it is given to [`Self::finish`].
    pub fn unfinished_file(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::with_prefix_in(UNFINISHED, &self.path)
    }

    /// Puts `file` at `path`, durably and in one step.
    pub fn finish(&self, file: NamedTempFile, path: &Path) -> io::Result<()> {
        file.as_file().sync_all()?;
        file.persist(path)?;
        self.handle.sync_all()
    }

    /// Checks that the disk takes a few megabytes, so that a nearly full one stays out of service.
    pub fn probe(&self) -> io::Result<()> {
        let mut file = self.unfinished_file()?.into_file();
        file.write_all(&vec![1; 4 << 20])?;
        file.sync_all()
    }
}
