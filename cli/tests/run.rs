//! `fastbox run`, with shell scripts for ranks.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Output, Stdio};

/// Starts a grandchild in a session of its own, and an orphan. All of them keep the output open.
const DAEMONS: &str = "setsid sleep 600 & (sleep 600 &); echo $PPID";

fn run(options: &str, script: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fastbox"));
    command.arg("run").args(options.split(' ')).args(["sh", "-c", script]);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn sorted_lines(bytes: &[u8]) -> Vec<&str> {
    let mut lines: Vec<_> = std::str::from_utf8(bytes).unwrap().lines().collect();
    lines.sort_unstable();
    lines
}

/// A job of two ranks, each of which has printed a line.
struct Running {
    launcher: Child,
    output: BufReader<ChildStdout>,
    line: String,
}

impl Running {
    fn start(script: &str) -> Self {
        let mut launcher = run("-n 2", script).process_group(0).spawn().unwrap();
        let mut output = BufReader::new(launcher.stdout.take().unwrap());
        let line = output.by_ref().lines().nth(1).unwrap().unwrap();
        Self { launcher, output, line }
    }

    fn pid(&self) -> i32 {
        self.launcher.id() as i32
    }

    /// The status and the rest of the output, which ends only when every process of the job has.
    fn finish(mut self) -> (Option<i32>, String) {
        let (fd, events) = (std::os::fd::AsRawFd::as_raw_fd(self.output.get_ref()), 0);
        // SAFETY: the one entry outlives the call.
        let ended = unsafe { libc::poll(&mut libc::pollfd { fd, events, revents: 0 }, 1, 120_000) };
        assert_eq!(ended, 1, "a process of the job lives on");
        let mut rest = String::new();
        self.output.read_to_string(&mut rest).unwrap();
        (self.launcher.wait().unwrap().code(), rest)
    }
}

/// A test that fails must not leave its job running.
impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.launcher.kill().and_then(|()| self.launcher.wait());
    }
}

fn kill(pid: i32, signal: i32) {
    // SAFETY: this takes no pointer.
    assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
}

#[test]
fn ranks_learn_their_place_and_a_name_that_no_other_job_has() {
    let names = [0; 2].map(|_| {
        let output = run("-n 3", "echo $FASTBOX_RANK $FASTBOX_SIZE $FASTBOX_JOB").output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        let lines = sorted_lines(&output.stdout);
        let name = lines[0].strip_prefix("0 3 ").unwrap().to_owned();
        assert_eq!(lines, [0, 1, 2].map(|rank| format!("{rank} 3 {name}")));
        name
    });
    assert_ne!(names[0], names[1]);
}

#[test]
fn labels_keep_lines_whole_and_streams_apart() {
    let script = "printf 'a'; printf 'b\\n'; echo c >&2; seq 5000; printf end";
    let Output { status, stdout, stderr } = run("-n 2 --label", script).output().unwrap();
    assert!(status.success());
    assert_eq!(sorted_lines(&stderr), ["[0] c", "[1] c"]);
    let (text, numbers) = (String::from_utf8(stdout).unwrap(), (1..=5000).map(|n| n.to_string()));
    let expected: Vec<_> = ["ab".into()].into_iter().chain(numbers).chain(["end".into()]).collect();
    for label in ["[0] ", "[1] "] {
        assert!(text.lines().filter_map(|line| line.strip_prefix(label)).eq(&expected));
    }
}

#[test]
fn only_the_first_rank_reads_the_input() {
    let mut job = run("-n 3 --label", "cat").stdin(Stdio::piped()).spawn().unwrap();
    job.stdin.take().unwrap().write_all(b"hello\n").unwrap();
    assert_eq!(job.wait_with_output().unwrap().stdout, b"[0] hello\n");
}

