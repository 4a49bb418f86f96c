//! `notify-keyspace-events`, and the channels and payloads of key events.

use std::fmt::{self, Write};

use crate::Blob;

/// Every flag, in the order in which Redis prints them. A flag's bit is its place here, and is
/// stored in snapshots.
const LETTERS: &[u8] = b"g$lshzxetdanocKEmSTIV";

/// A value of `notify-keyspace-events`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct NotifyFlags(pub u32);

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("Invalid event class character. Use 'Ag$lshzxeKEtmdnocaSTIV'.")]
pub struct BadFlag;

const fn bit(letter: u8) -> Option<u32> {
    let mut place = 0;
    while place < LETTERS.len() {
        if LETTERS[place] == letter {
            return Some(1 << place);
        }
        place += 1;
    }
    None
}

const fn flags(letters: &[u8]) -> NotifyFlags {
    match letters {
        [] => NotifyFlags(0),
        [first, rest @ ..] => NotifyFlags(bit(*first).unwrap() | flags(rest).0),
    }
}

impl NotifyFlags {
    pub(crate) const GENERIC: Self = flags(b"g");
    pub(crate) const STRING: Self = flags(b"$");
    pub(crate) const HASH: Self = flags(b"h");
    pub(crate) const EXPIRED: Self = flags(b"x");
    pub(crate) const NEW: Self = flags(b"n");
    pub(crate) const OVERWRITTEN: Self = flags(b"o");
    pub(crate) const TYPE_CHANGED: Self = flags(b"c");
    pub(crate) const MISS: Self = flags(b"m");
    pub(crate) const KEY_CHANNELS: Self = flags(b"KE");
    pub(crate) const ALL_CHANNELS: Self = flags(b"KESTIV");
    /// What `A` stands for.
    const ALL: Self = flags(b"g$lshzxetda");
    /// What Redis leaves out when it prints `A`, although `A` does not include it.
    const HIDDEN_BY_ALL: Self = flags(b"noc");

    pub fn parse(text: &[u8]) -> Result<Self, BadFlag> {
        text.iter()
            .try_fold(Self(0), |flags, &letter| match letter {
                b'A' => Ok(Self(flags.0 | Self::ALL.0)),
                _ => Ok(Self(flags.0 | bit(letter).ok_or(BadFlag)?)),
            })
    }

    /// Whether any of `other` is set.
    pub(crate) fn any(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl fmt::Display for NotifyFlags {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = self.0;
        if shown & Self::ALL.0 == Self::ALL.0 {
            out.write_char('A')?;
            shown &= !(Self::ALL.0 | Self::HIDDEN_BY_ALL.0);
        }
        (LETTERS.iter().enumerate())
            .filter(|(place, _)| shown >> place & 1 == 1)
            .try_for_each(|(_, &letter)| out.write_char(letter.into()))
    }
}

/// One event, to be published on up to six kinds of channel.
#[derive(Debug)]
pub struct Notification {
    pub key: Blob,
    pub(crate) db: u8,
    pub(crate) name: &'static str,
    pub(crate) fields: Vec<Blob>,
    pub(crate) flags: NotifyFlags,
}

impl Notification {
    /// Calls `publish` with each channel and its payload, in Redis's order.
    pub fn messages(&self, mut publish: impl FnMut(&[u8], &[u8])) {
        let (key, name) = (&*self.key, self.name.as_bytes());
        let on = |letter| bit(letter).is_some_and(|bit| self.flags.0 & bit != 0);
        let mut db = itoa::Buffer::new();
        let db = db.format(self.db).as_bytes();
        let mut channel = Vec::with_capacity(64 + key.len());
        let mut send = |kind: &str, suffix: &[&[u8]], payload: &[u8]| {
            channel.clear();
            let prefix = [b"__", kind.as_bytes(), b"@", db, b"__:"];
            (prefix.iter().chain(suffix)).for_each(|part| channel.extend_from_slice(part));
            publish(&channel, payload);
        };

        if on(b'K') {
            send("keyspace", &[key], name);
        }
        if on(b'E') {
            send("keyevent", &[name], key);
        }
        if self.fields.is_empty() {
            return;
        }
        // Where a separator inside a name would make the text ambiguous, the channel is skipped.
        let plain_name = !name.contains(&b'|');
        let fields = length_prefixed(&self.fields);
        if on(b'S') && plain_name {
            send("subkeyspace", &[key], &[name, &fields].join(&b'|'));
        }
        if on(b'T') {
            let key = length_prefixed(std::slice::from_ref(&self.key));
            send("subkeyevent", &[name], &[&key[..], &fields].join(&b'|'));
        }
        if on(b'I') && !key.contains(&b'\n') {
            for field in &self.fields {
                send("subkeyspaceitem", &[key, b"\n", field], name);
            }
        }
        if on(b'V') && plain_name {
            send("subkeyspaceevent", &[name, b"|", key], &fields);
        }
    }
}

/// Such as `1:x,2:yy`.
fn length_prefixed(names: &[Blob]) -> Vec<u8> {
    let mut text = Vec::new();
    for name in names {
        text.extend_from_slice(itoa::Buffer::new().format(name.len()).as_bytes());
        text.push(b':');
        text.extend_from_slice(name);
        text.push(b',');
    }
    text.pop();
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_name_with_a_bar_skips_the_channels_that_a_bar_divides() {
        let notification = Notification {
            key: Blob::from(*b"k"),
            db: 0,
            name: "a|b",
            fields: vec![Blob::from(*b"f")],
            flags: flags(b"STIV"),
        };
        let mut channels = Vec::new();
        notification.messages(|channel, _| channels.push(channel.escape_ascii().to_string()));
        let expected = ["__subkeyevent@0__:a|b", r"__subkeyspaceitem@0__:k\nf"];
        assert_eq!(channels, expected);
    }
}
