//! The `users` table.

use crate::rights::{Grant, Rights};
use crate::secret::secret;
use crate::source::{Entry, Source};
use crate::{Error, Secret, value};

/// The user of `--password`, and of clients that give no name.
pub(crate) const DEFAULT_USER: &str = "default";

/// A user, and how to become that user.
#[derive(Debug, Clone)]
pub struct Account {
    pub(crate) name: String,
    pub(crate) rights: Rights,
    /// Only the default user may lack one. Clients then start as that user.
    pub(crate) password: Option<Secret>,
}

pub(crate) fn accounts(source: &Source<'_>) -> Result<Vec<Account>, Error> {
    source.table(|users| match users {
        // An emptied file must not turn authentication off.
        [] => Err(source.invalid("expected at least one user")),
        _ => users.iter().map(account).collect(),
    })
}

fn account(Entry { key: name, source }: &Entry<'_>) -> Result<Account, Error> {
    // A colon ends the name in HTTP's Basic scheme.
    if name.is_empty() || name.contains(|c: char| c == ':' || c.is_whitespace() || c.is_control()) {
        return Err(source.invalid("a user name must not be empty or hold a colon or a space"));
    }
    let mut rights = Rights::none();
    let mut password = None;
    source.table(|fields| {
        for Entry { key, source } in fields {
            let grant = || Grant::new(source.items()?).map_err(|why| source.invalid(why));
            match *key {
                "password" | "password-file" if password.is_some() => {
                    return Err(source.invalid("give password or password-file, not both"));
                }
                "password" => password = Some(source.text(secret)?),
                "password-file" => password = Some(source.file(|file| file.text(secret))?),
                "publish" => rights.publish = grant()?,
                "subscribe" => rights.subscribe = grant()?,
                "read" => rights.read = grant()?,
                "write" => rights.write = grant()?,
                "admin" => rights.admin = source.text(value::switch)?,
                _ => {
                    return Err(source.invalid(
                        "unknown key: a user has password, password-file, publish, subscribe, \
                         read, write and admin (other settings go above the first user)",
                    ));
                }
            }
        }
        Ok(())
    })?;
    if password.is_none() && *name != DEFAULT_USER {
        return Err(source.invalid("this user needs a password or a password-file"));
    }
    Ok(Account {
        name: (*name).to_owned(),
        rights,
        password,
    })
}
