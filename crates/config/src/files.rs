//! The files that settings come from, as they were at one moment.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::Error;

/// Each file is read when it is first asked for, and then remembered.
#[derive(Default, PartialEq)]
pub(crate) struct Files(RefCell<BTreeMap<PathBuf, Content>>);

#[derive(Clone, PartialEq)]
struct Content {
    text: Result<String, String>,
    /// As `/dev/stdin` or a shell's `<(...)`, which can be read only once.
    is_pipe: bool,
}

impl Content {
    fn read(path: &Path) -> Self {
        let text = std::fs::read_to_string(path).map_err(|error| error.to_string());
        Self {
            is_pipe: text.is_ok() && path.metadata().is_ok_and(|file| !file.is_file()),
            text: text.map(|text| text.trim_start_matches('\u{feff}').to_owned()),
        }
    }
}

impl Files {
    pub(crate) fn read(&self, path: &Path) -> Result<String, Error> {
        let mut files = self.0.borrow_mut();
        let content = files
            .entry(path.to_owned())
            .or_insert_with(|| Content::read(path));
        content.text.clone().map_err(|cause| Error::Unreadable {
            path: path.to_owned(),
            cause,
        })
    }

    /// The same files as they are now.
    pub(crate) fn read_again(&self) -> Self {
        let mut files = self.0.borrow().clone();
        for (path, content) in files.iter_mut().filter(|(_, content)| !content.is_pipe) {
            *content = Content::read(path);
        }
        Self(files.into())
    }
}
