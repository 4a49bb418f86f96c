//! Lua's patterns. Lua's own matcher could backtrack for years, or overflow the stack, uncounted.

use smallvec::SmallVec;

use crate::meter::{self, STEP};
use crate::stack::Returns;

const MAX_CAPTURES: usize = 32;
const MAX_DEPTH: usize = 200;
/// Steps are handed to the meter in lots of this many.
const UNSPENT_STEPS: usize = 4096;

#[derive(Clone, Copy)]
pub(super) enum Capture {
    Position(usize),
    Open(usize),
    Closed(usize, usize),
}

pub(super) struct Matcher<'a> {
    pub subject: &'a [u8],
    pub captures: SmallVec<[Capture; 4]>,
    steps: usize,
}

/// One byte's worth of a pattern.
#[derive(Clone, Copy)]
enum Class<'p> {
    Any,
    Byte(u8),
    /// The letter or punctuation after a `%`.
    Escaped(u8),
    /// What is between the brackets.
    Set(&'p [u8]),
}

impl<'p> Class<'p> {
    /// Takes one off a pattern that is not empty.
    fn split(pattern: &'p [u8]) -> Returns<(Self, &'p [u8])> {
        Ok(match pattern {
            [] | [b'%'] => return Err("malformed pattern (ends with '%')".into()),
            [b'%', letter, rest @ ..] => (Self::Escaped(*letter), rest),
            [b'.', rest @ ..] => (Self::Any, rest),
            [b'[', rest @ ..] => {
                // The first member may be a `]`.
                let mut end = usize::from(rest.first() == Some(&b'^'));
                loop {
                    end += if rest.get(end) == Some(&b'%') { 2 } else { 1 };
                    match rest.get(end) {
                        Some(b']') => break (Self::Set(&rest[..end]), &rest[end + 1..]),
                        Some(_) => {}
                        None => return Err("malformed pattern (missing ']')".into()),
                    }
                }
            }
            [byte, rest @ ..] => (Self::Byte(*byte), rest),
        })
    }

    /// The steps that one test takes.
    fn steps(self) -> usize {
        match self {
            Self::Set(members) => members.len(),
            _ => 1,
        }
    }

    #[inline]
    fn has(self, byte: u8) -> bool {
        match self {
            Self::Any => true,
            Self::Byte(wanted) => byte == wanted,
            Self::Escaped(letter) => named_class_has(letter, byte),
            Self::Set([b'^', members @ ..]) => !set_has(members, byte),
            Self::Set(members) => set_has(members, byte),
        }
    }
}

fn named_class_has(letter: u8, byte: u8) -> bool {
    let is_member = match letter.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => matches!(byte, b' ' | b'\t'..=b'\r'),
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return letter == byte,
    };
    is_member == letter.is_ascii_lowercase()
}

fn set_has(mut members: &[u8], byte: u8) -> bool {
    loop {
        let is_member;
        (is_member, members) = match members {
            [] => return false,
            [b'%', letter, rest @ ..] => (named_class_has(*letter, byte), rest),
            [low, b'-', high, rest @ ..] => ((*low..=*high).contains(&byte), rest),
            [member, rest @ ..] => (*member == byte, rest),
        };
        if is_member {
            return true;
        }
    }
}

impl<'a> Matcher<'a> {
    pub(super) fn new(subject: &'a [u8]) -> Self {
        Self {
            subject,
            captures: SmallVec::new(),
            steps: 0,
        }
    }

    /// Where a match that begins at `start` ends.
    pub(super) fn match_at(&mut self, start: usize, pattern: &[u8]) -> Returns<Option<usize>> {
        self.captures.clear();
        let end = self.follow(start, pattern, 0);
        meter::spend(std::mem::take(&mut self.steps) * STEP);
        end
    }

    #[inline]
    fn count(&mut self, steps: usize) {
        self.steps += steps;
        if self.steps > UNSPENT_STEPS {
            meter::spend(std::mem::take(&mut self.steps) * STEP);
        }
    }

    #[inline]
    fn accepts(&mut self, class: Class, at: usize) -> bool {
        self.count(class.steps());
        self.subject.get(at).is_some_and(|&byte| class.has(byte))
    }

