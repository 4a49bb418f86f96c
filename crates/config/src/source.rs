//! A value as it was given, and where.

use std::ops::Range;
use std::path::Path;

use toml::de::{DeTable, DeValue};

use crate::Error;
use crate::document::Document;
use crate::files::Files;
use crate::value::{self, Parsed};

pub(crate) struct Source<'a> {
    form: Form<'a>,
    /// Where to read any file that the value names.
    files: &'a Files,
}

enum Form<'a> {
    Text {
        place: &'a str,
        text: &'a str,
    },
    Toml {
        document: Document<'a>,
        key: &'a str,
        span: Range<usize>,
        value: &'a DeValue<'a>,
    },
}

/// One `key = value` of a table.
pub(crate) struct Entry<'a> {
    pub(crate) key: &'a str,
    pub(crate) source: Source<'a>,
}

/// In the order of the text, so that the first mistake is the one reported.
fn entries<'a>(document: Document<'a>, table: &'a DeTable<'a>, files: &'a Files) -> Vec<Entry<'a>> {
    let mut pairs: Vec<_> = table.iter().collect();
    pairs.sort_by_key(|(key, _)| key.span().start);
    let entries = pairs.into_iter().map(|(key, value)| Entry {
        key: key.get_ref(),
        source: Source {
            files,
            form: Form::Toml {
                document,
                key: key.get_ref(),
                span: key.span(),
                value: value.get_ref(),
            },
        },
    });
    entries.collect()
}

impl<'a> Source<'a> {
    /// A flag, a variable or a whole file.
    pub(crate) fn new(place: &'a str, text: &'a str, files: &'a Files) -> Self {
        let form = Form::Text { place, text };
        Self { form, files }
    }

    pub(crate) fn invalid(&self, problem: impl Into<String>) -> Error {
        let place = match &self.form {
            Form::Text { place, .. } => (*place).to_owned(),
            Form::Toml {
                document,
                key,
                span,
                ..
            } => document.place(span, key),
        };
        Error::Invalid {
            place,
            problem: problem.into(),
        }
    }

    /// Parses the value as it would be written in a flag.
    pub(crate) fn text<T>(&self, parse: impl FnOnce(&str) -> Parsed<T>) -> Result<T, Error> {
        let parsed = match &self.form {
            Form::Text { text, .. } => parse(text),
            Form::Toml { value, .. } => parse(&self.scalar(value)?),
        };
        parsed.map_err(|problem| self.invalid(problem))
    }

    /// Like [`text`](Self::text), with commas between an array's items.
    pub(crate) fn list<T>(&self, parse: impl FnOnce(&str) -> Parsed<T>) -> Result<T, Error> {
        parse(&self.items()?.join(",")).map_err(|problem| self.invalid(problem))
    }

    /// An array's items, or the value alone.
    pub(crate) fn items(&self) -> Result<Vec<String>, Error> {
        match &self.form {
            Form::Text { text, .. } => Ok(vec![(*text).to_owned()]),
            Form::Toml { value, .. } => match value.as_array() {
                Some(items) => items.iter().map(|one| self.scalar(one.get_ref())).collect(),
                None => Ok(vec![self.scalar(value)?]),
            },
        }
    }

    fn scalar(&self, value: &DeValue<'_>) -> Result<String, Error> {
        match value {
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Integer(number) => Ok(number.to_string()),
            DeValue::Float(number) => Ok(number.to_string()),
            DeValue::Boolean(flag) => Ok(flag.to_string()),
            _ => Err(self.invalid(format!("unexpected {}", value.type_str()))),
        }
    }

    pub(crate) fn table<T>(
        &self,
        use_entries: impl FnOnce(&[Entry<'_>]) -> Result<T, Error>,
    ) -> Result<T, Error> {
        match &self.form {
            Form::Text { place, text } => {
                let document = Document { name: place, text };
                use_entries(&entries(document, &document.parse()?, self.files))
            }
            Form::Toml {
                document, value, ..
            } => match value.as_table() {
                Some(table) => use_entries(&entries(*document, table, self.files)),
                None => Err(self.invalid("expected a table, such as [users.alice]")),
            },
        }
    }

    /// Takes the value as a path, and hands `use_content` what that file holds.
    pub(crate) fn file<T>(
        &self,
        use_content: impl FnOnce(&Source<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let path: &Path = &self.text(value::path)?;
        let text = self
            .files
            .read(path)
            .map_err(|error| self.invalid(error.to_string()))?;
        use_content(&Source::new(&path.display().to_string(), &text, self.files))
    }
}
