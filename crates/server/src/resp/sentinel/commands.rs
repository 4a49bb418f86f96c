//! The commands that a Sentinel has besides `SENTINEL`.

use belfry_config::AuthError;
use belfry_keyspace::Args;
use belfry_resp::Protocol;

use super::Session;
use crate::logins::Listener;
use crate::resp::commands::connection::{Credentials, Hello, describe_server, parse_auth, pong};
use crate::resp::commands::info;
use crate::resp::error::{Failure, Outcome};
use crate::resp::{Mode, table};

impl Session {
    pub(super) async fn run(&mut self, arguments: Args<'_>) -> Outcome {
        let Some((name, rest)) = arguments.split_first() else {
            return Ok(());
        };
        let name = name.to_ascii_lowercase();
        if let Some(command) = table::named(&name) {
            command.check_arity(arguments.len())?;
        }
        match &name[..] {
            b"hello" => return self.hello(arguments).await,
            b"auth" => {
                self.log_in(parse_auth(arguments)?).await?;
                self.replies.ok();
            }
            b"quit" => {
                self.replies.ok();
                return Err(Failure::Stop);
            }
            _ if !self.is_authenticated => return Err(AuthError::Required.into()),
            b"sentinel" => return self.query(rest),
            b"subscribe" | b"psubscribe" => return self.subscribe(&name, rest),
            b"unsubscribe" | b"punsubscribe" => self.unsubscribe(&name, rest),
            b"ping" => {
                let is_subscriber =
                    self.replies.protocol == Protocol::Resp2 && !self.subscriptions.is_empty();
                return pong(&mut self.replies, arguments, is_subscriber);
            }
            b"role" => {
                self.replies.array(2);
                self.replies.bulk(Mode::Sentinel.name());
                (self.replies).bulk_array(&self.node.settings.sentinel_masters);
            }
            b"info" => {
                let server = info::server_fields(&self.node, Mode::Sentinel);
                let sentinel = self.info_fields();
                let text = format!("# Server\r\n{server}\r\n# Sentinel\r\n{sentinel}");
                self.replies.verbatim(&text);
            }
            // Handshakes need these two. No command here shows the labels, so they are not kept.
            b"client" if is_label(rest) => self.replies.ok(),
            _ => {
                let hint = " on the Sentinel port";
                return Err(Failure::quoting("ERR unknown command ", &name, hint));
            }
        }
        Ok(())
    }

    async fn hello(&mut self, arguments: Args<'_>) -> Outcome {
        let hello = Hello::parse(arguments, self.replies.protocol)?;
        if let Some(credentials) = hello.credentials {
            self.log_in(credentials).await?;
        }
        if !self.is_authenticated {
            return Err(Hello::unauthenticated());
        }
        self.replies.protocol = hello.protocol;
        describe_server(&mut self.replies, 0, Mode::Sentinel);
        Ok(())
    }

    async fn log_in(&mut self, (user, password): Credentials<'_>) -> Outcome {
        let logins = &self.node.logins;
        (logins.log_in(Listener::Resp, self.address, user, password)).await?;
        self.is_authenticated = true;
        Ok(())
    }
}

fn is_label(words: Args<'_>) -> bool {
    match words {
        [subcommand, _] => subcommand.eq_ignore_ascii_case(b"setname"),
        [subcommand, _, _] => subcommand.eq_ignore_ascii_case(b"setinfo"),
        _ => false,
    }
}