    fn follow(
        &mut self,
        mut at: usize,
        mut pattern: &[u8],
        depth: usize,
    ) -> Returns<Option<usize>> {
        if depth == MAX_DEPTH {
            return Err("pattern too complex".into());
        }
        let depth = depth + 1;
        loop {
            self.count(3);
            let next;
            (next, pattern) = match pattern {
                [] => return Ok(Some(at)),
                [b'$'] => return Ok((at == self.subject.len()).then_some(at)),
                [b'(', b')', rest @ ..] => {
                    return self.open(Capture::Position(at), at, rest, depth);
                }
                [b'(', rest @ ..] => return self.open(Capture::Open(at), at, rest, depth),
                [b')', rest @ ..] => return self.close(at, rest, depth),
                [b'%', b'b', open, close, rest @ ..] => (self.balanced(at, *open, *close), rest),
                [b'%', b'b', ..] => return Err("unbalanced pattern".into()),
                [b'%', b'f', rest @ ..] => self.frontier(at, rest)?,
                [b'%', digit @ b'0'..=b'9', rest @ ..] => (self.repeated(at, *digit)?, rest),
                _ => match Class::split(pattern)? {
                    (class, [b'*', rest @ ..]) => return self.longest(class, 0, at, rest, depth),
                    (class, [b'+', rest @ ..]) => return self.longest(class, 1, at, rest, depth),
                    (class, [b'-', rest @ ..]) => return self.shortest(class, at, rest, depth),
                    (class, [b'?', rest @ ..]) => {
                        if self.accepts(class, at)
                            && let Some(end) = self.follow(at + 1, rest, depth)?
                        {
                            return Ok(Some(end));
                        }
                        (Some(at), rest)
                    }
                    (class, rest) => (self.accepts(class, at).then_some(at + 1), rest),
                },
            };
            let Some(next) = next else { return Ok(None) };
            at = next;
        }
    }

    fn longest(
        &mut self,
        class: Class,
        least: usize,
        start: usize,
        rest: &[u8],
        depth: usize,
    ) -> Returns<Option<usize>> {
        let most = (start..).take_while(|&at| self.accepts(class, at)).count();
        let mut ends = (least..=most).rev().map(|taken| start + taken);
        ends.find_map(|at| self.follow(at, rest, depth).transpose())
            .transpose()
    }

    fn shortest(
        &mut self,
        class: Class,
        mut at: usize,
        rest: &[u8],
        depth: usize,
    ) -> Returns<Option<usize>> {
        loop {
            let end = self.follow(at, rest, depth)?;
            if end.is_some() || !self.accepts(class, at) {
                return Ok(end);
            }
            at += 1;
        }
    }

    fn open(
        &mut self,
        capture: Capture,
        at: usize,
        rest: &[u8],
        depth: usize,
    ) -> Returns<Option<usize>> {
        if self.captures.len() == MAX_CAPTURES {
            return Err("too many captures".into());
        }
        self.captures.push(capture);
        let end = self.follow(at, rest, depth)?;
        if end.is_none() {
            self.captures.pop();
        }
        Ok(end)
    }

    fn close(&mut self, at: usize, rest: &[u8], depth: usize) -> Returns<Option<usize>> {
        let mut captures = self.captures.iter().enumerate().rev();
        let innermost = captures.find_map(|(number, capture)| match capture {
            Capture::Open(start) => Some((number, *start)),
            _ => None,
        });
        let (number, start) = innermost.ok_or("invalid pattern capture")?;
        self.captures[number] = Capture::Closed(start, at);
        let end = self.follow(at, rest, depth)?;
        if end.is_none() {
            self.captures[number] = Capture::Open(start);
        }
        Ok(end)
    }

    fn balanced(&mut self, start: usize, open: u8, close: u8) -> Option<usize> {
        let inside = self.subject[start..].strip_prefix(&[open])?;
        let mut unclosed = 1;
        let length = inside.iter().position(|&byte| {
            unclosed += if byte == close {
                -1
            } else {
                i64::from(byte == open)
            };
            unclosed == 0
        });
        self.count(length.unwrap_or(inside.len()));
        Some(start + length? + 2)
    }

    fn frontier<'p>(&mut self, at: usize, pattern: &'p [u8]) -> Returns<(Option<usize>, &'p [u8])> {
        if !pattern.starts_with(b"[") {
            return Err("missing '[' after '%f' in pattern".into());
        }
        let (class, rest) = Class::split(pattern)?;
        self.count(2 * class.steps());
        let has = |at: usize| class.has(self.subject.get(at).copied().unwrap_or(0));
        Ok(((!has(at.wrapping_sub(1)) && has(at)).then_some(at), rest))
    }

    /// `%1` and its like.
    fn repeated(&mut self, at: usize, digit: u8) -> Returns<Option<usize>> {
        let text = match self.captures.get(usize::from(digit.wrapping_sub(b'1'))) {
            Some(&Capture::Closed(start, end)) => &self.subject[start..end],
            Some(Capture::Position(_)) => return Ok(None),
            _ => return Err("invalid capture index".into()),
        };
        meter::spend(text.len());
        Ok((self.subject[at..].starts_with(text)).then_some(at + text.len()))
    }
}
