//! A string that must not be shown.

use std::fmt;
use std::path::Path;

use crate::Error;
use crate::files::Files;
use crate::value::Parsed;

/// A password or cluster secret. It has no `Display`, and `Debug` hides it.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    /// Reads a secret as a node reads its own, so that one file serves both ends.
    pub fn from_file(path: &Path) -> Result<Self, Error> {
        secret(&Files::default().read(path)?).map_err(|problem| Error::Invalid {
            place: path.display().to_string(),
            problem,
        })
    }

    /// Whether it holds space that an editor does not show: at either end, or of an unusual kind.
    pub(crate) fn has_invisible_space(&self) -> bool {
        self.0 != self.0.trim()
            || self
                .0
                .contains(|c: char| c.is_whitespace() && !c.is_ascii())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

/// A secret is one line. The line ending that editors and `echo` add is no part of it.
pub(crate) fn secret(text: &str) -> Parsed<Secret> {
    match text.trim_end_matches(['\r', '\n']) {
        "" => Err("must not be empty".into()),
        line => Ok(line.into()),
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}
