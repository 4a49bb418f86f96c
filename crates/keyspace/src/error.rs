/// Why a command was refused. The text is the error reply, in Redis's words where it has any.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("WRONGTYPE Operation against a key holding the wrong kind of value")]
    WrongType,
    #[error("OOM command not allowed when used memory > 'maxmemory'.")]
    OutOfMemory,
    #[error("ERR syntax error")]
    Syntax,
    #[error("ERR value is not an integer or out of range")]
    NotAnInteger,
    #[error("ERR value is out of range, value must between {0} and {1}")]
    OutOfRange(i64, i64),
    #[error("ERR wrong number of arguments for '{0}' command")]
    Arity(&'static str),
    #[error("ERR invalid expire time in '{0}' command")]
    ExpireTime(&'static str),
    #[error("ERR key or field name is too long (max-name is {0} bytes)")]
    NameTooLong(u32),
    #[error("ERR the command ran, but its reply would pass the limit of {0} bytes")]
    ReplyTooLarge(usize),
    #[error("ERR {0}")]
    TooCostly(#[from] belfry_glob::TooCostly),
    #[error("ERR {0}")]
    Refused(&'static str),
    /// A complaint that ends with the client's own word.
    #[error("ERR {0} {1}")]
    BadWord(&'static str, String),
}

impl Error {
    pub(crate) fn bad_word(complaint: &'static str, word: &[u8]) -> Self {
        let shown = &word[..word.len().min(128)];
        Self::BadWord(complaint, String::from_utf8_lossy(shown).into_owned())
    }
}

pub(crate) type Result<T = ()> = std::result::Result<T, Error>;
