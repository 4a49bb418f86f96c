//! The kinds of value that settings take, as people write them.

use std::net::{Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use belfry_keyspace::NotifyFlags;
use bytesize::ByteSize;
use clap::ValueEnum;

use crate::units;

/// Upper bounds that keep arithmetic on settings far from overflow.
const MAX_SIZE: ByteSize = ByteSize::tib(1);
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 60 * 60);

pub(crate) type Parsed<T> = Result<T, String>;

fn expected(what: &str, text: &str) -> String {
    format!("expected {what}, got {text:?}")
}

pub(crate) fn size(text: &str) -> Parsed<usize> {
    Some(units::size(text)?)
        .filter(|size| (ByteSize(1)..=MAX_SIZE).contains(size))
        .and_then(|size| size.as_u64().try_into().ok())
        .ok_or_else(|| expected("a size from 1B to 1TiB", text))
}

pub(crate) fn duration(text: &str) -> Parsed<Duration> {
    Some(units::duration(text)?)
        .filter(|duration| (Duration::from_millis(1)..=MAX_DURATION).contains(duration))
        .ok_or_else(|| expected("a duration from 1ms to 365d", text))
}

pub(crate) fn count(text: &str) -> Parsed<usize> {
    match text.trim().parse::<u32>() {
        Ok(count @ 1..) => Ok(count as usize),
        _ => Err(expected("a whole number from 1 to 4294967295", text)),
    }
}

pub(crate) fn percent(text: &str) -> Parsed<u8> {
    match text.trim().strip_suffix('%').map(|it| it.trim().parse()) {
        Some(Ok(percent @ 0..=100)) => Ok(percent),
        _ => Err(expected("a whole percentage from 0% to 100%", text)),
    }
}

pub(crate) fn switch(text: &str) -> Parsed<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(expected("true or false", text)),
    }
}

pub(crate) fn choice<T: ValueEnum>(text: &str) -> Parsed<T> {
    T::from_str(text.trim(), true).map_err(|_| {
        let choices = T::value_variants().iter().filter_map(T::to_possible_value);
        let names: Vec<_> = choices.map(|one| one.get_name().to_owned()).collect();
        expected(&names.join(" or "), text)
    })
}

pub(crate) fn level(text: &str) -> Parsed<tracing::Level> {
    let level = text.trim().parse();
    level.map_err(|_| expected("error, warn, info, debug or trace", text))
}

pub(crate) fn flags(text: &str) -> Parsed<NotifyFlags> {
    NotifyFlags::parse(text.trim().as_bytes()).map_err(|error| error.to_string())
}

pub(crate) fn path(text: &str) -> Parsed<PathBuf> {
    match text {
        "" => Err(expected("a path", text)),
        _ => Ok(text.into()),
    }
}

pub(crate) fn listener(text: &str) -> Parsed<SocketAddr> {
    let addresses = text.trim().to_socket_addrs().into_iter().flatten();
    addresses
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or_else(|| expected("an address such as 127.0.0.1:6379 or [::]:6379", text))
}

/// An address to dial. Its name is resolved at each dial, since it may not exist yet.
pub(crate) fn remote(text: &str) -> Parsed<String> {
    let address = text.trim();
    match address.rsplit_once(':') {
        Some((host, port)) if is_host(host) && matches!(port.parse::<u16>(), Ok(1..)) => {
            Ok(address.to_ascii_lowercase())
        }
        _ => Err(expected("HOST:PORT", text)),
    }
}

pub(crate) fn remotes(text: &str) -> Parsed<Vec<String>> {
    list(text, remote)
}

pub(crate) fn host(text: &str) -> Parsed<String> {
    match is_host(text.trim()) {
        true => Ok(text.trim().to_ascii_lowercase()),
        false => Err(expected("a host name without a scheme or port", text)),
    }
}

pub(crate) fn hosts(text: &str) -> Parsed<Vec<String>> {
    list(text, host)
}

pub(crate) fn names(text: &str) -> Parsed<Vec<String>> {
    list(text, |name| Ok(name.to_owned()))
}

fn list(text: &str, parse: impl Fn(&str) -> Parsed<String>) -> Parsed<Vec<String>> {
    let mut items = Vec::new();
    for item in text.split([',', ' ', '\t', '\r', '\n']) {
        if !item.is_empty() {
            let item = parse(item)?;
            if !items.contains(&item) {
                items.push(item);
            }
        }
    }
    Ok(items)
}

fn is_host(host: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    match host.strip_prefix('[').and_then(|ip| ip.strip_suffix(']')) {
        Some(ip) => ip.parse::<Ipv6Addr>().is_ok(),
        None => (1..=253).contains(&host.len()) && host.bytes().all(allowed),
    }
}
