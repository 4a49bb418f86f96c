//! Follows the message boundaries in a call's bytes.

/// A flag byte and a big-endian length.
pub(super) const HEADER_BYTES: usize = 5;
const RESERVED_PER_COUNTED_BYTE: usize = 64;

#[derive(Default)]
pub(super) struct Framing {
    /// Of the current message, with its header.
    received: usize,
    declared: u32,
}

impl Framing {
    /// What tonic holds of a half-received message. It sets the whole declared length aside, which
    /// takes addresses but no memory yet.
    pub(super) fn held(&self) -> usize {
        self.received
            .max(self.declared as usize / RESERVED_PER_COUNTED_BYTE)
    }

    pub(super) fn advance(&mut self, mut data: &[u8]) {
        while let Some(&byte) = data.first() {
            let step = if self.received < HEADER_BYTES {
                self.declared = self.declared << 8 | u32::from(byte);
                1
            } else {
                data.len()
                    .min(HEADER_BYTES + self.declared as usize - self.received)
            };
            self.received += step;
            data = &data[step..];
            if self.received == HEADER_BYTES + self.declared as usize {
                *self = Self::default();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_unfinished_message_counts_however_the_bytes_are_split() {
        let bytes = [
            &[1, 0, 0, 0, 2, 7, 7][..],
            &[0, 0, 0, 0, 0],
            &[0, 0, 0, 1, 0, 7],
        ]
        .concat();
        for size in 1..=bytes.len() {
            let mut framing = Framing::default();
            bytes.chunks(size).for_each(|piece| framing.advance(piece));
            assert_eq!((framing.received, framing.declared), (6, 256));
        }
    }
}
