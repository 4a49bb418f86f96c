//! What one user may do.

use belfry_glob::Glob;

/// The user of `--password`, and of clients that give no name.
pub(crate) const DEFAULT_USER: &str = "default";

/// The names that one right covers.
#[derive(Debug, Clone)]
pub(crate) enum Grant {
    All,
    Only(Vec<(String, Glob)>),
}

impl Grant {
    const NONE: Self = Self::Only(Vec::new());

    pub(crate) fn new(patterns: Vec<String>) -> Result<Self, String> {
        if patterns.iter().any(|pattern| pattern == "*") {
            return Ok(Self::All);
        }
        let compile = |pattern: String| match Glob::new(pattern.as_bytes()) {
            Ok(glob) => Ok((pattern, glob)),
            Err(error) => Err(error.to_string()),
        };
        let globs: Result<_, _> = patterns.into_iter().map(compile).collect();
        globs.map(Self::Only)
    }

    #[inline]
    fn is_all(&self) -> bool {
        matches!(self, Self::All)
    }

    #[inline]
    fn covers(&self, name: &[u8]) -> bool {
        match self {
            Self::All => true,
            Self::Only(globs) => globs.iter().any(|(_, glob)| glob.matches(name)),
        }
    }

    /// Errs towards no: whether one glob includes another is costly to decide in general.
    fn covers_matches_of(&self, pattern: &[u8]) -> bool {
        let Self::Only(globs) = self else {
            return true;
        };
        let Ok(wanted) = Glob::new(pattern) else {
            return false;
        };
        let prefix = wanted.literal_prefix();
        globs.iter().any(|(text, granted)| {
            text.as_bytes() == pattern
                || (wanted.is_literal() || granted.is_prefix_only()) && granted.matches(prefix)
        })
    }
}

/// An authenticated client's rights. For an unrestricted user each check is one comparison.
#[derive(Debug, Clone)]
pub struct User {
    name: String,
    pub(crate) publish: Grant,
    pub(crate) subscribe: Grant,
    pub(crate) read: Grant,
    pub(crate) write: Grant,
    pub(crate) admin: bool,
}

impl User {
    /// The default user, with every right.
    pub fn unrestricted() -> Self {
        Self::uniform(DEFAULT_USER, Grant::All)
    }

    pub(crate) fn without_rights(name: &str) -> Self {
        Self::uniform(name, Grant::NONE)
    }

    fn uniform(name: &str, grant: Grant) -> Self {
        Self {
            name: name.to_owned(),
            admin: grant.is_all(),
            publish: grant.clone(),
            subscribe: grant.clone(),
            read: grant.clone(),
            write: grant,
        }
    }

    #[inline]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether the user may inspect and change the node and the cluster. It implies no other right.
    #[inline]
    pub fn is_admin(&self) -> bool {
        self.admin
    }

    #[inline]
    pub fn may_publish(&self, channel: &[u8]) -> bool {
        self.publish.covers(channel)
    }

    #[inline]
    pub fn may_subscribe(&self, channel: &[u8]) -> bool {
        self.subscribe.covers(channel)
    }

    /// Whether the user may surely subscribe to every channel that `pattern` matches.
    #[inline]
    pub fn may_psubscribe(&self, pattern: &[u8]) -> bool {
        self.subscribe.is_all() || self.subscribe.covers_matches_of(pattern)
    }

    #[inline]
    pub fn may_read(&self, key: &[u8]) -> bool {
        self.read.covers(key)
    }

    #[inline]
    pub fn may_write(&self, key: &[u8]) -> bool {
        self.write.covers(key)
    }

    #[inline]
    pub fn subscribes_to_all_channels(&self) -> bool {
        self.subscribe.is_all()
    }

    #[inline]
    pub fn reads_all_keys(&self) -> bool {
        self.read.is_all()
    }

    #[inline]
    pub fn writes_all_keys(&self) -> bool {
        self.write.is_all()
    }
}
