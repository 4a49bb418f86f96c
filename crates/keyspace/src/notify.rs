//! `notify-keyspace-events`, and the channels and payloads of key events.

use std::fmt::{self, Write};

use crate::entry::{Entries, EntryList};
use crate::{Entry, NEVER, ValueRef};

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
    pub(crate) const LIST: Self = flags(b"l");
    pub(crate) const SET: Self = flags(b"s");
    pub(crate) const SORTED_SET: Self = flags(b"z");
    pub(crate) const HASH: Self = flags(b"h");
    pub(crate) const STREAM: Self = flags(b"t");
    pub(crate) const EXPIRED: Self = flags(b"x");
    pub(crate) const NEW: Self = flags(b"n");
    pub(crate) const OVERWRITTEN: Self = flags(b"o");
    pub(crate) const TYPE_CHANGED: Self = flags(b"c");
    pub(crate) const MISS: Self = flags(b"m");
    pub(crate) const KEY_CHANNELS: Self = flags(b"KE");
    pub(crate) const SUBKEY_CHANNELS: Self = flags(b"STIV");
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

/// Events in the order in which they happened.
#[derive(Debug, Default)]
pub struct Notifications {
    events: Vec<(&'static str, u8, NotifyFlags)>,
    /// Each event's key, and then its fields.
    names: EntryList,
}

impl Notifications {
    pub fn len(&self) -> usize {
        self.events.len()
    }

    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub fn clear(&mut self) {
        const KEPT_EVENTS: usize = 4096;
        self.events.clear();
        self.events.shrink_to(KEPT_EVENTS);
        self.names.clear();
    }

    #[inline]
    pub(crate) fn push(&mut self, event: Notification<'_>) {
        self.events.push((event.name, event.db, event.flags));
        (self.names).push(Entry::new(event.key, ValueRef::EMPTY, NEVER));
        self.names.push_nested(event.fields);
    }

    pub fn iter(&self) -> impl Iterator<Item = Notification<'_>> {
        let mut names = self.names.iter();
        self.events.iter().map_while(move |&(name, db, flags)| {
            Some(Notification {
                key: names.next()?.key,
                fields: names.take_nested(),
                name,
                db,
                flags,
            })
        })
    }
}

/// One event, to be published on up to six kinds of channel.
#[derive(Debug)]
pub struct Notification<'a> {
    pub key: &'a [u8],
    pub(crate) db: u8,
    pub(crate) name: &'static str,
    pub(crate) fields: Entries<'a>,
    pub(crate) flags: NotifyFlags,
}

impl Notification<'_> {
    /// Calls `publish` with the parts of each channel's name and its payload, in Redis's order.
    #[inline]
    pub fn messages(&self, mut publish: impl FnMut(&[&[u8]], &[u8])) {
        let (key, name) = (self.key, self.name.as_bytes());
        let on = |channel| self.flags.any(channel);
        let mut db = itoa::Buffer::new();
        let db = db.format(self.db).as_bytes();

        if on(const { flags(b"K") }) {
            publish(&[b"__keyspace@", db, b"__:", key], name);
        }
        if on(const { flags(b"E") }) {
            publish(&[b"__keyevent@", db, b"__:", name], key);
        }
        if self.fields.bytes.is_empty() || !on(NotifyFlags::SUBKEY_CHANNELS) {
            return;
        }
        // Where a separator inside a name would make the text ambiguous, the channel is skipped.
        let plain_name = !name.contains(&b'|');
        let names = || self.fields.clone().map(|field| field.key);
        let fields = length_prefixed(names());
        if on(const { flags(b"S") }) && plain_name {
            let payload = [name, &fields].join(&b'|');
            publish(&[b"__subkeyspace@", db, b"__:", key], &payload);
        }
        if on(const { flags(b"T") }) {
            let payload = [&length_prefixed([key])[..], &fields].join(&b'|');
            publish(&[b"__subkeyevent@", db, b"__:", name], &payload);
        }
        if on(const { flags(b"I") }) && !key.contains(&b'\n') {
            for field in names() {
                publish(
                    &[b"__subkeyspaceitem@", db, b"__:", key, b"\n", field],
                    name,
                );
            }
        }
        if on(const { flags(b"V") }) && plain_name {
            publish(
                &[b"__subkeyspaceevent@", db, b"__:", name, b"|", key],
                &fields,
            );
        }
    }
}

/// Such as `1:x,2:yy`.
fn length_prefixed<'a>(names: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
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
        let mut fields = EntryList::default();
        fields.push(Entry::new(b"f", ValueRef::EMPTY, NEVER));
        let notification = Notification {
            key: b"k",
            db: 0,
            name: "a|b",
            fields: fields.iter(),
            flags: flags(b"STIV"),
        };
        let mut channels = Vec::new();
        notification
            .messages(|channel, _| channels.push(channel.concat().escape_ascii().to_string()));
        let expected = ["__subkeyevent@0__:a|b", r"__subkeyspaceitem@0__:k\nf"];
        assert_eq!(channels, expected);
    }
}
