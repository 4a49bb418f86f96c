//! Which jobs have been added and not yet done.

use std::cell::RefCell;
use std::time::Instant;

use hdrhistogram::Histogram;

use crate::error::Error;

const DIGITS: usize = 14;
/// A job is a JSON string that starts with its number.
pub const LEAST_BYTES: usize = DIGITS + 2;

pub struct Ledger {
    bytes: usize,
    /// By its number, when each job that is not done was sent.
    sent: RefCell<Vec<Option<Instant>>>,
    latencies: RefCell<Histogram<u64>>,
}

fn histogram() -> Histogram<u64> {
    Histogram::new(3).expect("3 digits are in range")
}

impl Ledger {
    pub fn new(bytes: usize) -> Self {
        Self {
            bytes,
            sent: RefCell::default(),
            latencies: histogram().into(),
        }
    }

    fn payload(&self, number: usize) -> Vec<u8> {
        let mut payload = format!("\"{number:0DIGITS$}").into_bytes();
        payload.resize(self.bytes - 1, b'a' + (number % 26) as u8);
        payload.push(b'"');
        payload
    }

    /// A new job's number and payload.
    pub fn add(&self) -> (usize, Vec<u8>) {
        let mut sent = self.sent.borrow_mut();
        sent.push(Some(Instant::now()));
        (sent.len() - 1, self.payload(sent.len() - 1))
    }

    pub fn finish(&self, payload: &[u8]) -> Result<(), Error> {
        let sent = || {
            let digits = str::from_utf8(payload.get(1..=DIGITS)?).ok()?;
            let number = (digits.parse().ok()).filter(|&number| self.payload(number) == payload)?;
            self.sent.borrow_mut().get_mut(number)?.take()
        };
        let sent = sent().ok_or_else(|| Error::wrong_reply(b"a job that is not done", payload))?;
        let recorded = (self.latencies.borrow_mut()).record(sent.elapsed().as_nanos() as u64);
        recorded.expect("the histogram grows as needed");
        Ok(())
    }

    /// In nanoseconds, of the jobs that were done since the last call.
    pub fn take_latencies(&self) -> Histogram<u64> {
        self.latencies.replace(histogram())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_unknown_or_damaged_job_voids_the_run() {
        let ledger = Ledger::new(32);
        let [(_, first), (_, second)] = [ledger.add(), ledger.add()];
        ledger.finish(&second).unwrap();
        for wrong in [&second, &ledger.payload(2), &first[..31], b""] {
            assert!(ledger.finish(wrong).is_err());
        }
        ledger.finish(&first).unwrap();
        assert_eq!(ledger.take_latencies().len(), 2);
    }
}