#[test]
fn ranks_are_bound_to_cores_in_turn() {
    let script = "sed -n 's/Cpus_allowed_list:.//p' /proc/self/status";
    let count = |list: &str| -> usize {
        let ranges = list.split(',').map(|range| range.split_once('-').unwrap_or((range, range)));
        ranges
            .map(|(from, to)| to.parse::<usize>().unwrap() + 1 - from.parse::<usize>().unwrap())
            .sum()
    };
    let allowed = count(sorted_lines(&run("-n 1", script).output().unwrap().stdout)[0]);
    let output = run("-n 3 --bind", script).output().unwrap();
    let mut cores = sorted_lines(&output.stdout);
    assert_eq!(cores.iter().map(|list| count(list)).collect::<Vec<_>>(), [1; 3]);
    cores.dedup();
    assert_eq!(cores.len(), allowed.min(3));
}

#[test]
fn a_failing_rank_ends_the_job_with_its_status() {
    for (failure, code) in [("exit 7", 7), ("kill -SEGV $$", 128 + libc::SIGSEGV)] {
        let script = format!(
            "ulimit -c 0; trap '' TERM; [ $FASTBOX_RANK = 1 ] && {failure}; sleep 600; echo survived"
        );
        let output = run("-n 3 --grace 100ms", &script).output().unwrap();
        assert_eq!((output.status.code(), &*output.stdout), (Some(code), &b""[..]));
        assert!(String::from_utf8(output.stderr).unwrap().starts_with("fastbox: rank 1 ended"));
    }
}

#[test]
fn ranks_that_fail_together_are_all_named() {
    // The keeper is stopped until both have ended, so that no load can put SIGTERM between them.
    let mut job = Running::start("trap 'exit 1$FASTBOX_RANK' USR1; echo $PPID; sleep 600 & wait");
    let (mut errors, keeper) = (job.launcher.stderr.take().unwrap(), job.line.parse().unwrap());
    kill(keeper, libc::SIGSTOP);
    let read = |path: String| std::fs::read_to_string(path).unwrap();
    let reach = |pid: &str, state: &str| {
        while !read(format!("/proc/{pid}/stat")).contains(state) {
            std::thread::yield_now();
        }
    };
    reach(&job.line, ") T ");
    let is_rank = |pid: &String| {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
        stat.rsplit(") ").next().unwrap().split(' ').nth(1) == Some(&job.line)
    };
    let pids = std::fs::read_dir("/proc").unwrap().flatten();
    for rank in pids.map(|entry| entry.file_name().to_string_lossy().into_owned()).filter(is_rank) {
        kill(rank.parse().unwrap(), libc::SIGUSR1);
        reach(&rank, ") Z ");
    }
    kill(keeper, libc::SIGCONT);
    assert!(matches!(job.finish().0, Some(10 | 11)));
    let mut text = String::new();
    errors.read_to_string(&mut text).unwrap();
    assert!(["rank 0", "rank 1", ": 10", ": 11"].iter().all(|part| text.contains(part)), "{text}");
}

#[test]
fn the_other_ranks_get_sigterm_before_sigkill() {
    let job = Running::start("trap 'echo tidied; exit 1' TERM; echo $$; sleep 600 & wait");
    kill(job.line.parse().unwrap(), libc::SIGKILL);
    assert_eq!(job.finish(), (Some(128 + libc::SIGKILL), "tidied\n".into()));
}

#[test]
fn signals_are_passed_on() {
    let job = Running::start("trap 'echo got; exit 0' USR1; echo ready; sleep 600 & wait");
    kill(job.pid(), libc::SIGUSR1);
    assert_eq!(job.finish(), (Some(0), "got\ngot\n".into()));
    let job = Running::start(&format!("{DAEMONS}; exec sleep 600"));
    kill(job.pid(), libc::SIGTERM);
    assert_eq!(job.finish().0, Some(128 + libc::SIGTERM));
}

/// Prints `got` for each `SIGUSR1`, and `last` for each `SIGUSR2`.
const COUNT_SIGNALS: &str =
    "trap 'echo got' USR1; trap 'echo last' USR2; echo $$; while :; do sleep 600 & wait; done";

impl Running {
    fn expect_from_both_ranks(&mut self, line: &str) {
        let lines: Vec<_> = self.output.by_ref().lines().take(2).map(Result::unwrap).collect();
        assert_eq!(lines, [line; 2]);
    }

