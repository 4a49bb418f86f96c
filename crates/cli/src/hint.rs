//! Hints for names that look like patterns. They are valid names, so the command goes on.

use std::ffi::OsStr;

use crate::output::notice;

pub fn subscribed_channel(name: &OsStr) {
    hint(name, "to match several channels, use --pattern");
}

pub fn published_channel(name: &OsStr) {
    hint(name, "a message goes to one channel");
}

pub fn watched_key(name: &OsStr) {
    hint(
        name,
        "to watch several keys, give their common start and --prefix",
    );
}

fn hint(name: &OsStr, advice: &str) {
    let text = name.to_string_lossy();
    let has_class = text
        .split_once('[')
        .is_some_and(|(_, rest)| rest.contains(']'));
    if text.contains(['*', '?']) || has_class {
        notice(format_args!(
            "{name:?} is taken as it is written, not as a pattern; {advice}"
        ));
    }
}
