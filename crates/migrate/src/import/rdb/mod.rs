//! Reads an RDB file with librdb, the parser that Redis publishes.
//!
//! The file is read three times, and only the last writes: for its checksum, so that no damaged
//! file reaches the C parser; to see that all of it parses; and to import it.

mod envelope;
mod handlers;
mod valkey;

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::thread;

use envelope::Dialect;
use handlers::{Loader, Survey};
use librdb::{Parser, RdbHandlers};
use tokio::runtime::Handle;

use super::feed::Feed;
use crate::{Error, RdbError};

const BUFFER_BYTES: usize = 64 << 10;

pub(super) async fn read(path: PathBuf, feed: Feed) -> Result<(), Error> {
    let runtime = Handle::current();
    let reading = tokio::task::spawn_blocking(move || {
        load(&path, feed, runtime).map_err(|cause| Error::Rdb { path, cause })
    });
    reading.await.expect("the reader does not panic")
}

/// Parses a file if it has no checksum. Damage in such a file can crash librdb, so a caller that
/// wants an error instead calls this first, in a process of its own.
pub fn try_unverifiable_rdb(path: &Path) -> Result<(), RdbError> {
    let mut file = File::open(path)?;
    let envelope = envelope::read(&mut file)?;
    if envelope.checksum.is_none() {
        parse(&file, envelope.dialect, Survey::default())?;
    }
    Ok(())
}

fn load(path: &Path, feed: Feed, runtime: Handle) -> Result<(), RdbError> {
    // Opened once, since a server may put a new file in its place.
    let mut file = File::open(path)?;
    let envelope = envelope::read(&mut file)?;
    envelope.verify(&mut file)?;
    let dialect = envelope.dialect;

    let survey = parse(&file, dialect, Survey::default())?;
    feed.context.report.lock().total = Some(survey.keys);
    match parse(&file, dialect, Loader::new(feed, survey, runtime)) {
        // The writers have failed, and have the error to report.
        Err(RdbError::Stopped) => Ok(()),
        outcome => outcome.map(drop),
    }
}

fn parse<H: RdbHandlers>(mut file: &File, dialect: Dialect, handlers: H) -> Result<H, RdbError> {
    file.rewind()?;
    let (pipe, to_parser) = io::pipe()?;
    thread::scope(|scope| {
        let copying = scope.spawn(move || {
            let mut input = BufReader::with_capacity(BUFFER_BYTES, file);
            let mut output = BufWriter::with_capacity(BUFFER_BYTES, to_parser);
            match dialect {
                Dialect::Redis => _ = io::copy(&mut input, &mut output)?,
                Dialect::Valkey => valkey::translate(input, &mut output)?,
            }
            Ok::<_, RdbError>(output.flush()?)
        });
        // By its path, because librdb closes a descriptor twice.
        let parsed = Parser::new(handlers).and_then(|mut parser| {
            parser.parse_file(format!("/dev/fd/{}", pipe.as_raw_fd()))?;
            Ok(parser.into_handler())
        });
        drop(pipe);
        match copying.join().expect("copying does not panic") {
            Err(RdbError::Io(error)) if error.kind() == io::ErrorKind::BrokenPipe => {}
            Err(RdbError::Io(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                return Err(RdbError::Truncated);
            }
            copied => copied?,
        }
        parsed.map_err(|error| match error {
            librdb::RdbError::Handler(_) => RdbError::Stopped,
            librdb::RdbError::Parser { message, .. } => RdbError::Damaged(message),
        })
    })
}
