//! `CLIENT TRACKING`, and the other commands of client-side caching.

use std::sync::Arc;

use belfry_broker::Outbox;
use belfry_keyspace::{Args, Blob, Error};
use belfry_resp::parse_integer;
use belfry_store::Tracker;

use crate::resp::error::{Failure, Outcome, QUOTED_BYTES};
use crate::resp::session::Session;
use crate::resp::tracking::{Mode, Tracking};

const MOST_PREFIXES: usize = 256;

#[derive(Default)]
struct Options<'a> {
    redirect: Option<Arc<Outbox>>,
    prefixes: Vec<&'a [u8]>,
    broadcast: bool,
    opt_in: bool,
    opt_out: bool,
    no_loop: bool,
}

pub fn tracking(session: &mut Session, arguments: Args<'_>) -> Outcome {
    // A transaction's reads are tracked as they are queued, which would be too early.
    if session.transaction.is_some() {
        return Err(Failure::new(
            "ERR CLIENT TRACKING inside MULTI is not allowed",
        ));
    }
    let options = options(session, &arguments[3..])?;
    match arguments[2].to_ascii_lowercase().as_slice() {
        b"on" => turn_on(session, options)?,
        b"off" => session.tracking = None,
        _ => return Err(Failure::syntax()),
    }
    session.replies.ok();
    Ok(())
}

fn options<'a>(session: &Session, words: &[&'a [u8]]) -> Outcome<Options<'a>> {
    let (mut options, mut words) = (Options::default(), words.iter().copied());
    while let Some(word) = words.next() {
        let mut value = || words.next().ok_or_else(Failure::syntax);
        match word.to_ascii_lowercase().as_slice() {
            b"bcast" => options.broadcast = true,
            b"optin" => options.opt_in = true,
            b"optout" => options.opt_out = true,
            b"noloop" => options.no_loop = true,
            b"prefix" => options.prefixes.push(value()?),
            b"redirect" if options.redirect.is_some() => {
                return Err(Failure::new(
                    "ERR A client can only redirect to a single other client",
                ));
            }
            b"redirect" => options.redirect = Some(redirect_target(session, value()?)?),
            _ => return Err(Failure::syntax()),
        }
    }
    Ok(options)
}

/// Only a connection of the same user, who may know the keys and expects the pushes.
fn redirect_target(session: &Session, id: &[u8]) -> Outcome<Arc<Outbox>> {
    let id = parse_integer(id).ok_or(Error::NotAnInteger)?;
    let name = session.user()?.name();
    let target = (session.node.clients.get(id as u64))
        .filter(|client| (client.details().user.as_ref()).is_some_and(|user| user.name() == name));
    let target = target.ok_or_else(|| {
        Failure::new(
            "ERR The client ID you want redirect to does not exist on this node, for this user",
        )
    })?;
    Ok(Arc::clone(&target.outbox))
}

fn turn_on(session: &mut Session, mut options: Options<'_>) -> Outcome {
    let old = session.tracking.as_deref();
    let mode = mode(&options, old.map(|tracking| tracking.mode))?;
    if mode == Mode::Broadcast && options.prefixes.is_empty() {
        options.prefixes.push(b"");
    }
    let known = old.map_or(Vec::new(), |tracking| tracking.tracker.prefixes());
    if options.prefixes == [b""] && known.first().is_some_and(|prefix| prefix.is_empty()) {
        options.prefixes.clear();
    }
    (session.node.keys.limits).check_names(options.prefixes.iter().copied())?;
    check_prefixes(&options.prefixes, &known)?;

    let (store, outbox) = (&session.node.keys.store, session.subscriber.outbox());
    let tracking = session.tracking.get_or_insert_with(|| {
        let tracker = Tracker::new(Arc::clone(store), Arc::clone(outbox));
        Box::new(Tracking::new(tracker, mode))
    });
    (tracking.mode, tracking.ignores_own_writes) = (mode, options.no_loop);
    tracking.has_exception &= mode.exception().is_some();
    tracking.redirect = options.redirect.as_ref().map(|target| target.id());
    tracking.tracker.redirect(options.redirect.as_ref());
    for prefix in options.prefixes {
        tracking.tracker.add_prefix(prefix.into());
    }
    Ok(())
}

