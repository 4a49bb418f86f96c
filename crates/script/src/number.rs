//! Numbers as C treats them, but alike on every processor.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char};

use crate::meter::{self, Buffer, INSTRUCTION, STEP};

/// Enough for `%99.99f` of the largest number.
const PRINTED_BYTES: usize = 512;
/// Lua's own buffer for a number.
const LUA_NUMBER_BYTES: usize = 32;
pub(crate) const LUA_PRECISION: u8 = 14;

/// Processors differ in the sign and payload of a NaN. This gives the one of 0/0 on x86.
pub(crate) fn canonical(number: f64) -> f64 {
    match number.is_nan() {
        true => f64::from_bits(0xfff8 << 48),
        false => number,
    }
}

/// A C cast as x86 does it.
pub(crate) fn truncate(number: f64) -> i64 {
    match (i64::MIN as f64..i64::MAX as f64).contains(&number) {
        true => number as i64,
        false => i64::MIN,
    }
}

/// A C cast to an unsigned type, of which scripts expect that it wraps a negative number.
pub(crate) fn truncate_unsigned(number: f64) -> u64 {
    match number < 0.0 {
        true => truncate(number) as u64,
        false => number as u64,
    }
}

/// The number, if it is whole and fits.
pub(crate) fn whole(number: f64) -> Option<i64> {
    Some(truncate(number)).filter(|&whole| whole as f64 == number)
}

/// Appends what `printf` makes of `%`, then `modifiers`, then the `conversion` of a number.
pub(crate) fn print(out: &mut Buffer, modifiers: &[u8], conversion: u8, number: f64) {
    assert!((modifiers.iter()).all(|byte| b"-+ #.0123456789".contains(byte)));
    let length: &[u8] = match conversion {
        b'd' | b'i' | b'o' | b'u' | b'x' | b'X' => b"ll",
        b'c' | b'e' | b'E' | b'f' | b'g' | b'G' => b"",
        _ => unreachable!("the callers pass only those"),
    };
    let format = [b"%", modifiers, length, &[conversion, 0]].concat();
    let mut printed = [0_u8; PRINTED_BYTES];
    let (buffer, format) = (printed.as_mut_ptr().cast(), format.as_ptr().cast());
    // SAFETY: the format takes one argument, of the type that it is given.
    let length = unsafe {
        match conversion {
            b'c' => libc::snprintf(buffer, PRINTED_BYTES, format, truncate(number) as i32),
            b'd' | b'i' => libc::snprintf(buffer, PRINTED_BYTES, format, truncate(number)),
            b'o' | b'u' | b'x' | b'X' => {
                libc::snprintf(buffer, PRINTED_BYTES, format, truncate_unsigned(number))
            }
            _ => libc::snprintf(buffer, PRINTED_BYTES, format, canonical(number)),
        }
    };
    let printed = &printed[..(length.max(0) as usize).min(PRINTED_BYTES - 1)];
    meter::spend(32 * INSTRUCTION + printed.len() * 4 * STEP);
    out.append(printed);
}

/// The number, if `%.14g` would write it as an integer.
#[inline]
pub(crate) fn short_integer(number: f64) -> Option<i64> {
    whole(number).filter(|whole| {
        whole.unsigned_abs() < 10_u64.pow(LUA_PRECISION.into())
            && number.to_bits() != (-0.0_f64).to_bits()
    })
}

/// Lua's conversion of a number to a string.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn belfry_format_number(out: *mut c_char, number: f64) {
    let (mut digits, mut printed) = (itoa::Buffer::new(), Buffer::default());
    let text = match short_integer(number) {
        Some(whole) => digits.format(whole).as_bytes(),
        None => {
            print(&mut printed, b".14", b'g', number);
            &printed
        }
    };
    assert!(text.len() < LUA_NUMBER_BYTES);
    // SAFETY: Lua passes a buffer of that size.
    unsafe {
        out.copy_from_nonoverlapping(text.as_ptr().cast(), text.len());
        out.add(text.len()).write(0);
    }
}

/// Lua's `^`. C libraries differ in its last digit.
#[unsafe(no_mangle)]
extern "C" fn belfry_pow(base: f64, exponent: f64) -> f64 {
    libm::pow(base, exponent)
}

/// C's `strtod`: the number at the start of `text`, and its length.
pub(crate) fn parse_prefix(text: &[u8]) -> Option<(f64, usize)> {
    let is_numeric = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
    let word = &text[..text.iter().take_while(is_numeric).count()];
    meter::spend(STEP * (16 + word.len()));
    if let Some(number) = str::from_utf8(word).ok().and_then(|word| word.parse().ok()) {
        return Some((number, word.len()));
    }
    let (word, mut end) = (CString::new(word).ok()?, std::ptr::null_mut());
    // SAFETY: it reads a C string, and points `end` into it.
    let number = unsafe { libc::strtod(word.as_ptr(), &mut end) };
    let length = end.addr() - word.as_ptr().addr();
    (length > 0).then_some((number, length))
}
