//! Parses and formats sizes, counts and times.

use std::time::Duration;

const LARGEST_SIZE: usize = 1 << 30;

fn split_unit(text: &str) -> (&str, &str) {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    (number.trim(), unit)
}

pub fn parse_size(text: &str) -> Result<usize, String> {
    let (number, unit) = split_unit(text);
    let factor = match &*unit.to_lowercase() {
        "" | "b" => Some(1),
        "k" | "kib" => Some(1 << 10),
        "m" | "mib" => Some(1 << 20),
        "g" | "gib" => Some(1 << 30),
        _ => None,
    };
    let size = factor.and_then(|factor| number.parse::<usize>().ok()?.checked_mul(factor));
    size.filter(|&size| size <= LARGEST_SIZE)
        .ok_or_else(|| "give whole bytes up to 1G, such as 100, 4K or 16M".to_owned())
}

pub fn parse_count(text: &str) -> Result<u64, String> {
    let (number, unit) = split_unit(text);
    let power = ["", "k", "m", "g", "t"].iter().position(|own| unit.eq_ignore_ascii_case(own));
    let count =
        power.and_then(|power| number.parse::<u64>().ok()?.checked_mul(1000u64.pow(power as u32)));
    count
        .filter(|&count| count > 0)
        .ok_or_else(|| "give a count from 1 up, such as 50, 10k or 1G".to_owned())
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const YEAR: f64 = 365.0 * 86400.0;
    let (number, unit) = split_unit(text);
    let factor = match unit {
        "ms" => Some(0.001),
        "" | "s" => Some(1.0),
        "m" => Some(60.0),
        "h" => Some(3600.0),
        _ => None,
    };
    let seconds = factor.and_then(|factor| Some(number.parse::<f64>().ok()? * factor));
    (seconds.filter(|seconds| (0.001..=YEAR).contains(seconds)).map(Duration::from_secs_f64))
        .ok_or_else(|| "give a time from 1ms to a year, such as 500ms, 10s, 5m or 2h".to_owned())
}

/// Formats a size exactly, in the largest unit that divides it.
pub fn size(bytes: usize) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let whole = units.into_iter().find(|(shift, _)| bytes > 0 && bytes.is_multiple_of(1 << shift));
    let (shift, unit) = whole.unwrap_or((0, "B"));
    format!("{} {unit}", bytes >> shift)
}

pub fn time(nanos: f64) -> String {
    scaled(nanos, &[" ns", " µs", " ms", " s"])
}

pub fn count(count: f64) -> String {
    scaled(count, &["", " k", " M", " G"])
}

pub fn amount(bytes: f64) -> String {
    scaled(bytes, &[" B", " kB", " MB", " GB", " TB"])
}

pub fn bandwidth(bytes_per_second: f64) -> String {
    amount(bytes_per_second) + "/s"
}

/// Formats a value to three significant digits. Each unit is 1000 times the one before it.
fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value.abs() >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / 1000.0, unit + 1);
    }
    let decimals = usize::from(value.abs() < 99.95) + usize::from(value.abs() < 9.995);
    format!("{value:.decimals$}{}", units[unit])
}
