//! `FASTBOX_*` variables hold arbitrary bytes: they are an error that names one, or they work.
#![no_main]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;

use fastbox::ErrorKind::{InvalidInput, TooLarge, Unavailable};
use fastbox::{Config, Link, Setting};
use fastbox_fuzz::tolerate;

static DEFAULTS: LazyLock<Vec<Setting>> = LazyLock::new(|| Config::new().settings().unwrap());

fn set(setting: &Setting, value: &[u8]) {
    // SAFETY: no other thread of the fuzzer reads the environment.
    unsafe { std::env::set_var(setting.variable(), OsStr::from_bytes(value)) };
}

fn values(settings: &[Setting]) -> Vec<&str> {
    settings.iter().map(Setting::value).collect()
}

// The values, in the order of the settings, with a NUL between two.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut given = input.split(|&byte| byte == 0);
    DEFAULTS.iter().for_each(|setting| set(setting, given.next().unwrap_or_default()));
    let settings = match Config::new().settings() {
        Ok(settings) => settings,
        Err(error) => {
            assert_eq!(error.kind(), InvalidInput);
            return assert!(error.to_string().contains("FASTBOX_"), "{error}");
        }
    };
    settings.iter().for_each(|setting| set(setting, setting.value().as_bytes()));
    assert_eq!(values(&Config::new().settings().unwrap()), values(&settings));

    let Some((mut left, mut right)) = tolerate(Link::pair(), &[Unavailable]) else { return };
    for message in [&[1; 10][..], &[2; 20_000]] {
        if tolerate(left.try_send(message), &[TooLarge]).is_some() {
            assert_eq!(&*right.try_recv().unwrap(), message);
        }
    }
});
