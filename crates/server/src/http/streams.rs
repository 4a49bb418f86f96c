//! The streams' figures, for the metrics and the status page. Only the longest streams and the groups
//! that are furthest behind are named, and only to a user who may read them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use belfry_broker::run_long;
use belfry_config::User;
use belfry_keyspace::{Group, Stream, View};
use belfry_raft::unix_time_ms;
use belfry_store::Reads;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::scrape::{Labels, Scrape};
use crate::node::Node;

/// So many streams are named, so many groups for their lag, and so many for their pending entries.
const NAMED: usize = 20;
const NAME_BYTES: usize = 128;
/// A survey walks all keys, and is kept for this many times as long as it took.
const KEPT_FOR: u32 = 50;

#[derive(Clone, Default)]
pub(super) struct Surveys(Arc<Mutex<Option<Kept>>>);

struct Kept {
    survey: Arc<Survey>,
    until: Instant,
}

#[derive(Default)]
pub(super) struct Survey {
    total: usize,
    entries: u64,
    disk_bytes: u64,
    pending: usize,
    longest_lag: u64,
    oldest_pending_ms: u64,
    streams: Vec<Row>,
    groups: Vec<Row>,
}

struct Row {
    db: u8,
    key: Box<[u8]>,
    length: u64,
    disk_bytes: u64,
    group: Option<GroupRow>,
}

#[derive(serde::Serialize)]
struct GroupRow {
    name: String,
    lag: Option<u64>,
    pending: usize,
    oldest_pending_ms: Option<u64>,
    consumers: usize,
}

impl Surveys {
    pub(super) async fn latest(&self, node: &Node) -> Arc<Survey> {
        let mut kept = self.0.lock().await;
        if let Some(kept) = kept.as_ref().filter(|kept| Instant::now() < kept.until) {
            return Arc::clone(&kept.survey);
        }
        let Ok(view) = node.keys.view(Reads::CaughtUp).await else {
            return Arc::default();
        };
        let (survey, time) = run_long(true, || {
            let started = Instant::now();
            (Arc::new(Survey::of(&view)), started.elapsed())
        });
        let until = Instant::now() + time * KEPT_FOR;
        Arc::clone(&kept.insert(Kept { survey, until }).survey)
    }
}

/// A name as text of bounded length, escaped unless it is printable.
fn shown(name: &[u8]) -> String {
    let name = &name[..name.len().min(NAME_BYTES)];
    match str::from_utf8(name) {
        Ok(text) if !text.contains(char::is_control) => text.to_owned(),
        _ => name.escape_ascii().to_string(),
    }
}

impl Row {
    fn new((db, key, stream): (u8, &[u8], &Stream), group: Option<&Group>, now: u64) -> Self {
        Self {
            db,
            key: key.into(),
            length: stream.len(),
            disk_bytes: stream.sealed_bytes(),
            group: group.map(|group| GroupRow {
                name: shown(group.name()),
                lag: stream.lag(group),
                pending: group.pending_count(),
                oldest_pending_ms: group.longest_held_ms(now),
                consumers: group.consumer_count(),
            }),
        }
    }

    fn labels(&self) -> Labels {
        let mut labels = vec![("db", self.db.to_string()), ("stream", shown(&self.key))];
        labels.extend(self.group.iter().map(|group| ("group", group.name.clone())));
        labels
    }
}

