//! The system calls and the files in `/proc` with which tests disturb and measure a process.

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::memfd::{MFdFlags, memfd_create};
pub use nix::sys::resource::Resource;
use nix::sys::resource::{getrlimit, setrlimit};

use super::{Random, eventually, memory, not_tried, open_descriptors, unique_name};

pub const NOBODY: u32 = 65534;

/// Whether this process may change its user and the like. If not, says so aloud.
pub fn is_root() -> bool {
    let is_root = nix::unistd::geteuid().is_root();
    if !is_root {
        not_tried("it needs root");
    }
    is_root
}

pub fn become_nobody() {
    become_user(NOBODY);
}

pub fn become_user(uid: u32) {
    nix::unistd::setuid(uid.into()).unwrap();
    // SAFETY: this takes no pointer. A change of user has cleared the setting.
    unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
}

/// Runs `work` under another soft limit.
pub fn with_limit<T>(resource: Resource, limit: usize, work: impl FnOnce() -> T) -> T {
    let (soft, hard) = getrlimit(resource).unwrap();
    setrlimit(resource, limit as u64, hard).unwrap();
    let result = work();
    setrlimit(resource, soft, hard).unwrap();
    result
}

/// Runs `work` while all new memory is locked, up to `limit` bytes.
pub fn with_locked_memory(limit: usize, work: impl FnOnce()) {
    const CAP_IPC_LOCK: u32 = 14;
    const CAPABILITY_VERSION_3: u32 = 0x2008_0522;
    if getrlimit(Resource::RLIMIT_MEMLOCK).unwrap().1 < limit as u64 {
        return not_tried("the hard limit on locked memory is too low");
    }
    // The capability lifts the limit, so this thread takes it out of its effective set.
    let (mut header, mut sets) = ([CAPABILITY_VERSION_3, 0], [0_u32; 6]);
    // SAFETY: the arrays have the layout that these calls take, and outlive them.
    unsafe {
        assert_eq!(libc::syscall(libc::SYS_capget, &mut header, &mut sets), 0);
        sets[0] &= !(1 << CAP_IPC_LOCK);
        assert_eq!(libc::syscall(libc::SYS_capset, &mut header, &sets), 0);
    }
    with_limit(Resource::RLIMIT_MEMLOCK, limit, || {
        nix::sys::mman::mlockall(nix::sys::mman::MlockAllFlags::MCL_FUTURE).unwrap();
        work();
        nix::sys::mman::munlockall().unwrap();
    });
}

/// Runs `work` while exactly `spare` more descriptors can be opened.
pub fn with_spare_descriptors<T>(spare: usize, work: impl FnOnce() -> T) -> T {
    with_limit(Resource::RLIMIT_NOFILE, open_descriptors() + 64, || {
        let mut hoard: Vec<_> = std::iter::from_fn(|| File::open("/").ok()).collect();
        hoard.truncate(hoard.len() - spare);
        work()
    })
}

/// Returns whether this process may now have `count` descriptors. If not, says so aloud.
pub fn allow_descriptors(count: u64) -> bool {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    if hard < count {
        not_tried(&format!("it needs {count} descriptors, and the hard limit is {hard}"));
    }
    hard >= count && setrlimit(Resource::RLIMIT_NOFILE, hard, hard).is_ok()
}

/// Returns whether `bytes` of memory are free. If not, says so aloud.
pub fn has_memory(bytes: usize) -> bool {
    let number = |text: &str| text.split_whitespace().next()?.parse::<usize>().ok();
    let info = fs::read_to_string("/proc/meminfo").unwrap();
    let free = number(info.split_once("MemAvailable:").unwrap().1).unwrap() * 1024;
    let groups = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let limits = groups.iter().filter_map(|file| number(&fs::read_to_string(file).ok()?));
    let free = limits.fold(free, usize::min);
    if free < bytes {
        not_tried(&format!("it needs {} MiB of memory and has {}", bytes >> 20, free >> 20));
    }
    free >= bytes
}

