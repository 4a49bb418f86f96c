//! How long a login waits for its answer, by how often its source has failed.
//!
//! A right password waits as long as a wrong one, or a guesser would take silence for a no and
//! move on. Nobody is refused, since good clients may share a guesser's address.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::time::{Duration, Instant};

const FREE_FAILURES: u32 = 10;
/// What each further failure adds to the delay.
const STEP: Duration = Duration::from_millis(10);
const MAX_STEPS: u32 = 100;
/// One failure is forgotten in this time.
const MEMORY: Duration = Duration::from_secs(1);
/// Sources share this many records, so that no number of them can push one out.
const RECORDS: u64 = 4096;
const REMEMBERED_CREDENTIALS: usize = 16;

#[derive(Default)]
pub(super) struct Throttle {
    hasher: RandomState,
    records: HashMap<u64, Record>,
}

#[derive(Default)]
struct Record {
    failures: FadingCount,
    /// Failures with credentials that were new. A client that keeps trying an outdated password
    /// guesses nothing, and so slows only itself.
    guesses: FadingCount,
    recent: VecDeque<u64>,
}

impl Throttle {
    pub(super) fn succeeded(&self, source: IpAddr, now: Instant) -> Duration {
        let record = self.records.get(&self.record_of(source));
        record.map_or(Duration::ZERO, |record| record.guesses.delay(now))
    }

    /// `credentials` is a keyed hash of the user and the password.
    pub(super) fn failed(&mut self, source: IpAddr, credentials: u64, now: Instant) -> Duration {
        let record = self.records.entry(self.record_of(source)).or_default();
        let delay = record.failures.delay(now);
        record.failures.add(now);
        if !record.recent.contains(&credentials) {
            record.guesses.add(now);
            record.recent.push_front(credentials);
            record.recent.truncate(REMEMBERED_CREDENTIALS);
        }
        delay
    }

    fn record_of(&self, source: IpAddr) -> u64 {
        // One IPv6 host commonly has a whole /64.
        let network = match source.to_canonical() {
            IpAddr::V4(ip) => u128::from(ip.to_bits()),
            IpAddr::V6(ip) => ip.to_bits() | u128::from(u64::MAX),
        };
        self.hasher.hash_one(network) % RECORDS
    }
}

/// A count that falls by itself, kept as the time at which it reaches zero.
#[derive(Default)]
struct FadingCount(Option<Instant>);

impl FadingCount {
    fn left(&self, now: Instant) -> Duration {
        self.0
            .map_or(Duration::ZERO, |zero| zero.saturating_duration_since(now))
    }

    fn add(&mut self, now: Instant) {
        self.0 = Some(now + (self.left(now) + MEMORY).min(MEMORY * (FREE_FAILURES + MAX_STEPS)));
    }

    fn delay(&self, now: Instant) -> Duration {
        let count = self.left(now).div_duration_f64(MEMORY) as u32;
        STEP * count.saturating_sub(FREE_FAILURES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn ip(text: &str) -> IpAddr {
        text.parse().unwrap()
    }

    #[test]
    fn a_guesser_settles_at_one_guess_a_second() {
        let (mut throttle, start) = (Throttle::default(), Instant::now());
        let (mut now, mut guesses) = (start, 0);
        while now < start + 3600 * SECOND {
            let if_right = throttle.succeeded(ip("192.0.2.1"), now);
            let if_wrong = throttle.failed(ip("192.0.2.1"), guesses, now);
            assert_eq!(if_right, if_wrong);
            assert!(if_wrong <= SECOND && if_wrong.is_zero() == (guesses <= 10));
            (now, guesses) = (now + if_wrong, guesses + 1);
        }
        assert!((3600..3800).contains(&guesses), "{guesses}");
        assert!(
            throttle
                .succeeded(ip("192.0.2.1"), now + 100 * SECOND)
                .is_zero()
        );
    }

    #[test]
    fn an_outdated_password_slows_only_its_own_client() {
        let (mut throttle, now) = (Throttle::default(), Instant::now());
        let delays = (0..1000).map(|_| throttle.failed(ip("192.0.2.1"), 7, now));
        assert_eq!(delays.max(), Some(SECOND));
        assert!(throttle.succeeded(ip("192.0.2.1"), now).is_zero());
    }

    #[test]
    fn a_source_is_an_address_or_an_ipv6_network() {
        let (mut throttle, now) = (Throttle::default(), Instant::now());
        for guess in 0..1000 {
            throttle.failed(ip("192.0.2.1"), guess, now);
            throttle.failed(ip(&format!("2001:db8::{guess}")), guess, now);
        }
        for same in ["::ffff:192.0.2.1", "2001:db8::ffff:1"] {
            assert_eq!(throttle.succeeded(ip(same), now), SECOND);
        }
        let others =
            (1..=100).flat_map(|n| [format!("198.51.100.{n}"), format!("2001:db8:{n}::1")]);
        let slowed = others.filter(|other| !throttle.succeeded(ip(other), now).is_zero());
        // A few may share a record.
        assert!(slowed.count() < 10);
    }
}
