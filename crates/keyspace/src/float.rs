//! The arithmetic of `INCRBYFLOAT`. Redis uses the x86 `long double`, whose 64-bit significand makes
//! 0.1 + 0.2 print as 0.3. Integers give the same digits here, and the same on every processor.

use num_bigint::{BigInt, BigUint, Sign};

const PRECISION: i64 = 64;
/// Numbers are below 2 to the power of the first, and multiples of 2 to the power of the second.
const MAX_EXPONENT: i64 = 16384;
const MIN_EXPONENT: i64 = -16445;
/// Redis reads and writes no longer text than this.
const MAX_TEXT: usize = 5 * 1024 - 1;
const DECIMALS: u32 = 17;

#[derive(Debug, Clone)]
pub(crate) enum Float {
    /// The significand times 2 to the power of the exponent.
    Finite(BigInt, i64),
    Infinite,
}

impl Float {
    pub const ZERO: Self = Self::Finite(BigInt::ZERO, 0);

    /// Reads what C's `strtold` reads, but for NaN, spaces, and numbers out of range.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok().filter(|t| t.len() <= MAX_TEXT)?;
        let text = text.to_ascii_lowercase();
        let (sign, text) = match text.strip_prefix('-') {
            Some(rest) => (Sign::Minus, rest),
            None => (Sign::Plus, text.strip_prefix('+').unwrap_or(&text)),
        };
        if matches!(text, "inf" | "infinity") {
            return Some(Self::Infinite);
        }
        // A hexadecimal number has an exponent of 2, and each of its digits is worth 4 of that.
        let (text, radix, marker, base, digit_worth) = match text.strip_prefix("0x") {
            Some(rest) => (rest, 16, 'p', 2_u32, 4),
            None => (text, 10, 'e', 10, 1),
        };
        let (number, exponent) = text.split_once(marker).unwrap_or((text, "0"));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits = [whole, fraction].concat();
        if !digits.chars().all(|digit| digit.is_digit(radix)) {
            return None;
        }
        let digits = BigUint::parse_bytes(digits.as_bytes(), radix)?;
        let exponent = i64::from(exponent.parse::<i32>().ok()?);
        let exponent = exponent - fraction.len() as i64 * digit_worth;
        if digits == BigUint::ZERO {
            return Some(Self::ZERO);
        }
        if exponent.abs() > 4 * MAX_TEXT as i64 + MAX_EXPONENT {
            return None;
        }

        let scale = BigUint::from(base).pow(exponent.unsigned_abs() as u32);
        let number = if exponent >= 0 {
            Self::rounded(sign, digits * scale, 0)
        } else {
            // Spare bits, the last of which stands for any remainder, make the rounding exact.
            let shift = scale.bits() + PRECISION as u64 + 2;
            let shifted = digits << shift;
            let mut quotient = &shifted / &scale;
            if &quotient * scale != shifted {
                quotient.set_bit(0, true);
            }
            Self::rounded(sign, quotient, -(shift as i64))
        };
        matches!(&number, Self::Finite(significand, _) if *significand != BigInt::ZERO)
            .then_some(number)
    }

    /// The sum in plain decimals, or `None` if it is not finite.
    pub fn sum_as_text(&self, other: &Self) -> Option<String> {
        let (Self::Finite(a, a_exponent), Self::Finite(b, b_exponent)) = (self, other) else {
            return None;
        };
        let exponent = *a_exponent.min(b_exponent);
        let sum = (a << (a_exponent - exponent)) + (b << (b_exponent - exponent));
        let (sign, magnitude) = sum.into_parts();
        let Self::Finite(sum, exponent) = Self::rounded(sign, magnitude, exponent) else {
            return None;
        };

        let scaled = shift_right(sum.magnitude() * 10_u64.pow(DECIMALS), -exponent);
        let negative = sign == Sign::Minus && scaled != BigUint::ZERO;
        let digits = format!("{scaled:0>width$}", width = DECIMALS as usize + 1);
        let (whole, fraction) = digits.split_at(digits.len() - DECIMALS as usize);
        let fraction = fraction.trim_end_matches('0');
        let sign = if negative { "-" } else { "" };
        let point = if fraction.is_empty() { "" } else { "." };
        Some([sign, whole, point, fraction].concat())
    }

    fn rounded(sign: Sign, magnitude: BigUint, exponent: i64) -> Self {
        let excess = (magnitude.bits() as i64 - PRECISION).max(MIN_EXPONENT - exponent);
        let (magnitude, exponent) = (shift_right(magnitude, excess), exponent + excess);
        if magnitude.bits() as i64 + exponent > MAX_EXPONENT {
            return Self::Infinite;
        }
        Self::Finite(BigInt::from_biguint(sign, magnitude), exponent)
    }
}

/// Divides by 2 to the power of `bits`, rounding a half to even.
fn shift_right(number: BigUint, bits: i64) -> BigUint {
    let Ok(half) = u64::try_from(bits - 1) else {
        return number << -bits;
    };
    let exactly_half = number.trailing_zeros() == Some(half);
    let up = number.bit(half) && (!exactly_half || number.bit(half + 1));
    (number >> bits) + u32::from(up)
}
