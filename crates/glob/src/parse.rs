//! Pattern syntax.

use crate::ByteSet;
use crate::segment::Segment;

/// The segment before the first star, and the one after each star.
pub(crate) fn segments(mut pattern: &[u8]) -> (Segment, Vec<Segment>) {
    let mut head = Segment::default();
    let mut after_stars = Vec::new();
    loop {
        let current = after_stars.last_mut().unwrap_or(&mut head);
        pattern = match pattern {
            [] => return (head, after_stars),
            [b'*', rest @ ..] => {
                after_stars.push(Segment::default());
                rest
            }
            [b'?', rest @ ..] => {
                current.push_set(ByteSet::ANY);
                rest
            }
            [b'[', b'^', rest @ ..] => {
                let (set, rest) = class(rest);
                current.push_set(set.inverted());
                rest
            }
            [b'[', rest @ ..] => {
                let (set, rest) = class(rest);
                current.push_set(set);
                rest
            }
            [b'\\', byte, rest @ ..] | [byte, rest @ ..] => {
                current.push_byte(*byte);
                rest
            }
        };
    }
}

/// Reads up to the closing bracket or the end of the pattern.
fn class(mut pattern: &[u8]) -> (ByteSet, &[u8]) {
    let mut set = ByteSet::default();
    loop {
        pattern = match pattern {
            [] => return (set, pattern),
            [b']', rest @ ..] => return (set, rest),
            [b'\\', byte, rest @ ..] => {
                set.insert(*byte);
                rest
            }
            [from, b'-', to, rest @ ..] => {
                // Redis compares C chars, which are signed on x86-64.
                let (from, to) = (from.cast_signed(), to.cast_signed());
                (from.min(to)..=from.max(to)).for_each(|byte| set.insert(byte.cast_unsigned()));
                rest
            }
            [byte, rest @ ..] => {
                set.insert(*byte);
                rest
            }
        };
    }
}
