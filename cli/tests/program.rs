//! The program as a whole, and `fastbox bench`. No test asserts a timing.

use std::fs::{self, File};
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

const QUICK_BENCH: &str = "bench --duration 50ms --sizes 4K,8";

fn fastbox(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fastbox"));
    command.args(arguments.split_whitespace()).env_clear();
    command
}

/// Returns what the program printed, and checks that it has no terminal escapes.
fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    assert!(
        ![output.stdout.as_slice(), &output.stderr]
            .concat()
            .iter()
            .any(|byte| b"\x1b\r".contains(byte))
    );
    String::from_utf8(output.stdout).unwrap()
}

fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

fn scratch(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{}-{name}", std::process::id()))
}

#[test]
fn it_tells_its_version_and_its_commands() {
    assert_eq!(
        printed(&mut fastbox("--version")),
        format!("fastbox {}\n", env!("CARGO_PKG_VERSION"))
    );
    let help = printed(&mut fastbox("--help"));
    for command in ["bench", "doctor", "list", "pub", "sub", "call", "run", "stress", "completions"]
    {
        assert_contains(&help, &[&format!("\n  {command} ")]);
        let usage = format!("Usage: fastbox {command}");
        assert_contains(&printed(&mut fastbox(&format!("{command} --help"))), &[&usage]);
    }
}

#[test]
fn completions_know_the_options() {
    for shell in ["bash", "zsh", "fish"] {
        assert_contains(
            &printed(&mut fastbox(&format!("completions {shell}"))),
            &["stress", "plot"],
        );
    }
}

#[test]
fn bad_arguments_get_the_cause_and_the_cure() {
    let cases = [
        ("", 2, "Usage"),
        ("bensh", 2, "bench"),
        ("completions dos", 2, "bash"),
        ("bench --sizes 8,many", 2, "such as 100, 4K or 16M"),
        ("bench --sizes 2G", 2, "up to 1G"),
        ("bench --sizes 99999999999999G", 2, "up to 1G"),
        ("bench --sizes 0", 1, "start --sizes at 1"),
        ("bench --duration 0", 2, "from 1ms"),
        ("bench --duration NaN", 2, "from 1ms"),
        ("bench --raw --json", 2, "cannot be used with"),
        ("bench --workload stream", 2, "--raw"),
        ("bench --plot plot.png", 1, ".svg"),
        ("bench --plot /no/such/folder/plot.svg", 1, "could not write the plot to /no/such"),
        ("stress --kills 0", 2, "from 1 up"),
        ("stress --processes 1000", 2, "2..=256"),
        ("stress --processes 3", 1, "need --processes"),
    ];
    for (arguments, status, words) in cases {
        let output = fastbox(arguments).output().unwrap();
        assert_contains(&String::from_utf8_lossy(&output.stderr), &[words]);
        assert_eq!((output.status.code(), &*output.stdout), (Some(status), &[][..]), "{arguments}");
    }
}

#[test]
fn a_bad_variable_is_named_once() {
    for command in ["bench", "stress"] {
        let output = fastbox(command).env("FASTBOX_FIFO_SIZE", "huge").output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert_contains(&said, &["FASTBOX_FIFO_SIZE"]);
        assert_eq!((output.status.code(), said.lines().count()), (Some(1), 1), "{said}");
    }
}

#[test]
fn output_that_goes_nowhere_is_no_panic() {
    for arguments in ["completions bash", "doctor", "doctor --json", QUICK_BENCH] {
        // Writes to this always fail. A closed pipe could be kept open by another test's fork.
        let (broken, _other) = std::os::unix::net::UnixStream::pair().unwrap();
        broken.shutdown(std::net::Shutdown::Write).unwrap();
        let output = fastbox(arguments).stdout(OwnedFd::from(broken)).output().unwrap();
        assert_eq!(output.status.signal(), Some(libc::SIGPIPE), "{arguments}: {output:?}");

        let output =
            fastbox(arguments).stdout(File::create("/dev/full").unwrap()).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{arguments}: {output:?}");
        assert_contains(&String::from_utf8_lossy(&output.stderr), &["No space left"]);
    }
}

