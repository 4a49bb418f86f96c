//! Who a client is. One policy serves RESP, gRPC and HTTP.

use std::collections::HashMap;
use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;

use crate::accounts::DEFAULT_USER;
use crate::rights::Rights;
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
    denials: Arc<AtomicU64>,
}

impl Policy {
    pub fn new(settings: &Settings) -> Self {
        let mut policy = Self {
            anonymous: None,
            guarded: HashMap::new(),
            key: hmac::Key::new(hmac::HMAC_SHA256, b"belfry password"),
            denials: Arc::default(),
        };
        policy.update(settings);
        policy
    }

    /// Takes the users of `settings`. Revokes and returns those who are gone, have another password
    /// or have lost a right.
    pub fn update(&mut self, settings: &Settings) -> Vec<Arc<User>> {
        let (mut anonymous, mut guarded) = (self.anonymous.take(), take(&mut self.guarded));
        let default = (settings.password.is_some() || settings.users.is_empty()).then(|| Account {
            name: DEFAULT_USER.to_owned(),
            rights: Rights::all(),
            password: settings.password.clone(),
        });
        for Account {
            name,
            rights,
            password,
        } in settings.users.iter().chain(&default)
        {
            let fresh = || Arc::new(User::new(name, rights.clone(), Arc::clone(&self.denials)));
            let Some(password) = password else {
                let kept = anonymous.as_ref().and_then(|user| user.extend(rights));
                anonymous.take_if(|_| kept.is_some());
                self.anonymous = Some(kept.unwrap_or_else(fresh));
                continue;
            };
            let tag = hmac::sign(&self.key, password.expose().as_bytes());
            let kept = guarded
                .get(name.as_bytes())
                .filter(|(old, _)| old.as_ref() == tag.as_ref())
                .and_then(|(_, user)| user.extend(rights));
            if kept.is_some() {
                guarded.remove(name.as_bytes());
            }
            self.guarded
                .insert(name.clone().into(), (tag, kept.unwrap_or_else(fresh)));
        }
        let others = guarded.into_values().map(|(_, user)| user).chain(anonymous);
        others.inspect(|user| user.revoke()).collect()
    }

    /// How many requests have been refused for lack of a right.
    pub fn denials(&self) -> u64 {
        self.denials.load(Relaxed)
    }

    /// Whether a user of this name has a password.
    pub fn knows(&self, name: &[u8]) -> bool {
        self.guarded.contains_key(name)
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
}

impl std::fmt::Debug for Policy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let users = self.guarded.values().map(|(_, user)| user);
        f.debug_set().entries(users.chain(&self.anonymous)).finish()
    }
}

/// The user and the password in an `authorization` header: `Basic base64(user:password)`, or
/// `Bearer password` for the default user. An empty name is the default user too.
pub fn credentials(header: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let (scheme, rest) = split_once(header, b' ')?;
    if scheme.eq_ignore_ascii_case(b"bearer") {
        Some((DEFAULT_USER.into(), rest.to_vec()))
    } else if scheme.eq_ignore_ascii_case(b"basic") {
        let pair = BASE64_STANDARD.decode(rest.trim_ascii()).ok()?;
        match split_once(&pair, b':')? {
            (b"", password) => Some((DEFAULT_USER.into(), password.to_vec())),
            (name, password) => Some((name.to_vec(), password.to_vec())),
        }
    } else {
        None
    }
}

fn split_once(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = bytes.iter().position(|&byte| byte == separator)?;
    Some((&bytes[..at], &bytes[at + 1..]))
}
