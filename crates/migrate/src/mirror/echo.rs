//! Recognises the mirror's own messages when Redis delivers them back.
//!
//! Redis puts that echo right next to the reply of the publish: after it, or in older versions
//! before it. If an equal message of someone else stands on the reply's other side, either may be
//! dropped, since what is left is the same. So neither the count nor the order can go wrong.

use xxhash_rust::xxh3::xxh3_128_with_seed;

/// A message's kind, and its channel and payload as two bulk strings.
#[derive(Debug, Clone, Copy)]
pub(super) struct Message<'a> {
    pub is_shard: bool,
    pub encoded: &'a [u8],
}

impl Message<'_> {
    pub(super) fn digest(self) -> u128 {
        xxh3_128_with_seed(self.encoded, self.is_shard.into())
    }
}

#[derive(Debug)]
pub(super) struct MissingEcho;

#[derive(Default)]
pub(super) struct EchoFilter {
    /// The digest of a publish that has been answered, and whose echo is next.
    due: Option<u128>,
    /// A message that is an echo if a reply is next.
    held: Option<(bool, Vec<u8>)>,
}

impl EchoFilter {
    /// `unanswered` is the digest of the publish that the next reply belongs to.
    pub(super) fn message(
        &mut self,
        message: Message,
        unanswered: Option<u128>,
        mut forward: impl FnMut(Message),
    ) -> Result<(), MissingEcho> {
        if let Some(due) = self.due.take() {
            return (due == message.digest()).then_some(()).ok_or(MissingEcho);
        }
        self.release(&mut forward);
        if unanswered.is_some_and(|digest| digest == message.digest()) {
            self.held = Some((message.is_shard, message.encoded.to_vec()));
        } else {
            forward(message);
        }
        Ok(())
    }

    pub(super) fn published(&mut self, digest: u128) -> Result<(), MissingEcho> {
        if self.due.is_some() {
            return Err(MissingEcho);
        }
        if self.held.take().is_none() {
            self.due = Some(digest);
        }
        Ok(())
    }

    /// For a publish that was refused, and so has no echo.
    pub(super) fn release(&mut self, mut forward: impl FnMut(Message)) {
        if let Some((is_shard, encoded)) = &self.held.take() {
            forward(Message {
                is_shard: *is_shard,
                encoded,
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    enum Frame {
        Message(&'static [u8]),
        Reply { is_error: bool },
    }

    fn message(encoded: &[u8]) -> Message<'_> {
        Message {
            is_shard: false,
            encoded,
        }
    }

    #[test]
    fn exactly_the_messages_of_others_pass_in_their_order() {
        for seed in 0..5_000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let echo_is_first = random.bool();
            let (mut frames, mut unanswered, mut others) =
                (Vec::new(), VecDeque::new(), Vec::new());
            for _ in 0..random.usize(..30) {
                let payload: &[u8] = random.choice([b"a", b"a", b"b"]).unwrap();
                let (push, reply) = (Frame::Message(payload), Frame::Reply { is_error: false });
                match random.u8(..5) {
                    0 | 1 => {
                        others.push(payload.to_vec());
                        frames.push(push);
                        continue;
                    }
                    2 => frames.push(Frame::Reply { is_error: true }),
                    _ if echo_is_first => frames.extend([push, reply]),
                    _ => frames.extend([reply, push]),
                }
                unanswered.push_back(message(payload).digest());
            }

            let (mut filter, mut passed) = (EchoFilter::default(), Vec::new());
            for frame in frames {
                let forward = |message: Message| passed.push(message.encoded.to_vec());
                match frame {
                    Frame::Message(payload) => {
                        let next = unanswered.front().copied();
                        filter.message(message(payload), next, forward).unwrap();
                    }
                    Frame::Reply { is_error } => match unanswered.pop_front().unwrap() {
                        _ if is_error => filter.release(forward),
                        digest => filter.published(digest).unwrap(),
                    },
                }
            }
            assert_eq!(passed, others, "seed {seed}");
        }
    }

    #[test]
    fn an_echo_out_of_place_is_noticed() {
        let mut filter = EchoFilter::default();
        filter.published(message(b"a").digest()).unwrap();
        assert!(filter.message(message(b"b"), None, |_| panic!()).is_err());
    }
}
