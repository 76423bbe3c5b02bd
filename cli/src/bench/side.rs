//! The two processes of a benchmark, each pinned to a core of its own.
//!
//! They synchronize through counters in shared memory. The time that a counter takes to get from one
//! core to the other is called the floor, since no message can be faster.

use std::hash::{BuildHasher, RandomState};
use std::io::Error;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

/// The distance between counters, in words. It is so large that no prefetch of one fetches another.
const LINE_DISTANCE: usize = 608;
/// After this many polls a waiter yields, in case the other process is waiting for its core.
const POLLS_BEFORE_YIELD: u32 = 1 << 16;

pub struct Side {
    is_first: bool,
    /// The first side's counter, the second side's, and the word that `broadcast` uses.
    lines: [&'static AtomicU64; 3],
    /// The number of round trips so far, which is the value that the counters carry.
    turn: u64,
    polls_before_yield: u32,
    child: libc::pid_t,
}

/// Runs `work` in this process and in a forked one, each with its end of a socket.
/// The caller must have only one thread.
pub fn on_both_sides<T>(work: impl FnOnce(&mut Side, UnixStream) -> Result<T>) -> Result<T> {
    let (first, second) = UnixStream::pair().context("could not make a socket pair")?;
    let cores = allowed_cores();
    let lines = shared_lines()?;
    // SAFETY: there is no other thread, so the child may do anything.
    let child = unsafe { libc::fork() };
    ensure!(child >= 0, "could not fork: {}", Error::last_os_error());
    let is_first = child != 0;
    let polls_before_yield = if cores.len() > 1 { POLLS_BEFORE_YIELD } else { 1 };
    let mut side = Side { is_first, lines, turn: 0, polls_before_yield, child };
    pin(cores.iter().cycle().skip(usize::from(!is_first)).take(1));
    if !is_first {
        drop(first);
        // SAFETY: `prctl` takes no pointer here.
        unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
        let failed =
            work(&mut side, second).inspect_err(|error| eprintln!("fastbox: {error:#}")).is_err();
        // SAFETY: it only ends the process, without flushing the parent's output a second time.
        unsafe { libc::_exit(failed.into()) };
    }
    drop(second);
    let result = work(&mut side, first);
    // SAFETY: the child is this process's own, and a null status is allowed.
    unsafe {
        if result.is_err() {
            libc::kill(child, libc::SIGKILL);
        }
        libc::waitpid(child, std::ptr::null_mut(), 0);
    }
    pin(cores.iter());
    result
}

fn shared_lines() -> Result<[&'static AtomicU64; 3]> {
    let (protection, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
    // SAFETY: the kernel picks the address.
    let base = unsafe { libc::mmap(std::ptr::null_mut(), 16384, protection, flags, -1, 0) };
    ensure!(base != libc::MAP_FAILED, "could not map memory: {}", Error::last_os_error());
    // SAFETY: all lie within the mapping, which is zeroed and never unmapped.
    Ok([0, 1, 2].map(|line| unsafe { &*base.cast::<AtomicU64>().add(line * LINE_DISTANCE) }))
}

pub fn allowed_cores() -> Vec<usize> {
    // SAFETY: a `cpu_set_t` is plain bits, and the calls stay within its size.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &mut set);
        (0..libc::CPU_SETSIZE as usize).filter(|&core| libc::CPU_ISSET(core, &set)).collect()
    }
}

pub fn pin<'a>(cores: impl Iterator<Item = &'a usize>) {
    // SAFETY: as in `allowed_cores`, where the numbers come from.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        cores.for_each(|&core| libc::CPU_SET(core, &mut set));
        libc::sched_setaffinity(0, size_of_val(&set), &set);
    }
}

impl Side {
    /// Whether this is the parent, which starts each exchange and reports the results.
    #[inline(always)]
    pub fn is_first(&self) -> bool {
        self.is_first
    }

    /// Half the round trip of a counter on two cache lines, in ns: the least that a message costs.
    pub fn floor(&mut self, trips: u32) -> Result<f64> {
        let (mine, theirs) =
            (self.lines[usize::from(!self.is_first)], self.lines[usize::from(self.is_first)]);
        let start = Instant::now();
        for _ in 0..trips {
            self.turn += 1;
            if self.is_first {
                mine.store(self.turn, Ordering::Release); // SYNC: turn
            }
            let has_come = |_| theirs.load(Ordering::Acquire) >= self.turn; // SYNC: turn
            while !(0..self.polls_before_yield).any(has_come) {
                self.yield_and_check()?;
            }
            if !self.is_first {
                mine.store(self.turn, Ordering::Release); // SYNC: turn
            }
        }
        Ok(start.elapsed().as_nanos() as f64 / f64::from(trips) / 2.0)
    }

    pub fn barrier(&mut self) -> Result<()> {
        self.floor(2).map(drop)
    }

    pub fn shares_a_core(&self) -> bool {
        self.polls_before_yield == 1
    }

    /// Returns the first side's `value` on both sides.
    pub fn broadcast(&mut self, value: u64) -> Result<u64> {
        if self.is_first {
            self.lines[2].store(value, Ordering::Relaxed);
        }
        self.floor(1)?;
        let value = self.lines[2].load(Ordering::Relaxed);
        self.floor(1).map(|_| value)
    }

    /// Returns a new random socket name, which is the same on both sides.
    pub fn name(&mut self) -> Result<String> {
        Ok(format!("fastbox-bench-{:x}", self.broadcast(RandomState::new().hash_one(0))?))
    }

    /// Opens another socket to the other side.
    pub fn socket(&mut self) -> Result<UnixStream> {
        let address = SocketAddr::from_abstract_name(self.name()?)?;
        let listener = self.is_first.then(|| UnixListener::bind_addr(&address)).transpose()?;
        self.barrier()?;
        let Some(listener) = listener else {
            let socket = UnixStream::connect_addr(&address)?;
            return self.barrier().map(|()| socket);
        };
        self.barrier()?;
        Ok(listener.accept()?.0)
    }

    /// Yields the core, and fails if the second process has ended without answering.
    #[cold]
    fn yield_and_check(&self) -> Result<()> {
        std::thread::yield_now();
        // SAFETY: a null status is allowed.
        let has_ended = self.is_first
            && unsafe { libc::waitpid(self.child, std::ptr::null_mut(), libc::WNOHANG) } != 0;
        ensure!(
            !has_ended || self.lines[1].load(Ordering::Acquire) >= self.turn,
            "the second process ended early"
        );
        Ok(())
    }
}
