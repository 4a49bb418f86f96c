use std::task::{Context, Poll, Waker};

use super::*;
use crate::shape::{Shape, Workload};
use crate::tracker::{MessageSource, Schedule};

type Message = (Vec<u8>, Vec<u8>);

fn take(source: &MessageSource) -> Vec<Message> {
    let mut context = Context::from_waker(Waker::noop());
    let Poll::Ready(batch) = source.poll_batch(&mut context, usize::MAX) else {
        return Vec::new();
    };
    let message = |number| {
        let mut payload = Vec::new();
        source.put_payload(number, &mut payload);
        (source.channel(number).to_vec(), payload)
    };
    batch.map(message).collect()
}

fn open(shape: Shape, acked: bool) -> (Rc<Tracker>, Vec<MessageSource>) {
    let tracker = Tracker::new(shape, &[], true);
    for window in &tracker.windows {
        window.allow(u64::MAX);
    }
    let source = |publisher| MessageSource::new(tracker.clone(), publisher, acked);
    let sources = (0..shape.publishers).map(source).collect();
    (tracker, sources)
}

fn feed<'a>(
    checker: &mut Checker,
    messages: impl IntoIterator<Item = &'a Message>,
) -> Result<(), Violation> {
    let mut messages = messages.into_iter();
    messages.try_for_each(|(channel, payload)| checker.check(channel, payload))
}

fn small_pipe() -> Shape {
    Shape {
        window: 8,
        ..Workload::Pipe.shape()
    }
}

fn verdict_on(order: &[usize]) -> Result<(), Violation> {
    let (tracker, sources) = open(small_pipe(), false);
    let sent = take(&sources[0]);
    let received = order.iter().map(|&number| &sent[number]);
    feed(&mut Checker::new(tracker, &[0]), received)
}

#[test]
fn names_a_loss_a_swap_and_a_repeat() {
    let skipped = |expected, got| Violation::Skipped {
        publisher: 0,
        expected,
        got,
    };
    assert_eq!(verdict_on(&[0, 1, 2, 3]), Ok(()));
    assert_eq!(verdict_on(&[1, 2]), Err(skipped(0, 1)));
    assert_eq!(verdict_on(&[0, 1, 3]), Err(skipped(2, 3)));
    assert_eq!(verdict_on(&[0, 2, 1]), Err(skipped(1, 2)));
    let repeated = Violation::Repeated {
        publisher: 0,
        expected: 2,
        got: 1,
    };
    assert_eq!(verdict_on(&[0, 1, 1]), Err(repeated));
}

#[test]
fn any_changed_or_missing_byte_is_caught() {
    let (tracker, sources) = open(small_pipe(), false);
    let (channel, payload) = take(&sources[0]).remove(0);
    let check = |channel: &[u8], payload: &[u8]| {
        Checker::new(tracker.clone(), &[0]).check(channel, payload)
    };
    for at in 0..payload.len() {
        let mut changed = payload.clone();
        changed[at] ^= 1;
        assert!(check(&channel, &changed).is_err(), "byte {at}");
        assert!(check(&channel, &payload[..at]).is_err(), "cut at {at}");
    }
    assert_eq!(check(b"other", &payload), Err(Violation::Altered));
    assert_eq!(check(&channel, &payload), Ok(()));
}

#[test]
fn a_transient_subscriber_starts_anywhere_but_may_not_skip() {
    let (tracker, sources) = open(small_pipe(), false);
    let sent = take(&sources[0]);
    let mut subscriber = Checker::transient(tracker.clone(), 0);
    assert_eq!(feed(&mut subscriber, &sent[3..5]), Ok(()));
    assert!(feed(&mut subscriber, &sent[6..]).is_err());
    assert_eq!(tracker.undelivered(), 8);
}

#[test]
fn the_window_opens_when_the_slowest_subscriber_has_half() {
    let shape = Shape {
        subscribers: 2,
        fanout: 2,
        ..small_pipe()
    };
    let (tracker, sources) = open(shape, false);
    let sent = take(&sources[0]);
    assert_eq!(sent.len(), 8);
    feed(&mut Checker::new(tracker.clone(), &[0]), &sent).unwrap();
    let mut slow = Checker::new(tracker, &[0]);
    feed(&mut slow, &sent[..3]).unwrap();
    assert_eq!(take(&sources[0]).len(), 0);
    feed(&mut slow, &sent[3..4]).unwrap();
    assert_eq!(take(&sources[0]).len(), 4);
}

#[test]
fn an_acked_window_waits_for_answers_too() {
    let (tracker, sources) = open(small_pipe(), true);
    feed(&mut Checker::new(tracker, &[0]), &take(&sources[0])).unwrap();
    assert_eq!(take(&sources[0]).len(), 0);
    sources[0].answered(5);
    assert_eq!(take(&sources[0]).len(), 5);
}

#[test]
fn latency_counts_from_when_a_message_was_due() {
    let (tracker, sources) = open(small_pipe(), false);
    let (start, interval) = (100, 100.0);
    tracker.schedule.set(Some(Schedule { start, interval }));
    let mut checker = Checker::new(tracker.clone(), &[0]);
    checker.received_at = 1000;
    feed(&mut checker, &take(&sources[0])).unwrap();
    let latencies = tracker.latencies.as_ref().unwrap().borrow();
    assert_eq!((latencies.min(), latencies.max()), (200, 900));
}

/// Plays a broker for random shapes. One subscriber's inbox gets one fault, or none.
#[test]
fn random_shapes_pass_when_served_right_and_only_then() {
    for seed in 0..600 {
        let mut random = fastrand::Rng::with_seed(seed);
        let subscribers = random.usize(1..8);
        let shape = Shape {
            publishers: random.usize(1..6),
            subscribers,
            channels: random.usize(1..12),
            fanout: random.usize(1..=subscribers),
            window: 40,
            ..Workload::Patterns.shape()
        };
        let (tracker, sources) = open(shape, false);
        let sent: Vec<Message> = sources.iter().flat_map(take).collect();
        let fault = random.choice(["none", "loss", "repeat", "swap"]).unwrap();
        let mut caught = false;
        for (subscriber, channels) in shape.subscriptions().iter().enumerate() {
            let wanted = |(name, _): &&Message| {
                let mut channels = channels.iter();
                channels.any(|&channel| tracker.names.channel(channel as usize) == name)
            };
            let mut inbox: Vec<&Message> = sent.iter().filter(wanted).collect();
            if subscriber == 0 {
                let at = random.usize(..inbox.len());
                match fault {
                    "loss" => drop(inbox.remove(at)),
                    "repeat" => inbox.insert(random.usize(at..=inbox.len()), inbox[at]),
                    "swap" => inbox.swap(0, 1),
                    _ => {}
                }
            }
            caught |= feed(&mut Checker::new(tracker.clone(), channels), inbox).is_err();
        }
        caught |= tracker.undelivered() > 0;
        assert_eq!(caught, fault != "none", "seed {seed}, {fault}, {shape:?}");
    }
}