impl Survey {
    fn of(view: &View) -> Self {
        let (now, mut streams) = (unix_time_ms(), Vec::from_iter(view.streams()));
        streams.sort_by_key(|&(db, key, stream)| (Reverse(stream.len()), db, key));
        let mut groups = Vec::new();
        for &found @ (.., stream) in &streams {
            groups.extend(stream.groups().map(|group| {
                let (lag, held) = (stream.lag(group), group.longest_held_ms(now));
                (lag.unwrap_or(0), held.unwrap_or(0), found, group)
            }));
        }
        groups.sort_by_key(|&(lag, ..)| Reverse(lag));
        groups
            .get_mut(NAMED..)
            .unwrap_or_default()
            .sort_by_key(|&(_, held, ..)| Reverse(held));
        let (all, each) = (
            || streams.iter().map(|(.., stream)| stream),
            || groups.iter(),
        );
        Self {
            total: streams.len(),
            entries: all().map(|stream| stream.len()).sum(),
            disk_bytes: all().map(|stream| stream.sealed_bytes()).sum(),
            pending: each().map(|(.., group)| group.pending_count()).sum(),
            longest_lag: each().map(|&(lag, ..)| lag).max().unwrap_or(0),
            oldest_pending_ms: each().map(|&(_, held, ..)| held).max().unwrap_or(0),
            streams: (streams
                .iter()
                .take(NAMED)
                .map(|&found| Row::new(found, None, now)))
            .collect(),
            groups: (each().take(2 * NAMED))
                .map(|&(.., found, group)| Row::new(found, Some(group), now))
                .collect(),
        }
    }

    pub(super) fn for_page(&self, user: &User) -> Value {
        let has_group_row = |row: &Row| {
            (self.groups.iter()).any(|other| (other.db, &other.key) == (row.db, &row.key))
        };
        let alone = self.streams.iter().filter(|row| !has_group_row(row));
        let rows = self
            .groups
            .iter()
            .chain(alone)
            .filter(|row| user.may_read(&row.key));
        let rows = rows.map(|Row { db, key, length, disk_bytes, group }| {
            json!({"db": db, "key": shown(key), "length": length, "disk_bytes": disk_bytes, "group": group})
        });
        json!({
            "total": self.total,
            "entries": self.entries,
            "disk_bytes": self.disk_bytes,
            "rows": Vec::from_iter(rows),
        })
    }

    pub(super) fn add_metrics(&self, out: &mut Scrape, node: &Node, user: &User) {
        let seconds = |ms| ms as f64 / 1000.0;
        out.gauge(
            "belfry_blocked_readers",
            "Commands and calls that wait for entries on this node.",
        )
        .is(node.keys.store.blocked() as f64);
        out.gauge("belfry_streams", "Streams in all databases.")
            .is(self.total as f64);
        out.gauge("belfry_streams_entries", "The entries of all streams.")
            .is(self.entries as f64);
        out.gauge(
            "belfry_streams_disk_bytes",
            "The sealed blocks of all streams.",
        )
        .is(self.disk_bytes as f64);
        out.gauge(
            "belfry_streams_pending",
            "Entries that are delivered and not acknowledged.",
        )
        .is(self.pending as f64);
        out.gauge(
            "belfry_streams_longest_lag",
            "The most entries that any group has yet to get.",
        )
        .is(self.longest_lag as f64);
        out.gauge(
            "belfry_streams_oldest_pending_seconds",
            "The longest that any consumer has held an entry.",
        )
        .is(seconds(self.oldest_pending_ms));

        // A map, because two long names can be shown alike.
        let samples = |rows: &[Row], figure: &dyn Fn(&Row) -> Option<f64>| {
            let rows = rows.iter().rev().filter(|row| user.may_read(&row.key));
            BTreeMap::from_iter(rows.filter_map(|row| Some((row.labels(), figure(row)?))))
        };
        out.gauge(
            "belfry_stream_length",
            "The entries of one of the longest streams.",
        )
        .labelled(samples(&self.streams, &|row| Some(row.length as f64)));
        out.gauge("belfry_stream_disk_bytes", "The size of its sealed blocks.")
            .labelled(samples(&self.streams, &|row| Some(row.disk_bytes as f64)));
        out.gauge(
            "belfry_group_lag",
            "The entries that a group has yet to get.",
        )
        .labelled(samples(&self.groups, &|row| {
            Some(row.group.as_ref()?.lag? as f64)
        }));
        let oldest = |row: &Row| Some(seconds(row.group.as_ref()?.oldest_pending_ms.unwrap_or(0)));
        out.gauge(
            "belfry_group_oldest_pending_seconds",
            "The longest that one of its consumers has held an entry.",
        )
        .labelled(samples(&self.groups, &oldest));
    }
}
