//! The commands that build a key from its elements.

use belfry_keyspace::StreamId;

use super::key::{Element, Group, Key, Kind, StreamState};
use crate::connection::Pipeline;

/// Builds one key, from one or more pieces.
pub(super) struct Builder<'a> {
    pub name: &'a [u8],
    kind: Kind,
    /// A stream's pending ids that no entry has reached yet, the lowest last.
    pending_ids: Vec<StreamId>,
    /// An entry stays pending after it is trimmed or deleted, but only one that exists can be
    /// claimed. So a placeholder stands in for it until then. These came after a real entry.
    inner_placeholders: Vec<StreamId>,
    has_placeholders: bool,
    entries: u64,
}

/// Writes a key that does not exist.
pub(super) fn create(out: &mut Pipeline, key: &Key, elements: &[Element]) {
    let expires_at = key.expires_at.map(|time| time.to_string());
    if let (Kind::String, [Element::Plain(value)], Some(time)) = (key.kind, elements, &expires_at) {
        out.add(&[b"SET", &key.name, value, b"PXAT", time.as_bytes()]);
        return;
    }
    Builder::new(&key.name, key.kind).add(out, elements);
    if let Some(time) = expires_at {
        out.add(&[b"PEXPIREAT", &key.name, time.as_bytes()]);
    }
}

impl<'a> Builder<'a> {
    pub(super) fn new(name: &'a [u8], kind: Kind) -> Self {
        Self {
            name,
            kind,
            pending_ids: Vec::new(),
            inner_placeholders: Vec::new(),
            has_placeholders: false,
            entries: 0,
        }
    }

    pub(super) fn add(&mut self, out: &mut Pipeline, elements: &[Element]) {
        match self.kind {
            Kind::String => self.add_plain(out, b"SET", elements),
            Kind::List => self.add_plain(out, b"RPUSH", elements),
            Kind::Set => self.add_plain(out, b"SADD", elements),
            Kind::SortedSet => self.add_scored(out, elements),
            Kind::Hash => self.add_fields(out, elements),
            Kind::Stream => elements
                .iter()
                .for_each(|element| self.add_to_stream(out, element)),
        }
    }

    fn add_plain(&self, out: &mut Pipeline, verb: &[u8], elements: &[Element]) {
        let mut command = Vec::with_capacity(2 + elements.len());
        command.extend([verb, self.name]);
        for element in elements {
            if let Element::Plain(bytes) = element {
                command.push(bytes);
            }
        }
        out.add(&command);
    }

    fn add_scored(&self, out: &mut Pipeline, elements: &[Element]) {
        let scored = elements.iter().filter_map(|element| match element {
            // The shortest text that reads back as the same number.
            Element::Scored { member, score } => Some((format!("{score:?}"), member)),
            _ => None,
        });
        let scored: Vec<_> = scored.collect();
        let mut command: Vec<&[u8]> = vec![b"ZADD", self.name];
        command.extend(
            scored
                .iter()
                .flat_map(|(score, member)| [score.as_bytes(), member]),
        );
        out.add(&command);
    }

    fn add_fields(&self, out: &mut Pipeline, elements: &[Element]) {
        let expiry = |element: &Element| match element {
            Element::Field { expires_at, .. } => *expires_at,
            _ => None,
        };
        for run in elements.chunk_by(|one, next| expiry(one) == expiry(next)) {
            let options = expiry(&run[0]).map(|time| (time.to_string(), run.len().to_string()));
            let mut command: Vec<&[u8]> = match &options {
                Some((time, count)) => vec![
                    b"HSETEX",
                    self.name,
                    b"PXAT",
                    time.as_bytes(),
                    b"FIELDS",
                    count.as_bytes(),
                ],
                None => vec![b"HSET", self.name],
            };
            for element in run {
                if let Element::Field { name, value, .. } = element {
                    command.extend([&name[..], value]);
                }
            }
            out.add(&command);
        }
    }

