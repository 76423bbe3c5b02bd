//! Reads tuning options from `FASTBOX_*` variables.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::{Engine, RING_SIZES};
use crate::error::{Error, Result};

const AUTO: &str = "auto";
const SIZE_FORM: &str = "a whole number, with K, M or G after it if you like, such as 256K";

/// One tuning option and its value. See [`Config::settings`](super::Config::settings).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    variable: String,
    value: String,
    is_default: bool,
}

impl Setting {
    /// The environment variable, such as `FASTBOX_FIFO_SIZE`.
    pub fn variable(&self) -> &str {
        &self.variable
    }

    /// The value, written as the variable would take it.
    pub fn value(&self) -> &str {
        &self.value
    }

    /// Whether neither the configuration nor the variable set it.
    pub fn is_default(&self) -> bool {
        self.is_default
    }
}

/// Gives the value of a variable. Tests pass their own in place of the process's environment.
pub(super) type Environment<'a> = &'a dyn Fn(&str) -> Option<OsString>;

/// Picks each option from the code, the environment or the default, and lists what it picked.
pub(super) struct Sources<'a> {
    environment: Environment<'a>,
    settings: Vec<Setting>,
}

impl<'a> Sources<'a> {
    pub(super) fn new(environment: Environment<'a>) -> Self {
        Self { environment, settings: Vec::new() }
    }

    pub(super) fn into_settings(self) -> Vec<Setting> {
        self.settings
    }

    /// A variable that does not parse is an error even if the code sets the option. `form` says
    /// what it should look like.
    fn pick<T>(
        &mut self,
        option: &str,
        (set, default): (Option<T>, T),
        form: &str,
        parse: impl Fn(&str) -> Option<T>,
        show: impl Fn(&T) -> String,
    ) -> Result<T> {
        let variable = variable(option);
        let text = (self.environment)(&variable).unwrap_or_default();
        let parsed = parse(&text.to_string_lossy().trim().to_ascii_lowercase());
        if parsed.is_none() && !text.is_empty() {
            let text = format_args!("{variable} is {text:?}; set it to {form}, or unset it");
            return Err(Error::invalid(text));
        }
        let chosen = set.or(parsed);
        let is_default = chosen.is_none();
        let value = chosen.unwrap_or(default);
        self.settings.push(Setting { variable, value: show(&value), is_default });
        Ok(value)
    }

    pub(super) fn size(
        &mut self,
        option: &str,
        set: Option<usize>,
        default: usize,
        range: RangeInclusive<usize>,
    ) -> Result<usize> {
        let value = self.pick(option, (set, default), SIZE_FORM, parse_size, usize::to_string)?;
        if range.contains(&value) {
            return Ok(value);
        }
        let source = if set.is_some() { format!("Config::{option}") } else { variable(option) };
        let (least, most) = (range.start(), range.end());
        Err(Error::invalid(format_args!("{source} is {value}; use a value from {least} to {most}")))
    }

    /// A ring holds whole cache lines, so its size is rounded up.
    pub(super) fn ring_size(
        &mut self,
        option: &str,
        set: Option<usize>,
        default: usize,
    ) -> Result<usize> {
        Ok(self.size(option, set, default, RING_SIZES)?.next_multiple_of(64))
    }

    pub(super) fn optional_size(
        &mut self,
        option: &str,
        set: Option<usize>,
    ) -> Result<Option<usize>> {
        let parse = |text: &str| if text == AUTO { Some(None) } else { parse_size(text).map(Some) };
        self.pick(option, (set.map(Some), None), &format!("{AUTO} or {SIZE_FORM}"), parse, or_auto)
    }

    pub(super) fn duration(
        &mut self,
        option: &str,
        set: Option<Duration>,
        default: Duration,
    ) -> Result<Duration> {
        let form = "a whole number with ns, us, ms or s after it, such as 50us";
        self.pick(option, (set, default), form, parse_duration, show_duration)
    }

    pub(super) fn on_by_default(&mut self, option: &str, set: Option<bool>) -> Result<bool> {
        let parse = |text: &str| match text {
            "on" | "true" | "1" => Some(true),
            "off" | "false" | "0" => Some(false),
            _ => None,
        };
        self.pick(option, (set, true), "on or off", parse, |&on| {
            if on { "on" } else { "off" }.into()
        })
    }

