//! The data directory's lock, its layout, and the file that says whose it is.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::error::DirectoryError;
use crate::files::create_private;
use crate::machine::{FIRST_LEVEL, MAX_LEVEL};
use crate::types::unix_time_ms;

const BLOCKS: &str = "blocks";
const IDENTITY: &str = "identity.toml";
const LOG: &str = "log";
const SNAPSHOT: &str = "snapshot";
const UNFINISHED: &str = "unfinished-";

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Identity {
    /// The highest feature level of anything in the directory.
    pub format: u32,
    pub node: u64,
    pub cluster: Option<u64>,
    pub removed: bool,
    /// Restored or recovered, and not yet sure that the cluster it replaces is not running.
    pub restore_pending: bool,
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
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    restore_pending: bool,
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
            restore_pending: identity.restore_pending,
            checksum: crc32fast::hash(fields.map(u64::to_le_bytes).as_flattened()),
        }
    }
}

impl Identity {
    fn mint() -> Self {
        Self {
            format: FIRST_LEVEL,
            node: fastrand::u64(1..),
            cluster: None,
            removed: false,
            restore_pending: false,
        }
    }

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
            restore_pending: file.restore_pending,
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

pub struct Directory {
    path: PathBuf,
    /// The directory itself, which is what is locked: a refused one gains no lock file.
    handle: File,
    is_new: bool,
    identity: Mutex<Identity>,
}

impl Directory {
    pub fn lock(path: &Path) -> Result<Self, DirectoryError> {
        let mut directory = Self::lock_unread(path)?;
        if let Some(stored) = Identity::read(&path.join(IDENTITY))? {
            (*directory.identity.get_mut(), directory.is_new) = (stored, false);
        }
        Ok(directory)
    }

    /// For a node that has lost some of what it acknowledged, and so must not keep its id. It stays
    /// bound to its cluster, if that much can be read.
    pub fn lock_as_new_node(path: &Path) -> Result<Self, DirectoryError> {
        let mut directory = Self::lock_unread(path)?;
        if let Ok(Some(stored)) = Identity::read(&path.join(IDENTITY)) {
            let identity = directory.identity.get_mut();
            (identity.cluster, identity.removed) = (stored.cluster, stored.removed);
        }
        Ok(directory)
    }

    fn lock_unread(path: &Path) -> Result<Self, DirectoryError> {
        let handle = create_private(path)
            .and_then(|()| File::open(path))
            .map_err(DirectoryError::at(path))?;
        handle.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => DirectoryError::Locked(path.to_owned()),
            TryLockError::Error(error) => DirectoryError::at(path)(error),
        })?;
        Ok(Self {
            path: path.to_owned(),
            handle,
            is_new: true,
            identity: Mutex::new(Identity::mint()),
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
        self.path.join(LOG)
    }

    pub fn blocks_path(&self) -> PathBuf {
        self.path.join(BLOCKS)
    }

    pub fn snapshot_path(&self) -> PathBuf {
        self.path.join(SNAPSHOT)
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

    fn new_folder(&self, purpose: &str) -> io::Result<PathBuf> {
        let folder = self.path.join(format!("{purpose}-{}", unix_time_ms()));
        create_private(&folder)?;
        Ok(folder)
    }

    /// Moves the log, the snapshot and the blocks into a new folder, and gives its path.
    pub fn set_aside(&self) -> io::Result<PathBuf> {
        // The new id is durable first: the old one must never be found with less than it had.
        self.update(|_| {})?;
        let folder = self.new_folder("damaged")?;
        for name in [LOG, SNAPSHOT, BLOCKS] {
            if self.path.join(name).exists() {
                fs::rename(self.path.join(name), folder.join(name))?;
            }
        }
        self.handle.sync_all()?;
        Ok(folder)
    }

    /// Copies the directory into a new folder inside it, and gives its path.
    pub fn keep_copy(&self, purpose: &str) -> io::Result<PathBuf> {
        let folder = self.new_folder(purpose)?;
        create_private(&folder.join(LOG))?;
        let mut names = vec![PathBuf::from(IDENTITY), SNAPSHOT.into()];
        for file in fs::read_dir(self.log_path())? {
            names.push(Path::new(LOG).join(file?.file_name()));
        }
        for name in names.iter().filter(|name| self.path.join(name).exists()) {
            fs::copy(self.path.join(name), folder.join(name))?;
            File::open(folder.join(name))?.sync_all()?;
        }
        if self.blocks_path().exists() {
            // A block's file never changes, so the copy can share it.
            create_private(&folder.join(BLOCKS))?;
            for file in fs::read_dir(self.blocks_path())? {
                let file = file?;
                fs::hard_link(file.path(), folder.join(BLOCKS).join(file.file_name()))?;
            }
            File::open(folder.join(BLOCKS))?.sync_all()?;
        }
        for made in [&folder.join(LOG), &folder, &self.path] {
            File::open(made)?.sync_all()?;
        }
        Ok(folder)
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
        file.sync_all()?;
        // The failure may have been that of a rename's sync.
        self.update(|_| {})
    }
}
