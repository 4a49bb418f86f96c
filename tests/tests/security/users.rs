//! One user for each right, who has all the others.
//!
//! The missing right covers only names that start with `open`, so `secret` is a name that exactly
//! one user is refused.

use base64::prelude::{BASE64_STANDARD, Engine};
use belfry_tests::{Cluster, ClusterBuilder, Node, Resp, Value, ok};
use tonic::Request;

pub const PASSWORD: &str = "correct horse battery staple";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Right {
    Publish,
    Subscribe,
    Read,
    Write,
    Admin,
}

impl Right {
    pub const ALL: [Self; 5] = [
        Self::Publish,
        Self::Subscribe,
        Self::Read,
        Self::Write,
        Self::Admin,
    ];

    fn key(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// The name of the user who lacks this right.
    pub fn lacker(self) -> String {
        format!("no-{}", self.key())
    }

    fn value(self, granted: bool) -> &'static str {
        match (self, granted) {
            (Self::Admin, true) => "true",
            (Self::Admin, false) => "false",
            (_, true) => "['*']",
            (_, false) => "['open*']",
        }
    }
}

/// Nodes with those users, and with `default`, who may do everything.
pub fn guarded(nodes: usize) -> ClusterBuilder {
    let mut toml = format!("password = '{PASSWORD}'\n");
    for missing in Right::ALL {
        toml += &format!("[users.{}]\npassword = '{PASSWORD}'\n", missing.lacker());
        for right in Right::ALL {
            toml += &format!("{} = {}\n", right.key(), right.value(right != missing));
        }
    }
    Cluster::of(nodes).config(toml)
}

pub async fn login(node: &Node, user: &str) -> Resp {
    let mut connection = node.resp().await;
    assert_eq!(connection.call(&["AUTH", user, PASSWORD]).await, ok());
    connection
}

pub fn basic(user: &str, password: &str) -> String {
    format!(
        "Basic {}",
        BASE64_STANDARD.encode(format!("{user}:{password}"))
    )
}

pub fn request<T>(authorization: Option<&str>, message: T) -> Request<T> {
    let mut request = Request::new(message);
    if let Some(value) = authorization {
        request
            .metadata_mut()
            .insert("authorization", value.parse().unwrap());
    }
    request
}

pub fn request_by<T>(user: &str, message: T) -> Request<T> {
    request(Some(&basic(user, PASSWORD)), message)
}

pub fn is_error(reply: &Value, code: &str) -> bool {
    matches!(reply, Value::Error(text) if text.starts_with(code))
}

/// Splits a command at its spaces.
pub fn words(command: &str) -> Vec<&str> {
    command.split(' ').collect()
}
