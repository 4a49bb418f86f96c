//! What one node knows of each source, whatever the channel: what it lacks, and what has ended.

use foldhash::HashMap;

use crate::source::{self, Source};
use crate::{Cursor, Limits, Millis};

/// How many sources that only cursors have named are waited for.
const MAX_UNHEARD: usize = 256;

#[derive(Default)]
struct State {
    node: Option<u64>,
    successor: Option<Source>,
    ended: Option<Millis>,
    /// Before this, some messages never came here.
    floor: u64,
    appended: u64,
    delivered: u64,
}

pub struct Sources {
    limits: Limits,
    own: Option<Source>,
    states: HashMap<Source, State>,
    /// When messages were last lost whose numbers are not known.
    lost_at: Option<Millis>,
    /// Sources that have not linked with this node, and the least that resumed cursors had of each.
    unheard: HashMap<Source, (u64, Millis)>,
    /// A cursor has resumed here that may not name every source.
    has_incomplete_cursor: bool,
}

impl Sources {
    pub(crate) fn new(limits: Limits) -> Self {
        Self {
            limits,
            own: None,
            states: HashMap::default(),
            lost_at: None,
            unheard: HashMap::default(),
            has_incomplete_cursor: false,
        }
    }

    pub fn set_own(&mut self, source: Source) {
        self.own = Some(source);
        self.states.entry(source).or_default();
    }

    /// A link from `node` goes on at `sequence`; with `has_jumped`, this node lacks some of what came
    /// before. Returns whether streams that have resumed here lack it too, without knowing.
    pub fn resumed(
        &mut self,
        node: u64,
        incarnation: u64,
        sequence: u64,
        has_jumped: bool,
        now: Millis,
    ) -> bool {
        let source = source::of_incarnation(node, incarnation);
        for earlier in self
            .states
            .values_mut()
            .filter(|state| state.node == Some(node))
        {
            earlier.successor.get_or_insert(source);
            earlier.ended.get_or_insert(now);
        }
        let is_unnamed = self.has_incomplete_cursor && !self.states.contains_key(&source);
        let state = self.states.entry(source).or_default();
        (state.node, state.ended, state.successor) = (Some(node), None, None);
        if has_jumped {
            state.floor = sequence;
        }
        (self.unheard.remove(&source)).map_or(is_unnamed && has_jumped, |(had, _)| had < sequence)
    }

    /// `node` has left the cluster.
    pub fn retire(&mut self, node: u64, now: Millis) {
        for (source, state) in &mut self.states {
            if state.node == Some(node) || *source == source::of_logged(node) {
                state.ended.get_or_insert(now);
            }
        }
    }

    /// This node has not delivered all of `source` before `end`, and never will.
    pub fn skip(&mut self, source: Source, end: u64) {
        self.states.entry(source).or_default().floor = end;
    }

    /// Messages are lost whose numbers are not known.
    pub fn lose(&mut self, now: Millis) {
        self.lost_at = Some(now);
    }

    /// For a source whose progress nothing else tells.
    pub fn delivered(&mut self, source: Source, end: u64) {
        self.states.entry(source).or_default().delivered = end;
    }

    pub(crate) fn appended(&mut self, source: Source, end: u64) {
        self.states.entry(source).or_default().appended = end;
    }

    /// Forgets and returns the sources that ended long ago.
    pub(crate) fn expire(&mut self, now: Millis) -> Vec<Source> {
        let is_old = |time: Millis| now.saturating_sub(time) > self.limits.source_age();
        self.unheard.retain(|_, (_, named)| !is_old(*named));
        let old = self
            .states
            .extract_if(|_, state| state.ended.is_some_and(is_old));
        old.map(|(source, _)| source).collect()
    }

    /// Adds to `positions`, which has the peers' latest incarnations, all others that a cursor needs.
    pub fn snapshot(&self, mut positions: Cursor) -> Cursor {
        for (&source, state) in &self.states {
            let is_silent = state.node.is_some() && positions.get(source).is_none();
            if state.successor.is_none() {
                positions.advance(
                    source,
                    if is_silent {
                        state.appended.max(state.floor)
                    } else {
                        state.delivered
                    },
                );
            }
        }
        positions
    }

    pub(crate) fn has_ended(&self, source: Source) -> bool {
        self.states
            .get(&source)
            .is_some_and(|state| state.ended.is_some())
    }

    /// The end of what has been appended of each source.
    pub(crate) fn appended_ends(&self) -> Cursor {
        let mut ends = Cursor::default();
        (self.states.iter()).for_each(|(source, state)| ends.advance(*source, state.appended));
        ends
    }

    /// The end of the messages of `source` that `cursor` has had for all its subscriptions.
    pub(crate) fn end_in(&self, cursor: &Cursor, mut source: Source) -> u64 {
        if let Some(component) = cursor.get(source) {
            return (component.end).saturating_sub(u64::from(!component.copies.is_empty()));
        }
        // Whoever has heard a later incarnation has had all that was answered by this one.
        for _ in 0..self.states.len() {
            match self.states.get(&source).map(|state| state.successor) {
                Some(Some(successor)) if cursor.get(successor).is_none() => source = successor,
                Some(None) => return 0,
                None if !source::is_incarnation(source) => return 0,
                _ => break,
            }
        }
        u64::MAX
    }

    /// Whether all that follows `cursor` has come to this node, or is yet to come.
    pub(crate) fn follow(&mut self, cursor: &Cursor, now: Millis) -> bool {
        self.has_incomplete_cursor |= !cursor.is_complete;
        for component in &cursor.components {
            if !self.states.contains_key(&component.source) && self.unheard.len() < MAX_UNHEARD {
                let (least, named) = self
                    .unheard
                    .entry(component.source)
                    .or_insert((u64::MAX, now));
                (*least, *named) = (component.end.min(*least), now);
            }
        }
        // A cursor that does not name this incarnation is older than all that it can know.
        self.own.is_some_and(|own| cursor.get(own).is_some())
            && now.saturating_sub(cursor.issued) <= self.limits.cursor_age()
            && (self.lost_at)
                .is_none_or(|lost| cursor.issued > lost.saturating_add(self.limits.age))
            && (self.states.iter())
                .all(|(source, state)| self.end_in(cursor, *source) >= state.floor)
    }
}
