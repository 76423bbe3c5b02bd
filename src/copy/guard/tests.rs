//! A file mapped past its end raises the same `SIGBUS` as an attachment that has lost its owner.
#![cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]

use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use memmap2::MmapOptions;

use super::*;
use crate::sys::{SharedFile, page_size};

/// Maps two pages, of which the second faults.
fn half_backed() -> usize {
    let file = SharedFile::create(c"guard", page_size(), None).unwrap();
    let map = MmapOptions::new().len(2 * page_size()).map_raw(&file.descriptor().as_fd()).unwrap();
    mem::ManuallyDrop::new(map).as_ptr().expose_provenance()
}

fn read(mapped: usize, len: usize) -> Result<Vec<u8>, Cause> {
    let mut bytes = vec![0; len];
    // SAFETY: the tests stay within their mappings.
    unsafe { copy(mapped, LocalBuffer::Into(bytes.as_mut_ptr()), len) }.map(|()| bytes)
}

fn write(mapped: usize, bytes: &[u8]) -> Result<(), Cause> {
    // SAFETY: the tests stay within their mappings.
    unsafe { copy(mapped, LocalBuffer::From(bytes.as_ptr()), bytes.len()) }
}

/// Runs `body` in a process of its own, since signal actions are shared by all threads.
fn alone(body: impl FnOnce()) -> ExitStatus {
    if std::env::var_os("GUARD_TEST_ALONE").is_some() {
        // SAFETY: this prctl takes no pointer. It keeps a deliberate crash from leaving a core.
        unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0) };
        body();
        std::process::exit(0);
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]).env("GUARD_TEST_ALONE", "1");
    command.output().unwrap().status
}

extern "C" fn exit_with_42(_: c_int) {
    // SAFETY: _exit is async-signal-safe.
    unsafe { libc::_exit(42) }
}

fn set_action(action: libc::sighandler_t) {
    // SAFETY: the tests pass the default action, or a handler that is async-signal-safe.
    unsafe { libc::signal(SIGBUS, action) };
}

#[test]
fn every_length_and_alignment_is_copied_exactly() {
    let mapped = half_backed();
    for (len, offset) in (0..200).flat_map(|len| (0..9).map(move |offset| (len, offset))) {
        let bytes: Vec<u8> = (0..len).map(|index| (index + offset) as u8 | 1).collect();
        write(mapped, &[0; 256]).unwrap();
        write(mapped + offset, &bytes).unwrap();
        assert_eq!(read(mapped + offset, len + 1).unwrap(), [&bytes[..], &[0]].concat());
    }
}

#[test]
fn a_fault_is_an_error_even_where_the_signal_is_blocked() {
    let edge = half_backed() + page_size();
    for blocked in [false, true] {
        change_mask(if blocked { SigmaskHow::SIG_BLOCK } else { SigmaskHow::SIG_UNBLOCK });
        for len in [2, 9, 100, 4000] {
            assert_eq!(read(edge - 1, len), Err(Cause::Fault));
            assert_eq!(write(edge - len / 2, &vec![1; len]), Err(Cause::Fault));
        }
        assert_eq!(change_mask(SigmaskHow::SIG_UNBLOCK), blocked);
    }
}

#[test]
fn a_fault_in_the_local_buffer_goes_to_the_previous_handler() {
    let status = alone(|| {
        set_action((exit_with_42 as *const ()).addr());
        let (mapped, other) = (half_backed(), half_backed());
        assert_eq!(read(mapped + page_size(), 8), Err(Cause::Fault));
        // SAFETY: both ranges are mapped; the local one faults on purpose.
        _ = unsafe { copy(mapped, LocalBuffer::From((other + page_size()) as *const u8), 8) };
    });
    assert_eq!(status.code(), Some(42));
}

#[test]
fn a_fault_elsewhere_still_kills() {
    let status = alone(|| {
        set_action(SIG_DFL);
        let mapped = half_backed();
        read(mapped, 8).unwrap();
        // SAFETY: the page is mapped, and faults on purpose.
        unsafe { ((mapped + page_size()) as *const u8).read_volatile() };
    });
    assert_eq!(status.signal(), Some(SIGBUS));
}

#[test]
fn a_later_handler_is_left_in_place() {
    let status = alone(|| {
        let hole = half_backed() + page_size();
        assert_eq!(read(hole, 8), Err(Cause::Fault));
        set_action((exit_with_42 as *const ()).addr());
        assert_eq!(read(hole, 8), Err(Cause::GuardReplaced));
        set_action(SIG_DFL);
        assert_eq!(read(hole, 8), Err(Cause::Fault));
    });
    assert!(status.success(), "{status}");
}
