/// Reads an integer as Redis does: no spaces, plus sign, leading zeros or `-0`.
pub fn parse_integer(text: &[u8]) -> Option<i64> {
    match text {
        [b'0'] | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] => {
            str::from_utf8(text).ok()?.parse().ok()
        }
        _ => None,
    }
}
