/// Milliseconds since 1970. Nodes compare them only with a wide margin.
pub type Millis = u64;

/// How far apart two nodes' clocks may be before cursors get needless gap notices.
const CLOCK_MARGIN: Millis = 60_000;

/// The history's bounds.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub bytes: usize,
    pub age: Millis,
}

impl Limits {
    /// A cursor older than this may name sources that are forgotten.
    pub(crate) fn cursor_age(self) -> Millis {
        self.age.saturating_mul(2).saturating_add(CLOCK_MARGIN)
    }

    /// How long a source is remembered after its end.
    pub(crate) fn source_age(self) -> Millis {
        self.cursor_age().saturating_mul(2)
    }
}
