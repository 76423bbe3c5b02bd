//! Puts where the coarse clock is as in gVisor. This program replaces `clock_gettime` for that.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use fastbox::{Access, Endpoint, Key, Memory};

use crate::common::system::{Counter, fork};
use crate::common::{alone, not_tried, unique_name};
use crate::seccomp::Filter;

#[derive(Clone, Copy)]
enum CoarseClock {
    Native,
    /// Older gVisor: the vDSO passes it on to the kernel.
    SystemCall,
    /// Newer gVisor: it is another name for the precise clock.
    Precise,
}

static COARSE_CLOCK: AtomicU8 = AtomicU8::new(CoarseClock::Native as u8);
static SYSTEM_CALLS: AtomicU64 = AtomicU64::new(0);

/// The C library's function that this program has replaced.
fn original(cache: &AtomicPtr<c_void>, name: &std::ffi::CStr) -> *mut c_void {
    if cache.load(Relaxed).is_null() {
        // SAFETY: the name is a C string.
        cache.store(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) }, Relaxed);
    }
    cache.load(Relaxed)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(mut clock: libc::clockid_t, time: *mut libc::timespec) -> c_int {
    type Function = unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> c_int;
    static ORIGINAL: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    let is =
        |kind| clock == libc::CLOCK_MONOTONIC_COARSE && COARSE_CLOCK.load(Relaxed) == kind as u8;
    if is(CoarseClock::SystemCall) {
        SYSTEM_CALLS.fetch_add(1, Relaxed);
        // SAFETY: the caller's arguments are passed on.
        return unsafe { libc::syscall(libc::SYS_clock_gettime, clock, time) as c_int };
    }
    if is(CoarseClock::Precise) {
        clock = libc::CLOCK_MONOTONIC;
    }
    let original = original(&ORIGINAL, c"clock_gettime");
    // SAFETY: the function has this type, and the caller's arguments are passed on.
    unsafe { std::mem::transmute::<*mut c_void, Function>(original)(clock, time) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn epoll_wait(
    set: c_int,
    events: *mut libc::epoll_event,
    room: c_int,
    timeout: c_int,
) -> c_int {
    SYSTEM_CALLS.fetch_add(1, Relaxed);
    // SAFETY: the caller's arguments are passed on.
    unsafe { libc::epoll_pwait(set, events, room, timeout, std::ptr::null()) }
}

fn puts_make_system_calls_only_as_time_passes(coarse: CoarseClock) {
    alone(|| {
        if !has_vdso_clock() {
            return not_tried(
                "the precise clock is a system call here, or seccomp cannot show that it is not",
            );
        }
        COARSE_CLOCK.store(coarse as u8, Relaxed);
        let name = unique_name();
        let mut owner = Endpoint::bind(&name).unwrap();
        let region = owner.expose(Memory::shared(8).unwrap(), Access::WRITE).unwrap();
        let key = Key::from_bytes(region.key().as_bytes()).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| owner.recv().unwrap());
            let mut endpoint = Endpoint::new().unwrap();
            let peer = endpoint.connect(&name).unwrap();
            endpoint.put(peer, &key, 0, &[1; 8]).unwrap();
            let (start, before) = (Instant::now(), SYSTEM_CALLS.load(Relaxed));
            (0..100_000).for_each(|_| endpoint.put(peer, &key, 0, &[1; 8]).unwrap());
            let (calls, time) = (SYSTEM_CALLS.load(Relaxed) - before, start.elapsed());
            endpoint.send(peer, "done").unwrap();
            assert!(u128::from(calls) <= 200 + time.as_millis(), "{calls} calls in {time:?}");
        });
    });
}

/// Whether the precise clock works in a child that may not ask the kernel for the time.
fn has_vdso_clock() -> bool {
    let answer = Counter::new();
    fork(|| {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        let works = Filter::failing(&[libc::SYS_clock_gettime], libc::ENOSYS).install().is_ok()
            // SAFETY: `time` outlives the call.
            && unsafe { clock_gettime(libc::CLOCK_MONOTONIC, &mut time) } == 0;
        answer.set(works.into());
    })
    .succeeds();
    answer.get() == 1
}

#[test]
fn puts_make_no_system_call_with_the_coarse_clock_of_linux() {
    puts_make_system_calls_only_as_time_passes(CoarseClock::Native);
}

#[test]
fn puts_make_no_system_call_where_the_coarse_clock_is_one() {
    puts_make_system_calls_only_as_time_passes(CoarseClock::SystemCall);
}

#[test]
fn puts_make_no_system_call_where_the_coarse_clock_is_the_precise_one() {
    puts_make_system_calls_only_as_time_passes(CoarseClock::Precise);
}
