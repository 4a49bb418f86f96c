//! Reads a key's value a page at a time.

use belfry_keyspace::StreamId;
use belfry_resp::Value;

use super::key::{Element, Kind};
use super::stream_replies;
use crate::connection::Pipeline;
use crate::reply::Reply;

/// Chooses how many things to ask for at once, so that a reply has about `bytes`.
pub(super) struct Pace {
    pub count: usize,
    bytes: usize,
}

impl Pace {
    const FIRST: usize = 4;
    const MOST: usize = 4096;

    pub(super) fn new(bytes: usize) -> Self {
        Self {
            count: Self::FIRST,
            bytes,
        }
    }

    pub(super) fn observe(&mut self, things: usize, bytes: usize) {
        let fitting = (self.bytes.saturating_mul(things.max(1))) / bytes.max(1);
        self.count = fitting.clamp(1, (self.count * 4).min(Self::MOST));
    }
}

/// Where the next page starts.
pub(super) struct Cursor {
    kind: Kind,
    /// An index, a cursor of `SCAN`'s kind or a stream's id.
    position: String,
    elements_read: usize,
    asked_for: usize,
    pub is_at_end: bool,
}

impl Cursor {
    pub(super) fn new(kind: Kind) -> Self {
        Self {
            kind,
            position: "0".into(),
            elements_read: 0,
            asked_for: 0,
            is_at_end: false,
        }
    }

    /// Of a string it asks for one byte more than `max_payload`.
    pub(super) fn request(
        &mut self,
        out: &mut Pipeline,
        name: &[u8],
        count: usize,
        max_payload: usize,
    ) {
        self.asked_for = count;
        let mut digits = itoa::Buffer::new();
        let limit = match self.kind {
            Kind::String => max_payload,
            Kind::List | Kind::SortedSet => self.elements_read + count - 1,
            Kind::Set | Kind::Hash | Kind::Stream => count,
        };
        let (from, limit) = (self.position.as_bytes(), digits.format(limit).as_bytes());
        match self.kind {
            Kind::String => out.add(&[b"GETRANGE", name, from, limit]),
            Kind::List => out.add(&[b"LRANGE", name, from, limit]),
            Kind::SortedSet => out.add(&[b"ZRANGE", name, from, limit, b"WITHSCORES"]),
            Kind::Set => out.add(&[b"SSCAN", name, from, b"COUNT", limit]),
            Kind::Hash => out.add(&[b"HSCAN", name, from, b"COUNT", limit]),
            Kind::Stream => out.add(&[b"XRANGE", name, from, b"+", b"COUNT", limit]),
        };
    }

    pub(super) fn take(&mut self, mut reply: Value) -> Option<Vec<Element>> {
        if let Kind::Set | Kind::Hash = self.kind {
            let [cursor, page] = reply.tuple()?;
            (self.position, reply) = (cursor.text()?, page);
        }
        let plain = |value: Value| value.bytes().map(Element::Plain);
        let elements = match self.kind {
            Kind::String => vec![plain(reply)?],
            Kind::List | Kind::Set => reply.each(plain)?,
            Kind::SortedSet => reply.each_pair(|member, score| {
                Some(Element::Scored {
                    member,
                    score: score.text()?.parse().ok()?,
                })
            })?,
            Kind::Hash => reply.each_pair(|name, value| {
                Some(Element::Field {
                    name,
                    value: value.bytes()?,
                    expires_at: None,
                })
            })?,
            Kind::Stream => reply.each(stream_replies::entry)?,
        };
        self.elements_read += elements.len();
        self.is_at_end = match self.kind {
            Kind::String => true,
            Kind::Set | Kind::Hash => self.position == "0",
            _ => elements.len() < self.asked_for,
        };
        match elements.last() {
            _ if self.is_at_end || matches!(self.kind, Kind::Set | Kind::Hash) => {}
            Some(Element::Entry {
                id: StreamId::MAX, ..
            }) => self.is_at_end = true,
            Some(Element::Entry { id, .. }) => self.position = id.next()?.to_string(),
            _ => self.position = self.elements_read.to_string(),
        }
        Some(elements)
    }
}

/// Asks for the times to live of the page's fields. False if it has none.
pub(super) fn request_field_expiry(out: &mut Pipeline, key: &[u8], page: &[Element]) -> bool {
    if !matches!(page.first(), Some(Element::Field { .. })) {
        return false;
    }
    let count = page.len().to_string();
    let mut command: Vec<&[u8]> = vec![b"HPEXPIRETIME", key, b"FIELDS", count.as_bytes()];
    for element in page {
        if let Element::Field { name, .. } = element {
            command.push(name);
        }
    }
    out.add(&command);
    true
}

/// Also `None` if a field has gone since the page was read.
pub(super) fn take_field_expiry(reply: Value, page: &mut [Element]) -> Option<()> {
    let times = reply
        .each(Value::integer)
        .filter(|times| times.len() == page.len())?;
    for (element, time) in page.iter_mut().zip(times) {
        if let Element::Field { expires_at, .. } = element {
            *expires_at = (time != -2).then_some((time >= 0).then_some(time))?;
        }
    }
    Some(())
}
