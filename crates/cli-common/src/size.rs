//! Sizes as people write them. Every unit is a power of 1024.

const UNITS: [&str; 4] = ["K", "M", "G", "T"];

/// Reads a size such as `4096`, `64k`, `1.5G`, `2GB` or `1 TiB`. It suits clap's `value_parser`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let malformed = || "expected a number with an optional K, M, G or T, such as 512M".to_owned();
    let text = text.trim();
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at(digits);
    let unit = unit.trim_start().to_ascii_uppercase();
    let shift = if matches!(&*unit, "" | "B") {
        0
    } else {
        let letter = unit.strip_suffix("IB").or(unit.strip_suffix('B')).unwrap_or(&unit);
        10 * (1 + UNITS.iter().position(|known| *known == letter).ok_or_else(malformed)?)
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if whole.is_empty() || number.ends_with('.') || fraction.contains('.') {
        return Err(malformed());
    }
    let too_large = || "the number is too large".to_owned();
    let scaled = format!("{whole}{fraction}").parse::<u128>().ok();
    let scaled = scaled.and_then(|n| n.checked_mul(1 << shift)).ok_or_else(too_large)?;
    let divisor = 10u128.checked_pow(fraction.len() as u32).ok_or_else(too_large)?;
    // In much of the world 1.000 is a thousand.
    if scaled % divisor != 0 || fraction == "000" {
        return Err("write this size as a whole number, in a smaller unit if need be".to_owned());
    }
    u64::try_from(scaled / divisor).map_err(|_| too_large())
}

/// Reads a limit on background work, in bytes per second: `20M`, `20M/s`, or `unlimited`, which
/// gives 0.
pub fn parse_rate(text: &str) -> Result<u64, String> {
    // Below this a sweep would rest longer between two nuggets than it ever does.
    const LEAST: u64 = 128 << 10;
    if text == "unlimited" {
        return Ok(0);
    }
    let rate = parse_size(text.strip_suffix("/s").unwrap_or(text))?;
    (rate >= LEAST).then_some(rate).ok_or_else(|| "give at least 128K, or unlimited".to_owned())
}

/// Shows a size in its largest unit, with decimals only if it is not whole.
pub fn format_size(bytes: u64) -> String {
    let power = (bytes.checked_ilog2().unwrap_or(0) as usize / 10).min(UNITS.len());
    let unit_bytes = 1u64 << (10 * power);
    match power {
        0 => format!("{bytes} B"),
        _ if bytes.is_multiple_of(unit_bytes) => {
            format!("{} {}iB", bytes / unit_bytes, UNITS[power - 1])
        }
        _ => format!("{:.2} {}iB", bytes as f64 / unit_bytes as f64, UNITS[power - 1]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_a_power_of_1024() {
        for text in ["3M", "3m", "3MB", "3mb", "3MiB", "3mib", " 3 MiB ", "3072k", "3145728B"] {
            assert_eq!(parse_size(text), Ok(3 << 20), "{text}");
        }
        assert_eq!(parse_size("1.5G"), Ok(3 << 29));
        assert_eq!(parse_size("2T"), Ok(2 << 40));
    }

    #[test]
    fn doubtful_sizes_are_refused() {
        let long = "9".repeat(60);
        for text in ["", "G", "-1G", "1,5G", "1.000M", "1.", "1.2.3", "0.1K", "1iB", "1X", "1é"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
        for text in ["16777216T", &long] {
            assert_eq!(parse_size(text).unwrap_err(), "the number is too large");
        }
    }

    #[test]
    fn sizes_show_in_their_largest_unit() {
        let shown = [0, 1023, 1 << 20, 3 << 29, 1 << 50].map(format_size);
        assert_eq!(shown, ["0 B", "1023 B", "1 MiB", "1.50 GiB", "1024 TiB"]);
    }
}