    fn add_to_stream(&mut self, out: &mut Pipeline, element: &Element) {
        match element {
            Element::PendingIds(ids) => {
                self.pending_ids.clone_from(ids);
                self.pending_ids
                    .sort_unstable_by(|one, other| other.cmp(one));
                self.pending_ids.dedup();
            }
            Element::Entry { id, fields } => {
                self.add_placeholders(out, Some(*id));
                let mut text = [0; StreamId::TEXT_BYTES];
                let mut command: Vec<&[u8]> = vec![b"XADD", self.name, id.text(&mut text)];
                command.extend(fields.iter().map(Vec::as_slice));
                out.add(&command);
                self.entries += 1;
            }
            Element::StreamState(state) => self.finish_stream(out, state),
            _ => {}
        }
    }

    /// For the pending ids below the next entry's.
    fn add_placeholders(&mut self, out: &mut Pipeline, next_entry: Option<StreamId>) {
        while let Some(id) = self
            .pending_ids
            .pop_if(|id| next_entry.is_none_or(|next| *id <= next))
        {
            if Some(id) != next_entry {
                out.add(&[b"XADD", self.name, id.to_string().as_bytes(), b"", b""]);
                self.has_placeholders = true;
                self.inner_placeholders
                    .extend((self.entries > 0).then_some(id));
            }
        }
    }

    fn finish_stream(&mut self, out: &mut Pipeline, state: &StreamState) {
        let name = self.name;
        self.add_placeholders(out, None);
        if self.entries == 0 && !self.has_placeholders {
            out.add(&[b"XADD", name, b"MAXLEN", b"0", b"0-1", b"", b""]);
        }
        state
            .groups
            .iter()
            .for_each(|group| self.add_group(out, group));
        for id in &self.inner_placeholders {
            out.add(&[b"XDEL", name, id.to_string().as_bytes()]);
        }
        // Trimming, unlike deleting, leaves the highest deleted id alone.
        if self.has_placeholders {
            out.add(&[
                b"XTRIM",
                name,
                b"MAXLEN",
                self.entries.to_string().as_bytes(),
            ]);
        }
        out.add(&[
            b"XSETID",
            name,
            state.last_id.to_string().as_bytes(),
            b"ENTRIESADDED",
            state.entries_added.to_string().as_bytes(),
            b"MAXDELETEDID",
            state.max_deleted_id.to_string().as_bytes(),
        ]);
        // Only now, since a group cannot have read more entries than were added.
        for group in &state.groups {
            if let Some(read) = group.entries_read {
                let (id, read) = (group.last_delivered_id.to_string(), read.to_string());
                out.add(&[
                    b"XGROUP",
                    b"SETID",
                    name,
                    &group.name,
                    id.as_bytes(),
                    b"ENTRIESREAD",
                    read.as_bytes(),
                ]);
            }
        }
        if let Some((duration, size)) = state.idempotence {
            let (duration, size) = (duration.to_string(), size.to_string());
            out.add(&[
                b"XCFGSET",
                name,
                b"IDMP-DURATION",
                duration.as_bytes(),
                b"IDMP-MAXSIZE",
                size.as_bytes(),
            ]);
        }
        for (producer, entry_name, id) in &state.idempotent_ids {
            out.add(&[
                b"XIDMPRECORD",
                name,
                producer,
                entry_name,
                id.to_string().as_bytes(),
            ]);
        }
    }

    fn add_group(&self, out: &mut Pipeline, group: &Group) {
        let (name, last_id) = (self.name, group.last_delivered_id.to_string());
        out.add(&[b"XGROUP", b"CREATE", name, &group.name, last_id.as_bytes()]);
        for consumer in &group.consumers {
            out.add(&[b"XGROUP", b"CREATECONSUMER", name, &group.name, consumer]);
        }
        for pending in &group.pending {
            let texts = [
                pending.id.to_string(),
                pending.delivered_at.to_string(),
                pending.deliveries.to_string(),
            ];
            let [id, time, count] = texts.each_ref().map(String::as_bytes);
            match &pending.consumer {
                Some(consumer) => out.add(&[
                    b"XCLAIM",
                    name,
                    &group.name,
                    consumer,
                    b"0",
                    id,
                    b"TIME",
                    time,
                    b"RETRYCOUNT",
                    count,
                    b"FORCE",
                    b"JUSTID",
                ]),
                None => out.add(&[
                    b"XNACK",
                    name,
                    &group.name,
                    b"FAIL",
                    b"IDS",
                    b"1",
                    id,
                    b"RETRYCOUNT",
                    count,
                    b"FORCE",
                ]),
            };
        }
    }
}