fn mode(options: &Options<'_>, old: Option<Mode>) -> Outcome<Mode> {
    let switch = |what| {
        format!(
            "ERR You can't switch {what} before disabling tracking for this client, and then \
             re-enabling it with a different mode."
        )
    };
    let refusal = match (options.broadcast, options.opt_in, options.opt_out) {
        (false, ..) if !options.prefixes.is_empty() => {
            "ERR PREFIX option requires BCAST mode to be enabled".into()
        }
        _ if old.is_some_and(|old| (old == Mode::Broadcast) != options.broadcast) => {
            switch("BCAST mode on/off")
        }
        (true, false, false) => return Ok(Mode::Broadcast),
        (true, ..) => "ERR OPTIN and OPTOUT are not compatible with BCAST".into(),
        (_, true, true) => "ERR You can't specify both OPTIN mode and OPTOUT mode".into(),
        (_, true, _) if old != Some(Mode::OptOut) => return Ok(Mode::OptIn),
        (_, _, true) if old != Some(Mode::OptIn) => return Ok(Mode::OptOut),
        (_, false, false) => return Ok(Mode::Default),
        _ => switch("OPTIN/OPTOUT mode"),
    };
    Err(Failure::new(refusal))
}

fn check_prefixes(new: &[&[u8]], known: &[Blob]) -> Outcome {
    if new.len() + known.len() > MOST_PREFIXES {
        return Err(Failure::new(format!(
            "ERR a connection may track at most {MOST_PREFIXES} prefixes"
        )));
    }
    let text = |name: &[u8]| {
        name[..name.len().min(QUOTED_BYTES)]
            .escape_ascii()
            .to_string()
    };
    for (at, prefix) in new.iter().enumerate() {
        let existing = known.iter().map(|other| (&other[..], "an existing"));
        let provided = new[at + 1..]
            .iter()
            .map(|&other| (other, "another provided"));
        let overlaps =
            |(other, _): &(&[u8], _)| other.starts_with(prefix) || prefix.starts_with(other);
        if let Some((other, kind)) = existing.chain(provided).find(overlaps) {
            return Err(Failure::new(format!(
                "ERR Prefix '{}' overlaps with {kind} prefix '{}'. Prefixes for a single client \
                 must not overlap.",
                text(prefix),
                text(other),
            )));
        }
    }
    Ok(())
}

/// Only the reply: [`Tracking::note`] has acted on it.
pub fn caching(session: &mut Session, arguments: Args<'_>) -> Outcome {
    let mode = session.tracking.as_ref().map(|tracking| tracking.mode);
    let refusal = match (mode, arguments[2].to_ascii_lowercase().as_slice()) {
        (Some(Mode::OptIn), b"yes") | (Some(Mode::OptOut), b"no") => {
            session.replies.ok();
            return Ok(());
        }
        (None, _) => {
            "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN \
             or OPTOUT mode enabled"
        }
        (_, b"yes") => {
            "ERR CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode."
        }
        (_, b"no") => {
            "ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode."
        }
        _ => return Err(Failure::syntax()),
    };
    Err(Failure::new(refusal))
}

pub fn get_redirect(session: &mut Session, _: Args<'_>) -> Outcome {
    session.replies.integer(redirect_id(session));
    Ok(())
}

/// 0 if there is no redirection, and -1 if tracking is off.
fn redirect_id(session: &Session) -> i64 {
    (session.tracking.as_ref()).map_or(-1, |tracking| tracking.redirect.unwrap_or(0) as i64)
}

pub fn info(session: &mut Session, _: Args<'_>) -> Outcome {
    let (mut flags, mut prefixes) = (vec!["off"], Vec::new());
    if let Some(tracking) = &session.tracking {
        let (mode, clients) = (tracking.mode, &session.node.clients);
        let is_broken = (tracking.redirect).is_some_and(|id| clients.get(id).is_none());
        let all = [
            ("on", true),
            ("bcast", mode == Mode::Broadcast),
            ("optin", mode == Mode::OptIn),
            ("caching-yes", mode == Mode::OptIn && tracking.has_exception),
            ("optout", mode == Mode::OptOut),
            ("caching-no", mode == Mode::OptOut && tracking.has_exception),
            ("noloop", tracking.ignores_own_writes),
            ("broken_redirect", is_broken),
        ];
        flags = Vec::from_iter(all.iter().filter(|flag| flag.1).map(|flag| flag.0));
        prefixes = tracking.tracker.prefixes();
        prefixes.sort_unstable();
    }
    let redirect = redirect_id(session);
    let replies = &mut session.replies;
    replies.map(3);
    replies.bulk("flags");
    replies.set(flags.len());
    flags.iter().for_each(|flag| replies.bulk(flag));
    replies.bulk("redirect");
    replies.integer(redirect);
    replies.bulk("prefixes");
    replies.bulk_array(prefixes);
    Ok(())
}
