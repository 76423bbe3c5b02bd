//! `fastbox run`, with shell scripts for ranks.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Output, Stdio};

/// Starts a grandchild in a session of its own, and an orphan. All of them keep the output open.
const BROOD: &str = "setsid sleep 600 & (sleep 600 &); echo $PPID";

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
    front: Child,
    output: BufReader<ChildStdout>,
    line: String,
}

impl Running {
    fn start(script: &str) -> Self {
        let mut front = run("-n 2", script).process_group(0).spawn().unwrap();
        let mut output = BufReader::new(front.stdout.take().unwrap());
        let line = output.by_ref().lines().nth(1).unwrap().unwrap();
        Self { front, output, line }
    }

    fn pid(&self) -> i32 {
        self.front.id() as i32
    }

    /// The status and the rest of the output, which ends only when every process of the job has.
    fn finish(mut self) -> (Option<i32>, String) {
        let (fd, events) = (std::os::fd::AsRawFd::as_raw_fd(self.output.get_ref()), 0);
        // SAFETY: the one entry outlives the call.
        let ended = unsafe { libc::poll(&mut libc::pollfd { fd, events, revents: 0 }, 1, 120_000) };
        assert_eq!(ended, 1, "a process of the job lives on");
        let mut rest = String::new();
        self.output.read_to_string(&mut rest).unwrap();
        (self.front.wait().unwrap().code(), rest)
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
    let (mut errors, keeper) = (job.front.stderr.take().unwrap(), job.line.parse().unwrap());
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
    let job = Running::start(&format!("{BROOD}; exec sleep 600"));
    kill(job.pid(), libc::SIGTERM);
    assert_eq!(job.finish().0, Some(128 + libc::SIGTERM));
}

#[test]
fn nothing_survives_a_job_that_succeeds() {
    assert_eq!(Running::start(BROOD).finish().0, Some(0));
}

#[test]
fn nothing_survives_a_sigkill_of_the_program_its_process_group_or_its_keeper() {
    let victims: [fn(&Running) -> i32; 3] =
        [Running::pid, |job| -job.pid(), |job| job.line.parse().unwrap()];
    for victim in victims {
        let job = Running::start(&format!("{BROOD}; sleep 600; echo survived"));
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