    /// Sends `SIGUSR1` to `target`, and checks that each rank gets it exactly once.
    fn expect_one_delivery(&mut self, target: i32) {
        kill(target, libc::SIGUSR1);
        self.expect_from_both_ranks("got");
        // This is forwarded after any second `SIGUSR1`, whose line would therefore come first.
        kill(self.pid(), libc::SIGUSR2);
        self.expect_from_both_ranks("last");
    }
}

#[test]
fn a_signal_reaches_each_rank_once_whether_sent_to_the_program_or_its_process_group() {
    // A rank that has left the process group must get the group's signals too.
    let rank_1_leaves = format!(
        "[ $FASTBOX_RANK = 1 ] && exec setsid sh -c \"{}\"; {COUNT_SIGNALS}",
        COUNT_SIGNALS.replace('$', "\\$")
    );
    for script in [COUNT_SIGNALS, &rank_1_leaves] {
        let mut job = Running::start(script);
        for _ in 0..10 {
            job.expect_one_delivery(-job.pid());
            job.expect_one_delivery(job.pid());
        }
        kill(job.pid(), libc::SIGTERM);
        assert_eq!(job.finish(), (Some(128 + libc::SIGTERM), String::new()));
    }
}

#[test]
fn a_signal_to_the_process_group_is_not_forwarded_after_the_ranks_have_handled_it() {
    let mut job = Running::start(COUNT_SIGNALS);
    // With the launcher stopped, a second signal could not merge with the first.
    kill(job.pid(), libc::SIGSTOP);
    kill(-job.pid(), libc::SIGUSR1);
    job.expect_from_both_ranks("got");
    kill(job.pid(), libc::SIGCONT);
    kill(job.pid(), libc::SIGUSR2);
    job.expect_from_both_ranks("last");
    kill(job.pid(), libc::SIGTERM);
    assert_eq!(job.finish().1, "");
}

#[test]
fn a_signal_to_the_process_group_also_reaches_the_ranks_that_start_after_it() {
    // Rank 0 signals the group while later ranks are still being started. One that missed the
    // signal would print its line, since it ignores `SIGTERM` and the grace outlasts its sleep.
    let script = "[ $FASTBOX_RANK = 0 ] && kill -USR1 0; trap '' TERM; sleep 60; echo survived";
    let output = run("-n 50 --grace 2m", script).process_group(0).output().unwrap();
    assert_eq!((output.status.code(), &*output.stdout), (Some(128 + libc::SIGUSR1), &b""[..]));
    assert!(output.stderr.starts_with(b"fastbox: rank "), "{output:?}");
}

#[test]
fn nothing_survives_a_job_that_succeeds() {
    assert_eq!(Running::start(DAEMONS).finish().0, Some(0));
}

#[test]
fn nothing_survives_a_sigkill_of_the_program_its_process_group_or_its_keeper() {
    let victims: [fn(&Running) -> i32; 3] =
        [Running::pid, |job| -job.pid(), |job| job.line.parse().unwrap()];
    for victim in victims {
        let job = Running::start(&format!("{DAEMONS}; sleep 600; echo survived"));
        kill(victim(&job), libc::SIGKILL);
        assert_ne!(job.finish().0, Some(0));
    }
}

#[test]
fn what_cannot_be_started_is_a_clear_error() {
    for (arguments, code, words) in [
        (&["-n", "2", "/no/such/program"][..], 127, "/no/such/program"),
        (&["-n", "2", "/"], 126, "denied"),
        (&["-n", "2", "Cargo.toml"], 127, "write ./Cargo.toml"),
        (&["-n", "0", "true"], 2, "--ranks"),
        (&["-np", "2", "true"], 2, "as in -n 4"),
        (&["-n", "2", "--grace", "soon", "true"], 2, "--grace"),
        (&["-n", "2"], 2, "PROGRAM"),
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_fastbox"));
        let output = command.arg("run").args(arguments).env("LC_ALL", "C").output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(words), "{output:?}");
    }
}
