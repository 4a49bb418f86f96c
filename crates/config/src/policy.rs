//! Who a client is. One policy serves RESP, gRPC and HTTP.

use std::collections::HashMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;

use crate::user::DEFAULT_USER;
use crate::{Account, Settings, User};

/// A refusal. `Display` gives Redis's error reply, code first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum AuthError {
    #[error("NOAUTH Authentication required.")]
    Required,
    #[error("WRONGPASS invalid username-password pair or user is disabled.")]
    WrongPassword,
    #[error(
        "ERR AUTH <password> called without any password configured for the default user. \
         Are you sure your configuration is correct?"
    )]
    NoPasswordConfigured,
}

/// The users of a node, and their passwords.
pub struct Policy {
    anonymous: Option<Arc<User>>,
    /// Passwords are kept as tags of equal length, which ring compares in constant time.
    guarded: HashMap<Vec<u8>, (hmac::Tag, Arc<User>)>,
    key: hmac::Key,
}

impl Policy {
    pub fn new(settings: &Settings) -> Self {
        let mut policy = Self {
            anonymous: None,
            guarded: HashMap::new(),
            key: hmac::Key::new(hmac::HMAC_SHA256, b"belfry password"),
        };
        let default = (settings.password.is_some() || settings.users.is_empty()).then(|| Account {
            user: Arc::new(User::unrestricted()),
            password: settings.password.clone(),
        });
        for Account { user, password } in settings.users.iter().cloned().chain(default) {
            if let Some(password) = password {
                let tag = hmac::sign(&policy.key, password.expose().as_bytes());
                policy.guarded.insert(user.name().into(), (tag, user));
            } else {
                policy.anonymous = Some(user);
            }
        }
        policy
    }

    /// The user that a new connection starts as, unless it has to authenticate first.
    pub fn anonymous(&self) -> Option<Arc<User>> {
        self.anonymous.clone()
    }

    /// Redis's `AUTH [user] password`. The time taken tells nothing of the password.
    pub fn authenticate(
        &self,
        user: Option<&[u8]>,
        password: &[u8],
    ) -> Result<Arc<User>, AuthError> {
        let name = user.unwrap_or(DEFAULT_USER.as_bytes());
        if let Some(anonymous) = &self.anonymous
            && name == DEFAULT_USER.as_bytes()
        {
            let user = user.map(|_| anonymous.clone());
            return user.ok_or(AuthError::NoPasswordConfigured);
        }
        // An unknown name costs the same work as a known one.
        let account = self.guarded.get(name);
        let expected = account.map_or(&[0; 32][..], |(tag, _)| tag.as_ref());
        match (hmac::verify(&self.key, password, expected), account) {
            (Ok(()), Some((_, user))) => Ok(user.clone()),
            _ => Err(AuthError::WrongPassword),
        }
    }

    /// The user behind an `authorization` header: `Basic base64(user:password)`, or
    /// `Bearer password` for the default user. An empty name is the default user too.
    pub fn authorize_header(&self, header: Option<&[u8]>) -> Result<Arc<User>, AuthError> {
        let Some(header) = header else {
            return self.anonymous().ok_or(AuthError::Required);
        };
        let (name, password) = credentials(header).ok_or(AuthError::WrongPassword)?;
        let name = match name.as_slice() {
            b"" => DEFAULT_USER.as_bytes(),
            name => name,
        };
        self.authenticate(Some(name), &password)
    }
}

impl std::fmt::Debug for Policy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let users = self.guarded.values().map(|(_, user)| user);
        f.debug_set().entries(users.chain(&self.anonymous)).finish()
    }
}

fn credentials(header: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let (scheme, rest) = split_once(header, b' ')?;
    if scheme.eq_ignore_ascii_case(b"bearer") {
        Some((Vec::new(), rest.to_vec()))
    } else if scheme.eq_ignore_ascii_case(b"basic") {
        let pair = BASE64_STANDARD.decode(rest.trim_ascii()).ok()?;
        split_once(&pair, b':').map(|(name, password)| (name.to_vec(), password.to_vec()))
    } else {
        None
    }
}

fn split_once(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = bytes.iter().position(|&byte| byte == separator)?;
    Some((&bytes[..at], &bytes[at + 1..]))
}
