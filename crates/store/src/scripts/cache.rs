//! The scripts that the cluster knows. Only the log changes them.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::io::{self, BufRead, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use belfry_script::{Script, Sha, Value};
use foldhash::HashMap;

/// What a script counts as besides its source.
const SCRIPT_OVERHEAD: usize = 256;
pub(super) const PUBLISH: &[u8] = b"publish";

/// A script, and what this node has learnt of it. Those hints decide only where it runs.
pub(crate) struct Known {
    pub script: Script,
    pub mentions_publish: bool,
    pub has_used_keys: AtomicBool,
}

impl Known {
    /// An error is the text of one, after its code.
    pub(super) fn new(source: &[u8]) -> Result<Arc<Self>, String> {
        let mut words = source.windows(PUBLISH.len());
        Ok(Arc::new(Self {
            script: Script::new(source)?,
            mentions_publish: words.any(|word| word.eq_ignore_ascii_case(PUBLISH)),
            has_used_keys: AtomicBool::new(false),
        }))
    }

    fn size(&self) -> usize {
        self.script.source().len() + SCRIPT_OVERHEAD
    }
}

/// The order of eviction: first the scripts that came with `EVAL`, and of each kind the oldest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_loaded: bool,
    arrival: u64,
}

#[derive(Default)]
pub(crate) struct ScriptCache {
    by_sha: HashMap<Sha, (Rank, Arc<Known>)>,
    /// By a quick hash of the source, which spares `EVAL` its SHA-1.
    by_source: HashMap<u64, Arc<Known>>,
    by_rank: BTreeMap<Rank, Sha>,
    arrivals: u64,
    bytes: usize,
}

impl ScriptCache {
    #[inline]
    pub(super) fn get(&self, sha: &Sha) -> Option<Arc<Known>> {
        self.by_sha.get(sha).map(|(_, known)| Arc::clone(known))
    }

    /// It may miss a script that [`get`](Self::get) finds.
    #[inline]
    pub(super) fn find(&self, source: &[u8]) -> Option<Arc<Known>> {
        let known = self.by_source.get(&self.quick_hash(source))?;
        (known.script.source() == source).then(|| Arc::clone(known))
    }

    fn quick_hash(&self, source: &[u8]) -> u64 {
        self.by_source.hasher().hash_one(source)
    }

    /// The reply to `SCRIPT EXISTS`.
    pub(super) fn exist(&self, names: &[&[u8]]) -> Value {
        let exists = |name| Sha::parse(name).is_some_and(|sha| self.by_sha.contains_key(&sha));
        let flags = names.iter().map(|name| Value::Integer(exists(name).into()));
        Value::Array(flags.collect())
    }

    /// Returns false if the script alone is more than `capacity`.
    pub(super) fn insert(&mut self, known: Arc<Known>, is_loaded: bool, capacity: usize) -> bool {
        if known.size() > capacity {
            return false;
        }
        let sha = known.script.sha();
        let was_loaded = self.remove(sha).is_some_and(|rank| rank.is_loaded);
        while self.bytes + known.size() > capacity
            && let Some((_, &first)) = self.by_rank.first_key_value()
        {
            self.remove(first);
        }
        self.arrivals += 1;
        let rank = Rank {
            is_loaded: is_loaded || was_loaded,
            arrival: self.arrivals,
        };
        self.bytes += known.size();
        let hash = self.quick_hash(known.script.source());
        self.by_source.insert(hash, Arc::clone(&known));
        self.by_rank.insert(rank, sha);
        self.by_sha.insert(sha, (rank, known));
        true
    }

    fn remove(&mut self, sha: Sha) -> Option<Rank> {
        let (rank, known) = self.by_sha.remove(&sha)?;
        self.by_rank.remove(&rank);
        self.by_source
            .remove(&self.quick_hash(known.script.source()));
        self.bytes -= known.size();
        Some(rank)
    }

    pub(crate) fn snapshot(&self) -> CacheSnapshot {
        let scripts = self.by_rank.values().map(|sha| self.by_sha[sha].clone());
        CacheSnapshot(scripts.collect())
    }

    pub(crate) fn restore(input: &mut dyn BufRead) -> io::Result<Self> {
        let (mut cache, mut head, mut source) = (Self::default(), [0; 5], Vec::new());
        while !input.fill_buf()?.is_empty() {
            input.read_exact(&mut head)?;
            let [is_loaded, length @ ..] = head;
            source.resize(u32::from_le_bytes(length) as usize, 0);
            input.read_exact(&mut source)?;
            let known = Known::new(&source).map_err(io::Error::other)?;
            cache.insert(known, is_loaded == 1, usize::MAX);
        }
        Ok(cache)
    }
}

/// The scripts in their order of eviction.
pub(crate) struct CacheSnapshot(Vec<(Rank, Arc<Known>)>);

impl CacheSnapshot {
    /// Each source follows whether it was loaded, and its length. Nothing may follow the last.
    pub(crate) fn write(&self, output: &mut dyn Write) -> io::Result<()> {
        self.0.iter().try_for_each(|(rank, known)| {
            let source = known.script.source();
            output.write_all(&[rank.is_loaded.into()])?;
            output.write_all(&(source.len() as u32).to_le_bytes())?;
            output.write_all(source)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evaluated_scripts_go_before_loaded_ones_also_after_a_snapshot() {
        let known = |number: u8| Known::new(format!("return {number}").as_bytes()).unwrap();
        let capacity = 3 * known(0).size();
        let held = |cache: &ScriptCache| {
            Vec::from_iter((0..9).filter(|&at| cache.get(&known(at).script.sha()).is_some()))
        };
        let mut cache = ScriptCache::default();
        for (number, is_loaded) in [(0, true), (1, false), (2, false), (0, false), (3, true)] {
            assert!(cache.insert(known(number), is_loaded, capacity));
        }
        assert_eq!(held(&cache), [0, 2, 3]);

        let mut bytes = Vec::new();
        cache.snapshot().write(&mut bytes).unwrap();
        let mut cache = ScriptCache::restore(&mut &bytes[..]).unwrap();
        cache.insert(known(4), true, capacity);
        assert_eq!(held(&cache), [0, 3, 4]);
        cache.insert(known(5), false, capacity);
        assert_eq!(held(&cache), [3, 4, 5]);
        assert!(!cache.insert(known(6), true, 1));
        assert_eq!(held(&cache), [3, 4, 5]);
    }
}
