//! Runs parts of a test in real processes.
//!
//! A child is this test program again, told to run only the present test in a given role:
//!
//! ```ignore
//! #[test]
//! fn echoes() {
//!     let echo = role("echo", |_argument| { /* runs in the child, which then exits */ });
//!     let (mut link, child) = echo.link("argument");
//!     child.succeeds();
//! }
//! ```
//!
//! So every `role` of a test comes before anything else in it.
#![allow(dead_code)]

pub mod facilities;
pub mod system;

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use fastbox::{Buf, Config, Error, ErrorKind, Link, Pool};

/// Longer than anything should take on a loaded machine. It turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(120);
const ROLE: &str = "TEST_ROLE";
const ARGUMENT: &str = "TEST_ARGUMENT";

pub struct Role(&'static str);

/// In a child that was started in this role, runs `body` and exits.
pub fn role(name: &'static str, body: impl FnOnce(&str)) -> Role {
    if std::env::var(ROLE).is_ok_and(|role| role == name) {
        body(&std::env::var(ARGUMENT).unwrap());
        std::io::Write::flush(&mut std::io::stdout()).unwrap();
        // `process::exit` would unmap the main thread's signal stack, on which that thread may
        // still be returning from the signal by which `setuid` reaches it.
        // SAFETY: this takes no pointer.
        unsafe { libc::_exit(0) };
    }
    Role(name)
}

/// Runs `body` in a process of its own, for a test that changes or measures its whole process.
///
/// A test also needs this if it expects a close or the return of a buffer to take effect at once.
/// Until its `exec`, a child that another test starts holds all descriptors and inheritable buffers.
/// That delays hang-ups, unbinding and `try_into_mut`.
pub fn alone(body: impl FnOnce()) {
    role("alone", |_| body()).start("").succeeds();
}

impl Role {
    pub fn command(&self, argument: impl ToString) -> Command {
        let test = std::thread::current().name().expect("the test's own thread").to_owned();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([&test, "--exact", "--nocapture", "--include-ignored", "--test-threads=2"]);
        command.env(ROLE, self.0).env(ARGUMENT, argument.to_string()).stdout(Stdio::null());
        // SAFETY: `prctl` is async-signal-safe.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                // A heap that grows by huge pages would spoil the measures of memory.
                libc::prctl(libc::PR_SET_THP_DISABLE, 1_u64, 0_u64, 0_u64, 0_u64);
                Ok(())
            });
        }
        command
    }

    pub fn start(&self, argument: impl ToString) -> Process {
        Process(self.command(argument).spawn().unwrap())
    }

    /// The child calls `Link::from_parent`.
    pub fn link(&self, argument: impl ToString) -> (Link, Process) {
        self.link_with(argument, &Config::new())
    }

    pub fn link_with(&self, argument: impl ToString, config: &Config) -> (Link, Process) {
        let (link, child) = Link::spawn_with(self.command(argument), config).unwrap();
        (link, Process(child))
    }
}

/// A child that does not outlive its test.
pub struct Process(pub Child);

impl Process {
    pub fn pid(&self) -> i32 {
        self.0.id() as i32
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: `kill` takes no pointer, and the child has not been reaped.
        assert_eq!(unsafe { libc::kill(self.pid(), signal) }, 0);
    }

    /// Returns once the child has stopped.
    pub fn stop(&self) {
        self.signal(libc::SIGSTOP);
        let mut status = 0;
        // SAFETY: `status` outlives the call.
        while unsafe { libc::waitpid(self.pid(), &mut status, libc::WUNTRACED) } < 0 {
            assert_eq!(std::io::Error::last_os_error().kind(), std::io::ErrorKind::Interrupted);
        }
        assert!(libc::WIFSTOPPED(status));
    }

    pub fn resume(&self) {
        self.signal(libc::SIGCONT);
    }

    /// Returns once the child is dead.
    pub fn kill(mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }

    pub fn status(mut self) -> ExitStatus {
        self.0.wait().unwrap()
    }

    #[track_caller]
    pub fn succeeds(self) {
        let status = self.status();
        assert!(status.success(), "the child ended with {status}");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// For a child that waits to be killed.
pub fn park() -> ! {
    loop {
        std::thread::park();
    }
}

/// A name that no other test has.
pub fn unique_name() -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let time = std::time::UNIX_EPOCH.elapsed().unwrap().subsec_nanos();
    format!("test-{}-{time}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed))
}

/// Says, past the harness's capture, that a test or a part of one could not run.
pub fn not_tried(why: &str) {
    let thread = std::thread::current();
    let line = format!("NOT TRIED: {}: {why}\n", thread.name().unwrap_or("a test"));
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

#[track_caller]
pub fn kind<T>(result: Result<T, Error>) -> ErrorKind {
    result.err().expect("an error").kind()
}

/// Checks that a call failed with this kind of error, and that its text has all of these words.
#[track_caller]
pub fn fails<T>(result: Result<T, Error>, kind: ErrorKind, words: &[&str]) {
    let error = result.err().expect("an error");
    assert_eq!(error.kind(), kind, "{error}");
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{words:?} in {error:?}");
}

/// Waits for something that no event announces.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// A seeded source of numbers.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        ((u128::from(self.0) * bound as u128) >> 64) as usize
    }
}

/// Bytes that differ with `seed` and with their place, quick to make even without optimisation.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    const PERIOD: usize = 1021;
    let mut random = Random(seed ^ 0x9e37_79b9);
    let block: Vec<u8> = (0..len.min(PERIOD)).map(|_| random.below(256) as u8).collect();
    let mut bytes = block.repeat(len.div_ceil(PERIOD));
    bytes.truncate(len);
    bytes
}

pub fn frozen(pool: &Pool, bytes: &[u8]) -> Buf {
    let mut buffer = pool.alloc(bytes.len()).unwrap();
    buffer.copy_from_slice(bytes);
    buffer.freeze()
}

/// A frame that holds the [`pattern`] of its length.
pub fn aligned_frame(pool: &Pool, len: usize, align: usize) -> Buf {
    let mut buffer = pool.alloc_aligned(len, align).unwrap();
    buffer.copy_from_slice(&pattern(len as u64, len));
    buffer.freeze()
}

#[track_caller]
pub fn assert_aligned_frame(bytes: &[u8], len: usize, align: usize) {
    assert_eq!(bytes.as_ptr().addr() % align, 0, "{len} bytes are not aligned to {align}");
    assert!(bytes == pattern(len as u64, len), "{len} bytes, aligned to {align}, differ");
}

/// The program of an example. `cargo test` builds those, unless it is given a single target.
pub fn example(name: &str) -> Option<Command> {
    let tests = std::env::current_exe().unwrap();
    let program = tests.ancestors().nth(2).unwrap().join("examples").join(name);
    if !program.exists() {
        not_tried("the example is not built; run `cargo build --examples` first");
    }
    program.exists().then(|| Command::new(program))
}

/// What a command that succeeds prints.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

pub fn open_descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count() - 1
}

/// A field of `/proc/self/status` that is given in kB, such as `RssShmem`, in bytes.
pub fn memory(field: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap();
    line.split_whitespace().next().unwrap().parse::<usize>().unwrap() * 1024
}
