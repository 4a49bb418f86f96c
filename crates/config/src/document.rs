//! TOML text that remembers where each key came from.

use std::ops::Range;

use toml::de::DeTable;

use crate::Error;

#[derive(Clone, Copy)]
pub(crate) struct Document<'a> {
    pub(crate) name: &'a str,
    pub(crate) text: &'a str,
}

impl<'a> Document<'a> {
    pub(crate) fn parse(self) -> Result<DeTable<'a>, Error> {
        let table = DeTable::parse(self.text).map_err(|error| self.syntax_error(&error))?;
        Ok(table.into_inner())
    }

    pub(crate) fn place(self, span: &Range<usize>, key: &str) -> String {
        let line = self.before(span).matches('\n').count() + 1;
        match key {
            "" => format!("{}, line {line}", self.name),
            _ => format!("{}, line {line}: {}", self.name, key.escape_debug()),
        }
    }

    fn before(self, span: &Range<usize>) -> &'a str {
        &self.text[..self.text.floor_char_boundary(span.start)]
    }

    /// The library's own rendering quotes the line, which may hold a secret.
    fn syntax_error(self, error: &toml::de::Error) -> Error {
        let span = error.span().unwrap_or_default();
        let line_start = self.before(&span).rfind('\n').map_or(0, |at| at + 1);
        let line = self.text[line_start..].lines().next().unwrap_or_default();
        let key = line.split_once('=').map_or("", |(key, _)| key.trim());
        let is_key = key
            .bytes()
            .all(|byte| byte.is_ascii_lowercase() || byte == b'-');
        Error::Invalid {
            place: self.place(&span, if is_key { key } else { "" }),
            problem: format!("invalid TOML: {}", error.message().replace('\n', "; ")),
        }
    }
}
