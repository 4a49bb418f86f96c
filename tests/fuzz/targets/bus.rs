//! Nothing that a peer sends panics either end of a link, and a receiver delivers the same however
//! the input is split.

#![no_main]

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use belfry_bus::protocol::frame::{self, Control, Frame, MAX_BODY};
use belfry_bus::protocol::{Answer, Receiver, Sender};
use belfry_bus::{Config, Gap, Message, Sink, Wait};

#[derive(Default)]
struct Recorder(Mutex<Vec<(bool, Vec<u8>, Vec<u8>)>>);

impl Sink for Recorder {
    fn deliver(
        &self,
        _: u64,
        messages: &[Message<'_>],
        _: Duration,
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

    fn marker(&self, _: u64) -> Wait {
        Box::pin(async {})
    }
}

/// What a receiver delivers, or `None` if it ends the link.
fn receive(input: &[u8], read: usize) -> Option<Recorder> {
    let (mut receiver, sink) = (Receiver::new(1, &Config::new(0)), Recorder::default());
    let (mut link, _) = receiver.accept(1);
    let mut start = 0;
    for arrived in (0..input.len()).step_by(read).chain([input.len()]) {
        loop {
            let progress = receiver
                .receive(&mut link, &input[start..arrived], Some(1), &sink)
                .ok()?;
            start += progress.consumed;
            receiver.ack(&mut link);
            if progress.wait.is_none() {
                break;
            }
        }
    }
    Some(sink)
}

/// Gives a busy sender the input as its peer's answers.
fn answer(mut input: &[u8]) {
    let config = Config {
        ring_bytes: 300,
        max_message_bytes: 10,
        ..Config::new(0)
    };
    let mut sender = Sender::new(config, 1);
    let (key, _) = sender.set_peers(&["peer".to_owned()], 0).remove(0);
    let message = Message {
        shard: false,
        channel: b"channel",
        payload: b"payload",
    };
    let mut now = 0;
    while let Ok(Some((Frame::Control(control), length))) = frame::decode(input, MAX_BODY) {
        input = &input[length..];
        now += 1_000_000;
        sender.send([message; 2].into_iter(), true, now);
        let sound = match control {
            Control::Hello(hello) => {
                sender.unlinked(key);
                matches!(sender.answered(key, &hello, now, now), Ok(Answer::Peer))
            }
            Control::Ack(ack) => sender.acknowledged(key, &ack, now).is_ok(),
            _ => {
                sender.tick(now);
                true
            }
        };
        if !sound || sender.fill(key, now, &mut VecDeque::new()).is_err() {
            sender.unlinked(key);
        }
        sender.status();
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
    let Some((&read, data)) = data.split_first() else {
        return;
    };
    for input in [data, &widen(data)] {
        let delivered = |read| receive(input, read).map(|sink| sink.0.into_inner().unwrap());
        assert_eq!(delivered(usize::MAX), delivered(usize::from(read) + 1));
        answer(input);
    }
});
