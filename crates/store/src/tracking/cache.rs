//! What one connection is yet to be told about its cache, and where.

use std::sync::{Arc, Weak};

use belfry_broker::{Format, Outbox};
use belfry_keyspace::Blob;
use belfry_resp::{Protocol, Replies};
use foldhash::HashMap;

pub(super) struct Cache {
    outbox: Arc<Outbox>,
    /// The connection that takes its invalidations, and that one's id.
    redirect: Option<(Weak<Outbox>, u64)>,
    pub prefixes: Vec<Blob>,
    unsent: Vec<Blob>,
    /// The keys of reads whose replies are on their way, and whether each has been invalidated.
    held: HashMap<Blob, bool>,
}

impl Cache {
    pub(super) fn new(outbox: Arc<Outbox>) -> Self {
        Self {
            outbox,
            redirect: None,
            prefixes: Vec::new(),
            unsent: Vec::new(),
            held: HashMap::default(),
        }
    }

    pub(super) fn redirect(&mut self, target: Option<&Arc<Outbox>>) {
        self.redirect = target.map(|target| (Arc::downgrade(target), target.id()));
    }

    pub(super) fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub(super) fn invalidate(&mut self, key: &Blob) {
        match self.held.get_mut(key) {
            Some(is_invalid) => *is_invalid = true,
            None => self.unsent.push(Arc::clone(key)),
        }
    }

    pub(super) fn hold(&mut self, keys: &[Blob], is_invalid: bool) {
        (self.held).extend(keys.iter().map(|key| (Arc::clone(key), is_invalid)));
    }

    pub(super) fn release(&mut self) {
        let held = std::mem::take(&mut self.held).into_iter();
        (self.unsent).extend(held.filter_map(|(key, is_invalid)| is_invalid.then_some(key)));
        self.send();
    }

    pub(super) fn flush(&mut self) {
        (self.held.values_mut()).for_each(|is_invalid| *is_invalid = true);
        self.push(None);
    }

    pub(super) fn send(&mut self) {
        let mut keys = std::mem::take(&mut self.unsent);
        // A prefix may cover keys that the user may not know of.
        if !self.prefixes.is_empty()
            && let Some(is_visible) = self.outbox.key_filter()
        {
            keys.retain(|key| is_visible(key));
        }
        keys.sort_unstable();
        keys.dedup();
        if !keys.is_empty() {
            self.push(Some(&keys));
        }
    }

    /// `None` stands for all keys. RESP2 has no pushes, but for a subscriber's messages.
    fn push(&self, keys: Option<&[Blob]>) {
        let Some((target, id)) = &self.redirect else {
            return self.outbox.notify_in_format(|format| match format {
                Format::Resp3 => invalidation(Protocol::Resp3, keys),
                _ => Vec::new(),
            });
        };
        match target.upgrade() {
            Some(target) => target.notify_in_format(|format| match format {
                Format::Resp3 => invalidation(Protocol::Resp3, keys),
                _ if target.subscriptions() > 0 => invalidation(Protocol::Resp2, keys),
                _ => Vec::new(),
            }),
            None => self.outbox.notify_in_format(|format| match format {
                Format::Resp3 => broken_redirect(*id),
                _ => Vec::new(),
            }),
        }
    }
}

fn invalidation(protocol: Protocol, keys: Option<&[Blob]>) -> Vec<u8> {
    let head: &[_] = match protocol {
        Protocol::Resp2 => &["message", "__redis__:invalidate"],
        Protocol::Resp3 => &["invalidate"],
    };
    let mut push = Replies::new(protocol);
    push.push(head.len() + 1);
    head.iter().for_each(|word| push.bulk(word));
    match keys {
        Some(keys) => push.bulk_array(keys),
        None => push.null(),
    }
    push.bytes
}

fn broken_redirect(id: u64) -> Vec<u8> {
    let mut push = Replies::new(Protocol::Resp3);
    push.push(2);
    push.bulk("tracking-redir-broken");
    push.integer(id as i64);
    push.bytes
}
