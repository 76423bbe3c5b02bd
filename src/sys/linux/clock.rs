//! Monotonic time, in nanoseconds.

use std::ffi::{c_int, c_void};
use std::mem::{self, MaybeUninit};
use std::ptr;
use std::sync::atomic::{AtomicI32, AtomicPtr, Ordering};

type ClockGettime = unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> c_int;

#[inline]
pub(crate) fn now() -> u64 {
    Clock { gettime: libc::clock_gettime, id: libc::CLOCK_MONOTONIC }.read()
}

/// A time that may be up to 10 ms old, and is as a rule several times cheaper than [`now`].
#[inline]
pub(crate) fn coarse() -> u64 {
    Clock::cheapest().read()
}

/// A monotonic clock, and the function that reads it.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    gettime: ClockGettime,
    id: libc::clockid_t,
}

const UNCHOSEN: libc::clockid_t = -1;
// Relaxed is enough for these two, since any function works with any clock.
static CHEAPEST_ID: AtomicI32 = AtomicI32::new(UNCHOSEN);
static CHEAPEST_GETTIME: AtomicPtr<c_void> = AtomicPtr::new(libc::clock_gettime as *mut c_void);

impl Clock {
    #[inline]
    pub(super) fn cheapest() -> Self {
        let id = match CHEAPEST_ID.load(Ordering::Relaxed) {
            UNCHOSEN => choose(),
            id => id,
        };
        let address = CHEAPEST_GETTIME.load(Ordering::Relaxed);
        // SAFETY: the address is that of the C library's `clock_gettime`, or of the vDSO's.
        Self { gettime: unsafe { mem::transmute::<*mut c_void, ClockGettime>(address) }, id }
    }

    #[inline(always)]
    pub(super) fn read(self) -> u64 {
        let mut time = MaybeUninit::<libc::timespec>::uninit();
        // SAFETY: both monotonic clocks exist on every kernel, so the call fills `time`.
        let time = unsafe {
            (self.gettime)(self.id, time.as_mut_ptr());
            time.assume_init()
        };
        time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
    }
}

/// Picks the cheaper of the two monotonic clocks.
///
/// On Linux that is the coarse one. Older versions of gVisor serve only the precise one from the
/// vDSO, and make a system call for the coarse one. No interface tells which, so both are timed.
#[cold]
fn choose() -> libc::clockid_t {
    if let Some(gettime) = vdso_gettime() {
        CHEAPEST_GETTIME.store(gettime.as_ptr(), Ordering::Relaxed);
    }
    let (coarse, precise) = (libc::CLOCK_MONOTONIC_COARSE, libc::CLOCK_MONOTONIC);
    let id = if cost(coarse) <= cost(precise) { coarse } else { precise };
    // The first thread to choose decides for all, so that their times can be compared.
    let first = CHEAPEST_ID.compare_exchange(UNCHOSEN, id, Ordering::Relaxed, Ordering::Relaxed);
    first.err().unwrap_or(id)
}

/// The time of a few reads. The best of several trials leaves out interrupts and cold caches.
fn cost(id: libc::clockid_t) -> u64 {
    let trial = |_| {
        let start = now();
        (0..16).for_each(|_| _ = Clock { gettime: libc::clock_gettime, id }.read());
        now() - start
    };
    (0..8).map(trial).fold(u64::MAX, u64::min)
}

/// The kernel's own `clock_gettime`, by its name in vdso(7). The C library's wrapper around it
/// nearly doubles the cost of a coarse read.
///
/// `None` if the program has replaced `clock_gettime`, as tools do that record or fake the time.
fn vdso_gettime() -> Option<ptr::NonNull<c_void>> {
    if !cfg!(all(target_env = "gnu", target_pointer_width = "64"))
        || cfg!(target_feature = "crt-static")
    {
        return None;
    }
    let _no_cancel = super::interruption::NoCancel::begin();
    let find = |library: &std::ffi::CStr, name: &std::ffi::CStr| {
        // SAFETY: both are C strings. Nothing is loaded, and neither library is ever unloaded.
        unsafe {
            let library = libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            ptr::NonNull::new(libc::dlsym(ptr::NonNull::new(library)?.as_ptr(), name.as_ptr()))
        }
    };
    if find(c"libc.so.6", c"clock_gettime")?.as_ptr() != libc::clock_gettime as *mut c_void {
        return None;
    }
    let is_arm = cfg!(target_arch = "aarch64");
    find(
        c"linux-vdso.so.1",
        if is_arm { c"__kernel_clock_gettime" } else { c"__vdso_clock_gettime" },
    )
}
