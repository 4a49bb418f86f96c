use std::fmt;
use std::str::FromStr;

/// Where a watch can resume. As text it is `REVISION@HISTORY`, or a revision alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// Every change up to this one has been seen.
    pub revision: u64,
    /// Names the history that the revision counts in. A new, restored or recovered cluster has
    /// another one, and refuses the position. With 0, any cluster takes it.
    pub history: u64,
}

/// The text is not a [`Position`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected a position such as 42@9f3c0b5e71d2a846, or a revision")]
pub struct ParsePositionError;

impl From<u64> for Position {
    fn from(revision: u64) -> Self {
        let history = 0;
        Self { revision, history }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.history {
            0 => write!(out, "{}", self.revision),
            history => write!(out, "{}@{history:016x}", self.revision),
        }
    }
}

impl FromStr for Position {
    type Err = ParsePositionError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let (revision, history) = text.split_once('@').unwrap_or((text, "0"));
        Ok(Self {
            revision: revision.parse().map_err(|_| ParsePositionError)?,
            history: u64::from_str_radix(history, 16).map_err(|_| ParsePositionError)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_reads_back_from_its_text() {
        for text in ["0", "42", "42@00000000000000ff"] {
            assert_eq!(text.parse::<Position>().unwrap().to_string(), text);
        }
        assert_eq!("7\r\n".parse(), Ok(Position::from(7)));
        for text in ["", "-", "42@", "@ff", "42@xyz", "1@2@3"] {
            assert_eq!(text.parse::<Position>(), Err(ParsePositionError));
        }
    }
}
