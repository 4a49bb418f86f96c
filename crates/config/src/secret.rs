//! A string that must not be shown.

use std::fmt;
use std::path::Path;

use crate::{Error, document, value};

/// A password or cluster secret. It has no `Display`, and `Debug` hides it.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    /// Reads a secret as a node reads its own, so that one file serves both ends.
    pub fn from_file(path: &Path) -> Result<Self, Error> {
        value::secret(&document::read(path)?).map_err(|problem| Error::Invalid {
            place: path.display().to_string(),
            problem,
        })
    }

    pub fn expose(&self) -> &str {
        &self.0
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
