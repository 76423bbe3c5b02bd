//! A mutex and an event in shared memory, neither of which a killed process can leave stuck.
//!
//! The C library keeps pointers in such a mutex, so all who map it must trust each other. The holders
//! of a pipe do, since they unpickle each other's messages.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant, SystemTime};

use crate::error::Result;

/// How long a wait yields its core before it sleeps. A sleep costs its waker a system call.
const AWAKE: Duration = Duration::from_micros(50);

/// The kernel releases it when its holder dies.
#[repr(C, align(64))]
pub struct RobustMutex(UnsafeCell<libc::pthread_mutex_t>);

// SAFETY: only pthread's calls reach the cell, and they are made for many threads.
unsafe impl Sync for RobustMutex {}

/// It stays on its thread, which alone may unlock the mutex.
pub struct Locked<'a>(&'a RobustMutex, PhantomData<*const ()>);

impl RobustMutex {
    /// # Safety
    /// Nobody has used it yet.
    pub unsafe fn initialize(&self) -> Result<()> {
        let mut attributes = MaybeUninit::uninit();
        let attributes = attributes.as_mut_ptr();
        // SAFETY: the first call fills the attributes in, and the mutex is unused.
        let codes = unsafe {
            [
                libc::pthread_mutexattr_init(attributes),
                libc::pthread_mutexattr_setpshared(attributes, libc::PTHREAD_PROCESS_SHARED),
                libc::pthread_mutexattr_setrobust(attributes, libc::PTHREAD_MUTEX_ROBUST),
                libc::pthread_mutex_init(self.0.get(), attributes),
                libc::pthread_mutexattr_destroy(attributes),
            ]
        };
        let failure = codes.into_iter().find(|&code| code != 0);
        failure.map_or(Ok(()), |code| Err(nix::Error::from_raw(code).into()))
    }

    #[inline]
    pub fn try_lock(&self) -> Option<Locked<'_>> {
        // SAFETY: the file's creator has initialized it.
        self.locked(unsafe { libc::pthread_mutex_trylock(self.0.get()) })
    }

    pub fn lock_timeout(&self, timeout: Duration) -> Option<Locked<'_>> {
        self.try_lock().or_else(|| {
            let until = timespec(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + timeout);
            // SAFETY: as for `try_lock`.
            self.locked(unsafe { libc::pthread_mutex_timedlock(self.0.get(), &until) })
        })
    }

    #[inline]
    fn locked(&self, code: libc::c_int) -> Option<Locked<'_>> {
        if code == libc::EOWNERDEAD {
            // SAFETY: with that code this thread holds the mutex.
            unsafe { libc::pthread_mutex_consistent(self.0.get()) };
        }
        matches!(code, 0 | libc::EOWNERDEAD).then(|| Locked(self, PhantomData))
    }
}

impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this thread holds the mutex.
        unsafe { libc::pthread_mutex_unlock(self.0.0.get()) };
    }
}

fn timespec(time: Duration) -> libc::timespec {
    libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() }
}

/// Wakes those who wait for a count to change. The word is odd while somebody may sleep.
///
/// A sleeper makes the word odd and then reads the count, and a waker changes the count and then reads
/// the word (`SYNC: event`). So one sees the other. A waker that is killed halfway wakes nobody, which
/// the sleeper's timeout makes up for.
#[repr(C, align(128))]
pub struct Event(AtomicU32);

impl Event {
    /// Returns whether the condition holds. It may give up early.
    pub fn wait(&self, timeout: Duration, is_met: impl Fn() -> bool) -> bool {
        let start = Instant::now();
        while start.elapsed() < AWAKE.min(timeout) {
            if is_met() {
                return true;
            }
            std::thread::yield_now();
        }
        if timeout.is_zero() {
            return is_met();
        }
        let word = self.0.fetch_or(1, SeqCst) | 1; // SYNC: event
        if !is_met() {
            let timeout = timespec(timeout);
            // SAFETY: both pointers are valid during the call.
            unsafe {
                libc::syscall(libc::SYS_futex, self.0.as_ptr(), libc::FUTEX_WAIT, word, &timeout)
            };
        }
        is_met()
    }

    #[inline]
    pub fn notify(&self) {
        let word = self.0.load(SeqCst); // SYNC: event
        if word & 1 == 1 {
            // Whoever has changed the word meanwhile wakes them too.
            let _ = self.0.compare_exchange(word, word.wrapping_add(1), SeqCst, SeqCst); // SYNC: event
            // SAFETY: the word is valid during the call.
            unsafe { libc::syscall(libc::SYS_futex, self.0.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
        }
    }
}
