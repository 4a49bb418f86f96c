//! The last time that this node may have answered a publish without a peer. It lets the next
//! incarnation spare the peers' subscribers a gap notice.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use belfry_proto::peer::BusDebt;
use bytes::Buf;

/// `None` if there is no debt on record.
pub(super) fn read(path: &Path) -> Option<BusDebt> {
    let record = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
        read => read.unwrap_or_default(),
    };
    let mut record = record.as_slice();
    let (Ok(incarnation), Ok(until)) = (record.try_get_u64_le(), record.try_get_u64_le()) else {
        // What cannot be read may have been a debt of a moment ago.
        return Some(BusDebt::default());
    };
    (until > 0).then(|| BusDebt {
        incarnation,
        age: unix_time().saturating_sub(until),
    })
}

/// Sets space aside, so that a debt can still be recorded once the disk is full.
pub(super) fn create(path: &Path) -> io::Result<()> {
    match path.try_exists()? {
        true => Ok(()),
        false => store(path, [0, 0]),
    }
}

pub(super) fn write(path: &Path, incarnation: u64, ahead: Duration) -> io::Result<()> {
    store(path, [incarnation, unix_time() + ahead.as_nanos() as u64])
}

fn store(path: &Path, record: [u64; 2]) -> io::Result<()> {
    let file = File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)?;
    file.write_all_at(record.map(u64::to_le_bytes).as_flattened(), 0)?;
    file.sync_data()
}

/// In nanoseconds.
fn unix_time() -> u64 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH);
    since.unwrap_or_default().as_nanos() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_missing_or_blank_record_means_no_debt() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("debt");
        assert_eq!(read(&path), None);
        create(&path).unwrap();
        assert_eq!(read(&path), None);
        write(&path, 7, Duration::from_secs(3600)).unwrap();
        create(&path).unwrap();
        assert_eq!(
            read(&path),
            Some(BusDebt {
                incarnation: 7,
                age: 0
            })
        );
        fs::write(&path, b"torn").unwrap();
        assert_eq!(read(&path), Some(BusDebt::default()));
    }
}
