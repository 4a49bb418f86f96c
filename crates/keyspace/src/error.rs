/// Why a command was refused. The text is Redis's, where it has any.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("Operation against a key holding the wrong kind of value")]
    WrongType,
    #[error("command not allowed when used memory > 'maxmemory'.")]
    OutOfMemory,
    #[error("syntax error")]
    Syntax,
    #[error("value is not an integer or out of range")]
    NotAnInteger,
    #[error("value is out of range, value must between {0} and {1}")]
    OutOfRange(i64, i64),
    #[error("wrong number of arguments for '{0}' command")]
    Arity(&'static str),
    #[error("invalid expire time in '{0}' command")]
    ExpireTime(&'static str),
    #[error("key or field name is too long (max-name is {0} bytes)")]
    NameTooLong(u32),
    #[error("string exceeds maximum allowed size (max-payload is {0} bytes)")]
    ValueTooLong(u32),
    #[error("the command ran, but its reply would pass the limit of {0} bytes")]
    ReplyTooLarge(usize),
    #[error("the reply would pass the limit of {0} bytes, so nothing was removed: lower the count")]
    PopTooLarge(usize),
    #[error("a node's disk is nearly full (min-free-disk): trim or delete streams, or add space")]
    DiskLow,
    #[error("this node cannot read the stream's entries from its disk or a peer: {0}")]
    Unreadable(String),
    #[error("{0}")]
    TooCostly(#[from] belfry_glob::TooCostly),
    #[error("{0}")]
    Refused(&'static str),
    /// A complaint that ends with the client's own word.
    #[error("{0} {1}")]
    BadWord(&'static str, String),
    #[error("{0}")]
    Explained(String),
    #[error("Invalid stream ID specified as stream command argument")]
    BadStreamId,
    #[error("stream entry exceeds maximum allowed size (max-payload is {0} bytes)")]
    EntryTooLarge(u32),
    #[error("{0}")]
    NoGroup(String),
    #[error("Consumer Group name already exists")]
    BusyGroup,
}

impl Error {
    /// The word that starts its error reply.
    pub fn code(&self) -> &'static str {
        match self {
            Self::WrongType => "WRONGTYPE",
            Self::OutOfMemory => "OOM",
            Self::NoGroup(_) => "NOGROUP",
            Self::BusyGroup => "BUSYGROUP",
            _ => "ERR",
        }
    }

    pub(crate) fn bad_word(complaint: &'static str, word: &[u8]) -> Self {
        Self::BadWord(
            complaint,
            shown(word).trim_end_matches(['\r', '\n']).to_owned(),
        )
    }
}

/// The start of a client's word, for an error's text.
pub(crate) fn shown(word: &[u8]) -> std::borrow::Cow<'_, str> {
    // Redis prints it as a C string.
    let end = word.iter().take(128).take_while(|&&byte| byte != 0).count();
    String::from_utf8_lossy(&word[..end])
}

pub(crate) type Result<T = ()> = std::result::Result<T, Error>;
