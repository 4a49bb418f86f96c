//! An RDB file's first and last bytes: its version, and the end mark with the checksum.

use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};

use crc::{CRC_64_REDIS, Crc, Table};

use crate::RdbError;

pub(super) const HEADER_BYTES: usize = 9;
pub(super) const END: u8 = 0xff;
const CHECKSUM_BYTES: u64 = 8;
const FIRST_WITH_CHECKSUM: u32 = 5;
/// That of Redis 8.8, and the newest that librdb reads.
const NEWEST_REDIS: u32 = 14;
const VALKEY_9: u32 = 80;

static CHECKSUM: Crc<u64, Table<16>> = Crc::<u64, Table<16>>::new(&CRC_64_REDIS);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    /// Also that of Valkey before 9.
    Redis,
    Valkey,
}

pub(super) struct Envelope {
    pub dialect: Dialect,
    /// Old versions have none, and nor has a file saved with `rdbchecksum no`.
    pub checksum: Option<u64>,
    /// The bytes before the checksum.
    covered: u64,
}

pub(super) fn read(file: &mut (impl Read + Seek)) -> Result<Envelope, RdbError> {
    let mut header = Vec::new();
    file.take(HEADER_BYTES as u64).read_to_end(&mut header)?;
    let header = String::from_utf8_lossy(&header);
    let version = |magic| header.strip_prefix(magic)?.parse::<u32>().ok();
    let (dialect, version) = match (version("REDIS"), version("VALKEY")) {
        (None, None) => return Err(RdbError::NotRdb),
        _ if header.len() < HEADER_BYTES => return Err(RdbError::Truncated),
        (Some(version @ ..=NEWEST_REDIS), _) => (Dialect::Redis, version),
        (_, Some(VALKEY_9)) => (Dialect::Valkey, VALKEY_9),
        _ => return Err(RdbError::Version(header.into_owned())),
    };

    let has_checksum = version >= FIRST_WITH_CHECKSUM;
    let after_end = if has_checksum { CHECKSUM_BYTES } else { 0 };
    let covered = file.seek(SeekFrom::End(0))? - after_end;
    let (mut end, mut stored) = ([0], [0; CHECKSUM_BYTES as usize]);
    file.seek(SeekFrom::Start(covered - 1))?;
    file.read_exact(&mut end)?;
    file.read_exact(&mut stored[..after_end as usize])?;
    if end != [END] {
        return Err(RdbError::Truncated);
    }
    let checksum = Some(u64::from_le_bytes(stored)).filter(|stored| *stored != 0);
    Ok(Envelope {
        dialect,
        checksum,
        covered,
    })
}

impl Envelope {
    pub(super) fn verify(&self, file: &mut (impl Read + Seek)) -> Result<(), RdbError> {
        let Some(stored) = self.checksum else {
            return Ok(());
        };
        file.rewind()?;
        let mut input = BufReader::with_capacity(super::BUFFER_BYTES, file.take(self.covered));
        let mut digest = CHECKSUM.digest();
        while let bytes @ [_, ..] = input.fill_buf()? {
            digest.update(bytes);
            let length = bytes.len();
            input.consume(length);
        }
        (digest.finalize() == stored)
            .then_some(())
            .ok_or(RdbError::Checksum)
    }
}
