//! Which channels cross.

use belfry_glob::Glob;

use crate::Error;

/// Channels on which a server speaks of its own keys and nodes, which is untrue on the other side.
const SERVER_PREFIXES: [&[u8]; 6] = [
    b"__keyspace@",
    b"__keyevent@",
    b"__subkey",
    b"__redis__:",
    b"__sentinel__:",
    b"+switch-master",
];

#[derive(Clone)]
pub struct Channels {
    patterns: Vec<(Vec<u8>, std::sync::Arc<Glob>)>,
    /// Shard channels that cross whether or not they have a subscriber.
    pub(super) named_shard_channels: Vec<Vec<u8>>,
}

impl Channels {
    /// The channels and shard channels that match a pattern, or all if there is none.
    pub fn new(
        mut patterns: Vec<Vec<u8>>,
        named_shard_channels: Vec<Vec<u8>>,
    ) -> Result<Self, Error> {
        if patterns.is_empty() {
            // A star does not match the empty name.
            patterns = vec![b"*".to_vec(), Vec::new()];
        }
        let compile = |pattern: Vec<u8>| match Glob::new(&pattern) {
            Ok(glob) => Ok((pattern, glob.into())),
            Err(_) => Err(Error::Pattern(
                String::from_utf8_lossy(&pattern).into_owned(),
            )),
        };
        let patterns = patterns
            .into_iter()
            .map(compile)
            .collect::<Result<_, _>>()?;
        Ok(Self {
            patterns,
            named_shard_channels,
        })
    }

    pub(super) fn patterns(&self) -> impl Iterator<Item = &[u8]> {
        self.patterns.iter().map(|(pattern, _)| &pattern[..])
    }

    pub(super) fn matches(&self, channel: &[u8]) -> bool {
        self.patterns.iter().any(|(_, glob)| glob.matches(channel))
    }

    /// A message arrives once for each pattern that it matches, and crosses for the first of them.
    pub(super) fn crosses_for(&self, pattern: &[u8], channel: &[u8]) -> bool {
        let mut earlier = self
            .patterns
            .iter()
            .take_while(|(other, _)| other != pattern);
        !earlier.any(|(_, glob)| glob.matches(channel))
            && !SERVER_PREFIXES
                .iter()
                .any(|prefix| channel.starts_with(prefix))
    }
}