#[test]
fn bench_prints_tables_and_draws_them() {
    let plot = scratch("plot.svg");
    let tables = printed(fastbox(QUICK_BENCH).arg("--plot").arg(&plot));
    assert_contains(
        &tables,
        &["p99.9", "socket", "\n  8 B ", "\n  4 KiB ", "fetch-add", "heap", "barrier"],
    );
    assert!(!tables.contains("NaN") && !tables.contains("inf"), "{tables}");
    let svg = fs::read_to_string(&plot).unwrap();
    assert_contains(&svg, &["<svg", "latency", "Bandwidth", "Unix socket", "4 KiB", "</svg>"]);
    assert_eq!(svg.matches("<circle").count(), 8, "two sizes of two transports in two panels");
    fs::remove_file(plot).unwrap();
}

#[test]
fn bench_finishes_on_one_core_with_every_figure() {
    let mut command = fastbox(QUICK_BENCH);
    let pin = || {
        // SAFETY: a `cpu_set_t` is plain bits, and the calls stay within its size.
        let result = unsafe {
            let mut set: libc::cpu_set_t = std::mem::zeroed();
            libc::CPU_SET(libc::sched_getcpu() as usize, &mut set);
            libc::sched_setaffinity(0, size_of_val(&set), &set)
        };
        if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    };
    // SAFETY: it makes only system calls.
    unsafe { command.arg("--json").pre_exec(pin) };
    let report: Value = serde_json::from_str(&printed(&mut command)).unwrap();
    let has =
        |row: &Value, fields: &[&str]| fields.iter().all(|&field| row[field].as_f64() > Some(0.0));

    assert_eq!(report["shared_core"], true);
    for (index, bytes) in [8, 4096].into_iter().enumerate() {
        let row = &report["messages"][index];
        let fields = ["round_trips", "median_ns", "messages_per_second", "bytes_per_second"];
        assert!(
            row["bytes"] == bytes && has(&row["fastbox"], &fields) && has(&row["socket"], &fields),
            "{row:#}"
        );
    }
    let one_sided = report["one_sided"].as_array().unwrap();
    assert_eq!(one_sided.len(), 9);
    assert!(
        one_sided.iter().all(|row| has(row, &["bare_ns", "region_ns", "heap_ns"])),
        "{report:#}"
    );
    assert!(has(&report["barrier"], &["ns", "floor_ns"]), "{report:#}");
}

#[test]
fn bench_shows_progress_on_a_terminal() {
    let (mut outer, mut inner) = (0, 0);
    // SAFETY: the two descriptors are writable, and the rest may be null.
    let opened = unsafe {
        libc::openpty(
            &mut outer,
            &mut inner,
            std::ptr::null_mut(),
            std::ptr::null(),
            std::ptr::null(),
        )
    };
    assert_eq!(opened, 0, "{}", io::Error::last_os_error());
    // SAFETY: both are new, and nothing else owns them.
    let (mut outer, inner) = unsafe { (File::from_raw_fd(outer), OwnedFd::from_raw_fd(inner)) };
    let mut child = fastbox(QUICK_BENCH)
        .env("TERM", "xterm")
        .stdout(Stdio::null())
        .stderr(inner)
        .spawn()
        .unwrap();
    let mut shown = Vec::new();
    // Reading ends with an error once nobody has the terminal open.
    let _ = io::Read::read_to_end(&mut outer, &mut shown);
    assert!(child.wait().unwrap().success());
    assert_contains(&String::from_utf8_lossy(&shown), &["% messages"]);
}

#[test]
fn raw_samples_have_five_fields() {
    let samples = printed(&mut fastbox("bench --raw --workload stream --sizes 1M"));
    assert_eq!(samples.lines().count(), 3, "{samples}");
    for line in samples.lines() {
        let figures = line.strip_prefix("stream 1048576 ").unwrap().split(' ');
        assert_eq!(figures.filter(|figure| figure.parse::<f64>().is_ok()).count(), 3, "{line}");
    }
}
