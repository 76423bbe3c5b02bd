//! Pages of 16 and 64 KiB, as on many aarch64 machines.
//!
//! This program has its own `sysconf`, `mmap` and `madvise`, which act as such a kernel would towards
//! shared memory. Code that takes 4096 for the page size maps or gives back part of a page, which
//! ends the process.

use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering};

use libc::{c_int, c_long, c_void, off_t};

use crate::common::{alone, not_tried};

/// Zero for the machine's own. Set while the process has one busy thread, so Relaxed is enough.
static PAGE: AtomicUsize = AtomicUsize::new(0);
static DISCARDS: AtomicUsize = AtomicUsize::new(0);

/// # Safety
/// `F` is the type of the C library's function of this name.
unsafe fn real<F>(name: &CStr) -> F {
    // SAFETY: the caller's contract.
    unsafe { std::mem::transmute_copy(&libc::dlsym(libc::RTLD_NEXT, name.as_ptr())) }
}

#[unsafe(no_mangle)]
extern "C" fn sysconf(name: c_int) -> c_long {
    match PAGE.load(Ordering::Relaxed) {
        page @ 1.. if name == libc::_SC_PAGESIZE => page as c_long,
        // SAFETY: that is its type.
        _ => (unsafe { real::<extern "C" fn(c_int) -> c_long>(c"sysconf") })(name),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(
    at: *mut c_void,
    len: usize,
    rights: c_int,
    flags: c_int,
    fd: c_int,
    offset: off_t,
) -> *mut c_void {
    type Mmap = unsafe extern "C" fn(*mut c_void, usize, c_int, c_int, c_int, off_t) -> *mut c_void;
    let page = PAGE.load(Ordering::Relaxed);
    // SAFETY: that is its type. The fixed mapping replaces only room that was just reserved.
    unsafe {
        let mmap = real::<Mmap>(c"mmap");
        if page == 0 || flags & libc::MAP_SHARED == 0 {
            return mmap(at, len, rights, flags, fd, offset);
        }
        assert!(len.is_multiple_of(page), "a mapping of {len} bytes");
        let room = mmap(at, len + page, 0, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0);
        assert_ne!(room, libc::MAP_FAILED);
        let start = room.map_addr(|address| address.next_multiple_of(page));
        mmap(start, len, rights, flags | libc::MAP_FIXED, fd, offset)
    }
}

/// The same function, by the name under which `memmap2` calls it.
#[unsafe(no_mangle)]
unsafe extern "C" fn mmap64(
    at: *mut c_void,
    len: usize,
    rights: c_int,
    flags: c_int,
    fd: c_int,
    offset: off_t,
) -> *mut c_void {
    // SAFETY: the caller's contract.
    unsafe { mmap(at, len, rights, flags, fd, offset) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn madvise(at: *mut c_void, len: usize, advice: c_int) -> c_int {
    let page = PAGE.load(Ordering::Relaxed);
    if page != 0 && advice == libc::MADV_REMOVE {
        assert!((at.addr() | len).is_multiple_of(page), "{len} bytes given back at {at:?}");
        DISCARDS.fetch_add(1, Ordering::Relaxed);
    }
    // SAFETY: the caller's contract.
    unsafe { libc::syscall(libc::SYS_madvise, at, len, advice) as c_int }
}

fn with_pages_of(page: usize) {
    if sysconf(libc::_SC_PAGESIZE) as usize > page {
        return not_tried("this machine's pages are larger");
    }
    alone(|| {
        PAGE.store(page, Ordering::Relaxed);
        crate::use_everything(page);
        assert_ne!(DISCARDS.load(Ordering::Relaxed), 0);
    });
}

#[test]
fn all_works_with_pages_of_16_kib() {
    with_pages_of(16 << 10);
}

#[test]
fn all_works_with_pages_of_64_kib() {
    with_pages_of(64 << 10);
}
