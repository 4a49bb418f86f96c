//! The rights that the settings give a user.

use belfry_glob::Glob;

#[derive(Debug, Clone)]
pub(crate) struct Rights {
    pub(crate) publish: Grant,
    pub(crate) subscribe: Grant,
    pub(crate) read: Grant,
    pub(crate) write: Grant,
    pub(crate) admin: bool,
}

impl Rights {
    pub(crate) fn all() -> Self {
        Self::uniform(Grant::All)
    }

    pub(crate) fn none() -> Self {
        Self::uniform(Grant::Only(Vec::new()))
    }

    fn uniform(grant: Grant) -> Self {
        Self {
            admin: grant.is_all(),
            publish: grant.clone(),
            subscribe: grant.clone(),
            read: grant.clone(),
            write: grant,
        }
    }

    /// Whether these surely allow all that `other` allows.
    pub(crate) fn include(&self, other: &Self) -> bool {
        self.publish.includes(&other.publish)
            && self.subscribe.includes(&other.subscribe)
            && self.read.includes(&other.read)
            && self.write.includes(&other.write)
            && self.admin >= other.admin
    }
}

/// The names that one right covers.
#[derive(Debug, Clone)]
pub(crate) enum Grant {
    All,
    Only(Vec<(String, Glob)>),
}

impl Grant {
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

    /// What [`new`](Self::new) makes the same grant of.
    pub(crate) fn patterns(&self) -> Vec<String> {
        match self {
            Self::All => vec!["*".to_owned()],
            Self::Only(globs) => globs.iter().map(|(text, _)| text.clone()).collect(),
        }
    }

    #[inline]
    pub(crate) fn is_all(&self) -> bool {
        matches!(self, Self::All)
    }

    #[inline]
    pub(crate) fn covers(&self, name: &[u8]) -> bool {
        match self {
            Self::All => true,
            Self::Only(globs) => globs.iter().any(|(_, glob)| glob.matches(name)),
        }
    }

    /// Errs towards no: whether one glob includes another is costly to decide in general.
    pub(crate) fn covers_matches_of(&self, pattern: &[u8]) -> bool {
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

    fn includes(&self, other: &Self) -> bool {
        match other {
            Self::All => self.is_all(),
            Self::Only(globs) => globs
                .iter()
                .all(|(text, _)| self.covers_matches_of(text.as_bytes())),
        }
    }
}
