//! `fastbox doctor`, as it is and under a seccomp filter.

#[path = "../../tests/engines/seccomp.rs"]
#[allow(dead_code)]
mod seccomp;

use std::os::unix::process::CommandExt;
use std::process::Command;

use seccomp::Filter;
use serde_json::Value;

fn doctor() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fastbox"));
    command.arg("doctor").env_clear();
    command
}

fn filtered(filter: Filter) -> Command {
    let mut command = doctor();
    // SAFETY: installing a filter makes only system calls.
    unsafe { command.pre_exec(move || filter.install()) };
    command
}

fn report(command: &mut Command) -> (Value, bool) {
    let output = command.arg("--json").output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    (serde_json::from_slice(&output.stdout).unwrap(), output.status.success())
}

#[test]
fn every_engine_has_a_verdict_and_every_option_a_value() {
    let (report, succeeded) = report(doctor().env("FASTBOX_FIFO_SIZE", "64k"));
    assert!(succeeded, "{report:#}");
    for engine in ["xpmem", "cma", "plain"] {
        let Value::Bool(works) = report["engines"][engine]["works"] else { panic!("{report:#}") };
        let reason = report["engines"][engine]["reason"].as_str().unwrap();
        assert_eq!(works, reason.contains("matched"), "{reason}");
    }
    assert_eq!(report["engines"]["plain"]["works"], true);
    if !std::path::Path::new("/dev/xpmem").exists() {
        let reason = report["engines"]["xpmem"]["reason"].as_str().unwrap();
        assert!(
            reason.starts_with("there is no /dev/xpmem") && !reason.contains("force"),
            "{reason}"
        );
    }
    assert_eq!(report["options"]["FASTBOX_FIFO_SIZE"]["value"], "65536");
    assert_eq!(report["options"]["FASTBOX_FIFO_SIZE"]["default"], false);
    assert_eq!(report["options"]["FASTBOX_ENGINE"]["value"], "auto");
}

#[test]
fn the_text_has_every_section() {
    let text = String::from_utf8(doctor().output().unwrap().stdout).unwrap();
    for part in ["plain  works", "Yama", "seccomp", "huge pages", "RLIMIT_NOFILE", "FASTBOX_SPIN"] {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

#[test]
fn a_filter_is_named_even_if_it_kills() {
    for filter in [Filter::no_cma(libc::EPERM), Filter::cma_kills()] {
        let (report, succeeded) = report(&mut filtered(filter));
        assert!(succeeded && report["engines"]["cma"]["works"] == false, "{report:#}");
        assert!(report["engines"]["cma"]["reason"].to_string().contains("seccomp"), "{report:#}");
        assert_eq!(report["seccomp"], "filter");
    }
}

#[test]
fn options_that_cannot_work_are_problems() {
    for (variable, value) in [("FASTBOX_SPIN", "long"), ("FASTBOX_ENGINE", "cma")] {
        let (report, succeeded) =
            report(filtered(Filter::no_cma(libc::EPERM)).env(variable, value));
        assert!(!succeeded && report["problems"].to_string().contains(variable), "{report:#}");
        assert_eq!(report["engines"]["plain"]["works"], true);
    }
}

#[test]
fn a_misspelt_variable_is_named() {
    let variables = [
        ("FASTBOX_FIFOSIZE", "1M"),
        ("FASTBOX_SPIN", "1us"),
        ("FASTBOX_RANK", "0"),
        ("FASTBOX_PARENT_KEY", "0"),
    ];
    let (report, succeeded) = report(doctor().envs(variables));
    assert!(
        succeeded && report["ignored"] == serde_json::json!(["FASTBOX_FIFOSIZE"]),
        "{report:#}"
    );
}

/// The real setting is the whole machine's, so a private mount namespace gets a stand-in for it.
#[test]
fn strict_overcommit_is_a_warning_with_its_cure() {
    let with_setting = |mode: u8, program: &[&str]| {
        let script = format!(
            "mount -t tmpfs none /proc/sys/vm && echo {mode} >/proc/sys/vm/overcommit_memory && exec \"$@\""
        );
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", &script, "sh"]).args(program);
        command
    };
    match with_setting(0, &["true"]).output() {
        Ok(output) if output.status.success() => {}
        refusal => {
            // Unlike `eprintln!`, this gets past the harness's capture.
            let line =
                format!("NOT TRIED: strict overcommit needs a mount namespace: {refusal:?}\n");
            return std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
        }
    }
    let doctor = [env!("CARGO_BIN_EXE_fastbox"), "doctor"];
    for (mode, name, warnings) in [(0, "heuristic", 0), (1, "always", 0), (2, "strict", 1)] {
        let (report, succeeded) = report(&mut with_setting(mode, &doctor));
        assert!(succeeded && report["overcommit"] == name, "{report:#}");
        assert_eq!(report["warnings"].as_array().unwrap().len(), warnings, "{report:#}");
    }
    let text = String::from_utf8(with_setting(2, &doctor).output().unwrap().stdout).unwrap();
    for part in ["Warning: vm.overcommit_memory is 2", "SIGBUS", "vm.overcommit_ratio"] {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
