//! The log's files. An offset counts the bytes of all the files there have ever been, and each file
//! is named for the offset at which it starts.

use std::path::{Path, PathBuf};
use std::{fs, io};

/// The file that says how far the log was durable at its last sync. It is written after that sync
/// and seldom synced itself, so after a power cut it may say too little, but never too much.
pub fn mark_path(folder: &Path) -> PathBuf {
    folder.join("synced")
}

pub fn encode_mark(offset: u64) -> Vec<u8> {
    [offset, !offset].map(u64::to_le_bytes).concat()
}

/// `None` if it is damaged or missing, as in a directory of the first release.
pub fn read_mark(folder: &Path) -> io::Result<Option<u64>> {
    let bytes = match fs::read(mark_path(folder)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes?,
    };
    let offset = bytes.first_chunk().copied().map(u64::from_le_bytes);
    Ok(offset.filter(|offset| encode_mark(*offset) == bytes))
}

pub fn file_name(start: u64) -> String {
    let mut digits = format!("{start:020}");
    for place in (2..20).step_by(3).rev() {
        digits.insert(place, '_');
    }
    format!("r-{digits}.wal")
}

pub fn file_path(folder: &Path, start: u64) -> PathBuf {
    folder.join(file_name(start))
}

/// Where each file starts and how long it is, oldest first.
pub fn list_files(folder: &Path) -> io::Result<Vec<(u64, u64)>> {
    let mut files = Vec::new();
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(files),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let start = name.replace(|c: char| !c.is_ascii_digit(), "").parse().ok();
        if let Some(start) = start.filter(|start| file_name(*start) == name) {
            files.push((start, entry.metadata()?.len()));
        }
    }
    files.sort_unstable();
    Ok(files)
}
