//! Who may do what, on real processes.

mod commands;
mod http;
mod leaks;
mod logins;
mod peers;
mod reload;
mod rpcs;
mod scripts;
mod startup;
mod tls;
mod unauthenticated;
mod users;
