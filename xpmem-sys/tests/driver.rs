//! Every call against the real driver, or the error that each gives without one.

use std::io::{ErrorKind, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use xpmem_sys::{MAXADDR_SIZE, RDONLY, RDWR};

const WINDOW: usize = 0x10000;

/// Adds one to the word at `address` in the segment.
fn increment(segment: i64, address: usize) -> std::io::Result<()> {
    let permit = xpmem_sys::get(segment, RDWR)?;
    let window = xpmem_sys::attach(permit, address - address % WINDOW, WINDOW)?;
    // SAFETY: the owner keeps an atomic word there, and the window is not used after this.
    unsafe {
        AtomicU64::from_ptr(window.add(address % WINDOW).cast()).fetch_add(1, SeqCst);
        xpmem_sys::detach(window)?;
        xpmem_sys::release(permit)
    }
}

#[test]
fn a_forked_child_writes_to_its_parent() {
    if !Path::new("/dev/xpmem").exists() {
        std::io::stderr().write_all(b"NOT TRIED: the real XPMEM driver\n").unwrap();
        assert_eq!(xpmem_sys::version().unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(increment(1, 0).unwrap_err().kind(), ErrorKind::NotFound);
        return;
    }
    assert_eq!(xpmem_sys::version().unwrap() >> 16, 2);
    let word = Box::new(AtomicU64::new(41));
    let address = word.as_ptr().addr();
    let segment = xpmem_sys::make(0, MAXADDR_SIZE, 0o600).unwrap();

    xpmem_sys::fork_begin().unwrap();
    // SAFETY: the child makes only system calls, and never returns.
    let child = unsafe { libc::fork() };
    if child == 0 {
        // SAFETY: ends the child without running the parent's destructors.
        unsafe { libc::_exit(increment(segment, address).is_err().into()) }
    }
    xpmem_sys::fork_end().unwrap();
    let mut status = -1;
    // SAFETY: `status` is writable.
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    assert_eq!((status, word.load(SeqCst)), (0, 42));

    let read_only = xpmem_sys::get(segment, RDONLY).unwrap();
    let refusal = xpmem_sys::attach(read_only, 0, WINDOW).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::PermissionDenied);
    xpmem_sys::remove(segment).unwrap();
    assert_eq!(increment(segment, address).unwrap_err().kind(), ErrorKind::NotFound);
}