    pub(super) fn engine(&mut self, option: &str, set: Option<Engine>) -> Result<Option<Engine>> {
        let choices = [None, Some(Engine::Xpmem), Some(Engine::Cma), Some(Engine::Plain)];
        let parse = |text: &str| choices.into_iter().find(|choice| or_auto(choice) == text);
        self.pick(option, (set.map(Some), None), "auto, xpmem, cma or plain", parse, or_auto)
    }
}

fn variable(option: &str) -> String {
    format!("FASTBOX_{}", option.to_ascii_uppercase())
}

fn or_auto<T: ToString>(value: &Option<T>) -> String {
    value.as_ref().map_or(AUTO.to_owned(), T::to_string)
}

fn split_unit(text: &str) -> Option<(u64, &str)> {
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    Some((digits.parse().ok()?, unit.trim_start()))
}

fn parse_size(text: &str) -> Option<usize> {
    let (number, unit) = split_unit(text)?;
    let shift = match unit {
        "" | "b" => 0,
        "k" | "kib" => 10,
        "m" | "mib" => 20,
        "g" | "gib" => 30,
        _ => return None,
    };
    usize::try_from(number.checked_mul(1 << shift)?).ok()
}

fn parse_duration(text: &str) -> Option<Duration> {
    match split_unit(text)? {
        (0, "") => Some(Duration::ZERO),
        (number, "ns") => Some(Duration::from_nanos(number)),
        (number, "us" | "µs") => Some(Duration::from_micros(number)),
        (number, "ms") => Some(Duration::from_millis(number)),
        (number, "s") => Some(Duration::from_secs(number)),
        _ => None,
    }
}

fn show_duration(duration: &Duration) -> String {
    match duration.as_nanos() {
        nanos if nanos % 1000 == 0 => format!("{}us", nanos / 1000),
        nanos => format!("{nanos}ns"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Config, ErrorKind};

    fn resolve(config: &Config, name: &str, value: &str) -> Result<crate::config::Options> {
        config
            .resolve_from(&|asked| (asked == name).then(|| value.into()))
            .map(|(options, _)| options)
    }

    #[test]
    fn the_code_wins_over_the_variable_and_that_over_the_default() {
        let from_variable = resolve(&Config::new(), "FASTBOX_FIFO_SIZE", " 256 KiB").unwrap();
        assert_eq!(from_variable.fifo_size, 256 << 10);
        let from_code =
            resolve(&Config::new().fifo_size(1 << 16), "FASTBOX_FIFO_SIZE", "1m").unwrap();
        assert_eq!(from_code.fifo_size, 1 << 16);
        assert_eq!(
            resolve(&Config::new(), "FASTBOX_ENGINE", "CMA").unwrap().engine,
            Some(Engine::Cma)
        );
    }

    #[test]
    fn a_bad_value_is_an_error_that_names_its_variable() {
        for (name, value) in [
            ("FASTBOX_FIFO_SIZE", "big"),
            ("FASTBOX_FIFO_SIZE", "3"),
            ("FASTBOX_MAX_MESSAGE", "99999999999999G"),
            ("FASTBOX_MAX_HELD_LOANS", "-1"),
            ("FASTBOX_SPIN", "50"),
            ("FASTBOX_ENGINE", "knem"),
        ] {
            let error = resolve(&Config::new(), name, value).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            assert!(error.to_string().contains(name), "{error}");
        }
    }

    #[test]
    fn every_listed_value_reads_back_as_itself() {
        let (_, settings) = Config::new().resolve_from(&|_| None).unwrap();
        let listed = |name: &str| {
            settings.iter().find(|s| s.variable == name).map(|s| s.value.clone().into())
        };
        let (_, again) = Config::new().resolve_from(&listed).unwrap();
        for (first, second) in settings.iter().zip(&again) {
            assert_eq!(
                (first.value(), first.is_default, second.is_default),
                (second.value(), true, false)
            );
        }
    }
}
