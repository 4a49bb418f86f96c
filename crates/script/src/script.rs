//! A script's source, its name and its flags.

use std::fmt;

/// The SHA-1 that names a script, in lower-case hexadecimal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Sha([u8; 40]);

impl Sha {
    pub fn of(source: &[u8]) -> Self {
        let digest = sha1_smol::Sha1::from(source).digest().bytes();
        let nibble = |at: usize| digest[at / 2] >> (4 - at % 2 * 4) & 0xf;
        Self(std::array::from_fn(|at| {
            b"0123456789abcdef"[usize::from(nibble(at))]
        }))
    }

    /// Takes any 40 bytes, in any case.
    #[inline]
    pub fn parse(name: &[u8]) -> Option<Self> {
        let mut name: [u8; 40] = name.try_into().ok()?;
        name.make_ascii_lowercase();
        Some(Self(name))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Sha {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.escape_ascii().fmt(out)
    }
}

#[derive(Debug)]
pub struct Script {
    sha: Sha,
    source: Box<[u8]>,
    /// Where the code starts: 0, or the end of a `#!lua` line.
    code_start: usize,
    no_writes: bool,
    allow_oom: bool,
}

impl Script {
    /// Reads the `#!lua` line, if there is one. An error is the text of one, after its code.
    pub fn new(source: &[u8]) -> Result<Self, String> {
        let mut script = Self {
            sha: Sha::of(source),
            source: source.into(),
            code_start: 0,
            no_writes: false,
            allow_oom: false,
        };
        if source.starts_with(b"#!") {
            script.code_start = memchr::memchr(b'\n', source).ok_or("Invalid script shebang")?;
            script.read_shebang(&String::from_utf8_lossy(&source[..script.code_start]))?;
        }
        Ok(script)
    }

    fn read_shebang(&mut self, line: &str) -> Result<(), String> {
        let mut words = line.split_ascii_whitespace();
        match words.next().unwrap_or_default() {
            "#!lua" => {}
            engine => return Err(format!("Unexpected engine in script shebang: {engine}")),
        }
        for option in words {
            let flags = (option.strip_prefix("flags="))
                .ok_or_else(|| format!("Unknown lua shebang option: {option}"))?;
            for flag in flags.split(',').filter(|_| !flags.is_empty()) {
                match flag {
                    "no-writes" => self.no_writes = true,
                    "allow-oom" => self.allow_oom = true,
                    // No node is a stale replica, and there are no slots.
                    "allow-stale" | "no-cluster" | "allow-cross-slot-keys" => {}
                    _ => return Err(format!("Unexpected flag in script shebang: {flag}")),
                }
            }
        }
        Ok(())
    }

    pub fn sha(&self) -> Sha {
        self.sha
    }

    pub fn source(&self) -> &[u8] {
        &self.source
    }

    pub(crate) fn code(&self) -> &[u8] {
        &self.source[self.code_start..]
    }

    /// Whether its `#!lua` line forbids it to write.
    pub fn is_read_only(&self) -> bool {
        self.no_writes
    }

    /// Whether it has a `#!lua` line that lets it write.
    pub fn declares_writes(&self) -> bool {
        self.code_start > 0 && !self.no_writes
    }

    /// Whether it may write to a keyspace that is full.
    pub fn allows_oom(&self) -> bool {
        self.allow_oom
    }
}
