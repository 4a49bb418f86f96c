//! Sizes and durations as people write them, for settings and for the flags of every command.

use std::time::Duration;

use bytesize::ByteSize;

/// `512`, `64KiB` or `1.5 gb`, in any letter case.
pub fn size(text: &str) -> Result<ByteSize, String> {
    let not_a_size = || format!("expected a size such as 32MiB, got {text:?}");
    let size = text.trim().parse().map_err(|_| not_a_size())?;
    // Some write a thousand as 1.000, and nobody means a fraction of a byte.
    let number = text.trim().trim_end_matches(['b', 'B', ' ']);
    if number.contains('.') && number.parse::<f64>().is_ok() {
        return Err(not_a_size());
    }
    Ok(size)
}

/// `500ms`, `30S` or `1h 30m`, in any letter case. `M` is minutes to some and months to others, so
/// it is taken only beside hours or seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed = humantime::parse_duration(text.trim().to_lowercase().as_str())
        .map_err(|_| format!("expected a duration such as 30s, got {text:?}"))?;
    let has_unit = |wanted: &[&str]| {
        let mut units = text.split(|c: char| !c.is_alphabetic());
        units.any(|unit| wanted.contains(&unit))
    };
    if has_unit(&["M"]) && !has_unit(&["H", "h", "S", "s"]) {
        return Err(format!(
            "the M in {text:?} could be minutes or months: write m or months"
        ));
    }
    Ok(parsed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letter_case_is_taken_as_meant() {
        for (text, milliseconds) in [
            ("30S", 30_000),
            ("500MS", 500),
            ("500Ms", 500),
            ("1m", 60_000),
            ("2 MIN", 120_000),
            ("1H30M", 5_400_000),
            ("1M 30S", 90_000),
            (" 1 Day\r\n", 86_400_000),
        ] {
            assert_eq!(
                duration(text),
                Ok(Duration::from_millis(milliseconds)),
                "{text}"
            );
        }
        for (text, bytes) in [
            ("1mib", 1 << 20),
            ("1MIB", 1 << 20),
            ("1.5 kb", 1500),
            ("7B\n", 7),
        ] {
            assert_eq!(size(text), Ok(ByteSize(bytes)), "{text}");
        }
    }

    #[test]
    fn what_is_ambiguous_is_refused() {
        for text in ["1M", "5 M", "1d 1M"] {
            assert!(
                duration(text).unwrap_err().contains("minutes or months"),
                "{text}"
            );
        }
        for text in ["30", "1,5s", ""] {
            assert!(duration(text).is_err(), "{text}");
        }
        for text in ["1.000", "65.536 B", "1,000", "1,5MiB", ""] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
