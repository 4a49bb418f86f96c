//! Nothing that a peer sends panics either end of a link, and a receiver delivers the same however
//! the input is split.

#![no_main]

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use belfry_bus::protocol::frame::{self, Control, Frame, MAX_BODY};
use belfry_bus::protocol::{Announcer, Answer, Receiver, Sender};
use belfry_bus::{Ack, Arrival, Config, Gap, LogPosition, Message, Sending, Sink, Wait};

/// Whether it is on a shard channel, its channel and its payload.
type Delivery = (bool, Vec<u8>, Vec<u8>);

#[derive(Default)]
struct Recorder(Mutex<Vec<Delivery>>);

impl Sink for Recorder {
    fn deliver(
        &self,
        _: Arrival,
        messages: &[Message<'_>],
        counts: Option<&mut Vec<u64>>,
    ) -> Option<Wait> {
        let owned = |m: &Message<'_>| (m.shard, m.channel.to_vec(), m.payload.to_vec());
        self.0.lock().unwrap().extend(messages.iter().map(owned));
        if let Some(counts) = counts {
            counts.resize(messages.len(), 1);
        }
        (messages.len() == 2).then(|| Box::pin(async {}) as Wait)
    }

    fn gap(&self, _: u64, _: Gap, _: Duration) {}

    fn peer_lost(&self, _: u64) {}

    fn marker(&self, index: u64, _: &[Message<'_>]) -> Option<Wait> {
        index.is_multiple_of(2).then(|| Box::pin(async {}) as Wait)
    }
}

fn config(node: u64, newest_version: u32) -> Config {
    Config {
        newest_version,
        ring_bytes: 300,
        max_message_bytes: 10,
        interest_bytes: 128,
        ..Config::new(node)
    }
}

/// What a receiver delivers, or `None` if it ends the link.
fn receive(input: &[u8], read: usize, version: u32) -> Option<Recorder> {
    let identity = |node| Sender::new(config(node, version), 1, None).identity();
    let (config, sink) = (config(0, version), Recorder::default());
    let (mut receiver, mut announcer) = (Receiver::new(1, &config), Announcer::new(&config));
    let (hello, input) = match frame::decode(input, MAX_BODY) {
        Ok(Some((Frame::Control(Control::Hello(hello)), length))) => (hello, &input[length..]),
        _ => (identity(1).hello(0, None), input),
    };
    let (mut link, _) = receiver.accept(&identity(0), hello, 0);
    let mut start = 0;
    for arrived in (0..input.len()).step_by(read).chain([input.len()]) {
        loop {
            let progress = receiver
                .receive(&mut link, &input[start..arrived], Some(1), 0, &sink)
                .ok()?;
            start += progress.consumed;
            receiver.fill(&mut link, &mut announcer, 0, &mut VecDeque::new());
            if progress.wait.is_none() {
                break;
            }
        }
    }
    receiver.unlinked(&link, &mut announcer);
    receiver.retire(0, &sink);
    Some(sink)
}

/// Gives a busy sender the input as its peer's answers.
fn answer(mut input: &[u8], version: u32) {
    let mut sender = Sender::new(config(0, version), 1, None);
    let (key, _) = sender.set_peers(&["peer".to_owned()], 0).remove(0);
    let messages = [false, true].map(|shard| Message {
        shard,
        channel: b"channel",
        payload: b"payload",
    });
    let (mut now, mut waits) = (0, Vec::new());
    while let Ok(Some((Frame::Control(control), length))) = frame::decode(input, MAX_BODY) {
        input = &input[length..];
        now += 1_000_000;
        let ack = [Ack::Counted, Ack::Queued, Ack::None][waits.len() % 3];
        let sending = Sending {
            is_retained: waits.len() % 2 == 1,
            ..ack.into()
        };
        waits.push(sender.send(&messages, sending, now));
        let sound = match control {
            Control::Hello(hello) => {
                sender.unlinked(key);
                matches!(sender.answered(key, &hello, now, now), Ok(Answer::Peer))
            }
            Control::Ack(ack) => sender.acknowledged(key, &ack, now).is_ok(),
            Control::Interest(interests) => sender.take_interests(key, &interests).is_ok(),
            _ => {
                let position = LogPosition {
                    index: now,
                    ordinal: 0,
                };
                sender.send_logged(position, &messages, now);
                now += 100_000_000;
                sender.end_lazy_waits(now);
                sender.tick(now);
                true
            }
        };
        if !sound || sender.fill(key, now, &mut VecDeque::new()).is_err() {
            sender.unlinked(key);
        }
        sender.status(now);
    }
}

/// Reads `data` as frames with one-byte lengths, which mutation breaks less often.
fn widen(mut data: &[u8]) -> Vec<u8> {
    let mut frames = Vec::new();
    while let [length, kind, rest @ ..] = data {
        let body;
        (body, data) = rest.split_at(rest.len().min(usize::from(*length)));
        frames.extend((body.len() as u32).to_le_bytes());
        frames.push(*kind);
        frames.extend(body);
    }
    frames
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let &[read, version, ref data @ ..] = data else {
        return;
    };
    let version = 1 + u32::from(version) % Config::VERSIONS.end();
    for input in [data, &widen(data)] {
        let delivered = |read| Some(receive(input, read, version)?.0.into_inner().unwrap());
        assert_eq!(delivered(usize::MAX), delivered(usize::from(read) + 1));
        answer(input, version);
    }
});
