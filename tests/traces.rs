//! What the feature `tracing` reports.
#![cfg(not(fastbox_loom))]

mod common;
#[allow(dead_code)]
#[path = "engines/seccomp.rs"]
mod seccomp;

use std::fmt::{Debug, Write};
use std::sync::Mutex;

use common::*;
use fastbox::{Config, Endpoint, Engine, ErrorKind, HugePages, Link, Pool};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Recorder;

impl Subscriber for Recorder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "fastbox"
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = event.metadata().level().to_string();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            write!(line, " {field}={value:?}").unwrap()
        });
        LINES.lock().unwrap().push(line);
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        unreachable!("the library has no spans")
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

fn recorded(test: impl FnOnce()) {
    alone(|| {
        tracing::subscriber::set_global_default(Recorder).unwrap();
        test();
    });
}

fn take_lines() -> Vec<String> {
    std::mem::take(&mut LINES.lock().unwrap())
}

/// Checks that exactly one event since the last look has all these words.
#[track_caller]
fn saw_once(words: &[&str]) {
    let lines = take_lines();
    let count = lines.iter().filter(|line| words.iter().all(|word| line.contains(word))).count();
    assert_eq!(count, 1, "{words:?} in {lines:#?}");
}

#[test]
fn a_connection_and_its_death_are_reported_and_its_messages_are_not() {
    let echo = role("echo", |_| {
        let mut link = Link::from_parent().unwrap();
        while let Ok(message) = link.recv() {
            link.send(&message).unwrap();
        }
    });
    recorded(|| {
        let (mut link, child) = echo.link("");
        let pid = format!("pid={}", child.pid());
        saw_once(&["INFO", "message=connected", &pid, "endpoint=false"]);
        for len in [0, 8, 1000, 100_000].repeat(20) {
            link.send(&vec![0; len]).unwrap();
            link.recv().unwrap();
        }
        assert_eq!(take_lines().iter().find(|line| !line.contains("engine")), None);
        child.kill();
        assert_eq!([kind(link.recv()), kind(link.recv())], [ErrorKind::PeerDied; 2]);
        saw_once(&["WARN", "peer died", &pid, "receiving"]);
        while link.send("anybody?").is_ok() {}
        saw_once(&["WARN", "peer died", &pid, "sending"]);
    });
}

#[test]
fn an_engine_and_its_failure_are_reported_once() {
    recorded(|| {
        let config = Config::new().engine(Engine::Cma);
        let Ok((mut left, mut right)) = Link::pair_with(&config) else {
            return not_tried("CMA is not available");
        };
        let is_choice = |line: &&String| line.contains("engine chosen") && line.contains("cma");
        assert_eq!(take_lines().iter().filter(is_choice).count(), 2);
        std::thread::spawn(move || while right.recv().is_ok() {});
        left.send(&vec![0; 100_000]).unwrap();
        assert_eq!(take_lines(), [""; 0]);
        seccomp::Filter::no_cma(libc::EPERM).install().unwrap();
        for _ in 0..2 {
            assert_eq!(kind(left.send(&vec![0; 100_000])), ErrorKind::Unavailable);
        }
        saw_once(&["WARN", "falling back", "cma", "cause="]);
        Link::pair().unwrap().0.pull_engine().unwrap();
        let lines = take_lines();
        assert!(lines.iter().any(|line| line.contains("engine ")), "{lines:#?}");
    });
}

#[test]
fn names_refusals_and_missing_huge_pages_are_reported() {
    recorded(|| {
        let name = unique_name();
        let mut endpoint = Endpoint::bind(&name).unwrap();
        saw_once(&["DEBUG", "listening", &name]);
        let caller = std::thread::spawn(move || Link::connect(&name).is_err());
        endpoint.wait(PATIENCE).unwrap();
        assert!(caller.join().unwrap());
        saw_once(&["WARN", "caller refused", "one side is an Endpoint"]);
        // No machine has huge pages of this size.
        let pool = Pool::new_with(&Config::new().huge_pages(HugePages::Prefer(128 << 10))).unwrap();
        pool.alloc(1000).unwrap();
        saw_once(&["WARN", "no huge pages"]);
    });
}
