//! Subscriptions on the Sentinel port, and its one event. Each connection makes its own messages,
//! since the addresses in them depend on how the client came.

use std::collections::BTreeSet;
use std::sync::Arc;

use belfry_keyspace::Args;

use super::Session;
use crate::resp::error::{Failure, Outcome};
use crate::topology::Topology;

const SWITCH_MASTER: &[u8] = b"+switch-master";
const MOST_SUBSCRIPTIONS: usize = 32;
const LONGEST_NAME: usize = 256;

#[derive(Default)]
pub(super) struct Subscriptions {
    channels: BTreeSet<Vec<u8>>,
    patterns: BTreeSet<Vec<u8>>,
}

impl Subscriptions {
    fn len(&self) -> usize {
        self.channels.len() + self.patterns.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn of(&mut self, command: &[u8]) -> &mut BTreeSet<Vec<u8>> {
        match command {
            [b'p', ..] => &mut self.patterns,
            _ => &mut self.channels,
        }
    }
}

impl Session {
    pub(super) fn subscribe(&mut self, command: &[u8], names: Args<'_>) -> Outcome {
        if self.subscriptions.len() + names.len() > MOST_SUBSCRIPTIONS
            || names.iter().any(|name| name.len() > LONGEST_NAME)
        {
            return Err(Failure::new(format!(
                "ERR the Sentinel port takes {MOST_SUBSCRIPTIONS} subscriptions of up to {LONGEST_NAME} bytes"
            )));
        }
        for name in names {
            self.subscriptions.of(command).insert(name.to_vec());
            self.confirm(command, Some(name));
        }
        Ok(())
    }

    pub(super) fn unsubscribe(&mut self, command: &[u8], names: Args<'_>) {
        let names: Vec<_> = match names {
            [] => self.subscriptions.of(command).iter().cloned().collect(),
            _ => names.iter().map(|name| name.to_vec()).collect(),
        };
        if names.is_empty() {
            self.confirm(command, None);
        }
        for name in names {
            self.subscriptions.of(command).remove(&name);
            self.confirm(command, Some(&name));
        }
    }

    fn confirm(&mut self, command: &[u8], name: Option<&[u8]>) {
        self.replies.push(3);
        self.replies.bulk(command);
        self.replies.bulk_or_null(name);
        self.replies.count(self.subscriptions.len());
    }

    /// Publishes `+switch-master` for every known service, if `new` has another master.
    pub(super) fn switch_to(&mut self, new: Option<Arc<Topology>>) {
        let (Some(old), Some(new)) = (std::mem::replace(&mut self.topology, new.clone()), new)
        else {
            return;
        };
        let (from, to) = (self.master(&old), self.master(&new));
        if from == to {
            return;
        }
        let asked = self.node.discovery.services();
        let listed = self.node.settings.sentinel_masters.iter();
        let services = (listed.map(String::as_bytes)).chain(asked.iter().map(AsRef::as_ref));
        let Subscriptions { channels, patterns } = &self.subscriptions;
        let limits = self.node.broker.limits();
        let matches = |it: &&Vec<u8>| limits.compile(it).is_ok_and(|it| it.matches(SWITCH_MASTER));
        let mut headers: Vec<Vec<&[u8]>> = (patterns.iter().filter(matches))
            .map(|pattern| vec![b"pmessage", &pattern[..], SWITCH_MASTER])
            .collect();
        if channels.contains(SWITCH_MASTER) {
            headers.insert(0, vec![b"message", SWITCH_MASTER]);
        }
        let addresses = format!(" {} {} {} {}", from.0, from.1, to.0, to.1);
        for service in BTreeSet::from_iter(services) {
            for header in &headers {
                self.replies.push(header.len() + 1);
                header.iter().for_each(|word| self.replies.bulk(word));
                self.replies.bulk([service, addresses.as_bytes()].concat());
            }
        }
    }
}