pub fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` outlives the call.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Sends `signal` to the calling thread after `delay`, and then every `period` unless that is zero.
pub fn signal_after(signal: i32, delay: Duration, period: Duration) {
    let spec = |time: Duration| libc::timespec {
        tv_sec: time.as_secs() as _,
        tv_nsec: time.subsec_nanos() as _,
    };
    let times = libc::itimerspec { it_value: spec(delay), it_interval: spec(period) };
    // SAFETY: zero is valid for a `sigevent`, and all three structures outlive the calls.
    unsafe {
        let (mut event, mut timer) = (std::mem::zeroed::<libc::sigevent>(), std::ptr::null_mut());
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, signal);
        event.sigev_notify_thread_id = libc::gettid();
        assert_eq!(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer), 0);
        assert_eq!(libc::timer_settime(timer, 0, &times, std::ptr::null_mut()), 0);
    }
}

/// Interrupts the calling thread's system calls from now on, and makes `SIGPIPE` deadly again.
/// Returns the count of interruptions.
pub fn start_signal_storm() -> &'static AtomicU64 {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    extern "C" fn count(_: i32) {
        COUNT.fetch_add(1, Ordering::Relaxed);
    }
    // SAFETY: zero is valid for a `sigaction`, and the handler is async-signal-safe.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = count as *const () as usize;
        assert_eq!(libc::sigaction(libc::SIGUSR1, &action, std::ptr::null_mut()), 0);
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
    }
    signal_after(libc::SIGUSR1, Duration::from_micros(1), Duration::from_micros(200));
    &COUNT
}

pub fn thread_id() -> i32 {
    // SAFETY: this takes no argument.
    unsafe { libc::gettid() }
}

/// Returns once a thread of this process sleeps in the kernel.
pub fn until_asleep(thread: i32) {
    let state = || fs::read_to_string(format!("/proc/self/task/{thread}/stat")).unwrap();
    eventually(|| state().rsplit_once(") ").unwrap().1.starts_with('S'));
}

/// Runs `wait` in this thread, and `wake` in another once this one sleeps.
pub fn once_asleep<T>(wake: impl FnOnce() + Send, wait: impl FnOnce() -> T) -> T {
    let sleeper = thread_id();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            until_asleep(sleeper);
            wake();
        });
        wait()
    })
}

/// A child of a plain `fork`.
pub struct Fork(pub i32);

/// Runs `body` in a forked child. Only for a process of one test, whose other thread just waits.
pub fn fork(body: impl FnOnce()) -> Fork {
    // SAFETY: no other thread holds a lock, and the child never returns from here.
    unsafe {
        match libc::fork() {
            -1 => panic!("fork: {}", std::io::Error::last_os_error()),
            0 => libc::_exit(catch_unwind(AssertUnwindSafe(body)).is_err().into()),
            child => Fork(child),
        }
    }
}

impl Fork {
    #[track_caller]
    pub fn succeeds(self) {
        let mut status = -1;
        // SAFETY: `status` outlives the call.
        unsafe { libc::waitpid(self.0, &mut status, 0) };
        assert_eq!(status, 0, "the forked child failed");
    }
}

/// A number that a child can write until the instant of its death.
pub struct Counter {
    file: File,
    value: &'static AtomicU64,
}

impl Counter {
    pub fn new() -> Self {
        let file = File::from(memfd_create("counter", MFdFlags::MFD_CLOEXEC).unwrap());
        file.set_len(8).unwrap();
        Self::map(file)
    }

    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.file.as_raw_fd())
    }

    pub fn open(path: &str) -> Self {
        Self::map(File::options().read(true).write(true).open(path).unwrap())
    }

    fn map(file: File) -> Self {
        let (rights, fd) = (libc::PROT_READ | libc::PROT_WRITE, file.as_raw_fd());
        // SAFETY: the mapping is new, stays for good, and is reached only as an atomic.
        let value = unsafe {
            let word = libc::mmap(std::ptr::null_mut(), 8, rights, libc::MAP_SHARED, fd, 0);
            assert_ne!(word, libc::MAP_FAILED);
            AtomicU64::from_ptr(word.cast())
        };
        Self { file, value }
    }

    pub fn get(&self) -> u64 {
        self.value.load(Ordering::SeqCst)
    }

    pub fn set(&self, value: u64) {
        self.value.store(value, Ordering::SeqCst);
    }
}

/// The kernel lets a user other than root have as many descriptors in flight as `RLIMIT_NOFILE`.
/// Descriptors in flight count against a user, so each test takes one of its own, by its pid.
pub fn give_up_root(test: u32) {
    if nix::unistd::geteuid().is_root() {
        become_user(40_000 + test % 20_000);
    }
}

/// A real epoll set with one descriptor in it.
pub struct Watcher(Epoll);

impl Watcher {
    /// Level-triggered and edge-triggered: event loops come in both kinds.
    pub const TRIGGERS: [EpollFlags; 2] = [EpollFlags::empty(), EpollFlags::EPOLLET];

    pub fn new(watched: impl AsFd, trigger: EpollFlags) -> Self {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).unwrap();
        epoll.add(watched, EpollEvent::new(EpollFlags::EPOLLIN | trigger, 0)).unwrap();
        Self(epoll)
    }

    pub fn is_readable(&self) -> bool {
        self.0.wait(&mut [EpollEvent::empty()], EpollTimeout::ZERO).unwrap() == 1
    }

    #[track_caller]
    pub fn sleep(&self) {
        let timeout = EpollTimeout::try_from(super::PATIENCE).unwrap();
        assert_ne!(self.0.wait(&mut [EpollEvent::empty()], timeout), Ok(0), "a wake-up was lost");
    }
}

/// A folder that goes with its test.
pub struct Folder(pub PathBuf);

impl Folder {
    pub fn new() -> Self {
        let path = std::env::temp_dir().join(unique_name());
        fs::create_dir(&path).unwrap();
        Self(path)
    }

    pub fn path(&self, name: &str) -> String {
        self.0.join(name).into_os_string().into_string().unwrap()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

fn library_mappings() -> Vec<String> {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines().filter(|line| line.contains("memfd:fastbox")).map(str::to_owned).collect()
}

/// This process's descriptors, and the mappings that the library has made in it.
pub fn holdings() -> (usize, usize) {
    (open_descriptors(), library_mappings().len())
}

/// Resident bytes, but for those of files such as the program's code.
pub fn resident() -> usize {
    memory("RssAnon") + memory("RssShmem")
}

/// The bytes that are committed in those of the library's files that this process has open or
/// mapped, whichever process touched them. Only root can measure a file that is merely mapped.
pub fn shared_bytes() -> usize {
    use std::os::unix::fs::MetadataExt;
    let paths = ["/proc/self/fd", "/proc/self/map_files"]
        .into_iter()
        .flat_map(|folder| fs::read_dir(folder).into_iter().flatten().flatten())
        .map(|entry| entry.path())
        .filter(|path| {
            fs::read_link(path).is_ok_and(|to| to.to_string_lossy().contains("memfd:fastbox"))
        });
    let files: std::collections::HashMap<_, _> =
        paths.flat_map(fs::metadata).map(|file| (file.ino(), file.blocks() * 512)).collect();
    (files.values().sum::<u64>() as usize).max(memory("RssShmem"))
}

/// Overwrites the segments that this process writes with random bytes, as a wild pointer would.
pub fn scribble(random: &mut Random) {
    let segments = library_mappings();
    let is_own = |line: &&String| line.contains(" rw-s ") && line.contains("memfd:fastbox ");
    assert_ne!(segments.iter().filter(is_own).count(), 0);
    for line in segments.iter().filter(is_own) {
        let mut bounds = line.split([' ', '-']).map(|hex| usize::from_str_radix(hex, 16).unwrap());
        for address in (bounds.next().unwrap()..bounds.next().unwrap()).step_by(8) {
            let word = std::ptr::with_exposed_provenance_mut::<usize>(address);
            // SAFETY: the word is mapped and writable, and the library holds no reference to it.
            unsafe { word.write_volatile(random.below(usize::MAX)) };
        }
    }
}
