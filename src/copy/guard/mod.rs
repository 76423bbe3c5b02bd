//! Copies through a mapping that may vanish, and turns the `SIGBUS` into an error.
//!
//! An XPMEM attachment faults once its owner has unmapped the page or died. The copy is therefore
//! a leaf routine in assembly, which keeps the bounds of the guarded range in two registers. The
//! handler takes a fault as its own only if the kernel raised it, inside that routine, at an
//! address in that range. It then resumes the thread in a routine that returns `false`. Nothing
//! unwinds or jumps over a Rust frame, and there is no per-thread state.
//!
//! Every other signal goes to whatever handled it before. The guard never takes the place of a
//! handler that was installed after it: that one may pass signals back, and the two would loop. It
//! refuses to copy instead. It also unblocks `SIGBUS` during the copy, because a fault kills the
//! process while its signal is blocked.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod arch;

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Mutex, PoisonError};
use std::{mem, ptr};

use libc::{SIG_DFL, SIG_IGN, SIGBUS, siginfo_t};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};

use super::Cause;
use crate::sys::LocalBuffer;
use crate::sys::PerProcess;

type Handler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

/// The action that the guard replaced, or null before it was first installed. Never freed.
static PREVIOUS: AtomicPtr<libc::sigaction> = AtomicPtr::new(ptr::null_mut());
/// Whether that action was for one signal only (`SA_RESETHAND`), and has had it.
static PREVIOUS_SPENT: AtomicBool = AtomicBool::new(false);
static INSTALLING: PerProcess<Mutex<()>> = PerProcess::new();

/// Copies `len` bytes between `local` and the mapping at `mapped`. After a fault, some of them may
/// have been copied.
///
/// # Safety
/// `local` must be valid for `len` bytes, and `mapped` must be a mapping of that length.
pub(crate) unsafe fn copy(mapped: usize, local: LocalBuffer, len: usize) -> Result<(), Cause> {
    if !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
        return Err(Cause::NoGuard);
    }
    if current_action().sa_sigaction != own_handler() {
        install()?;
    }
    let (to, from) = match local {
        LocalBuffer::Into(into) => (into, mapped as *const u8),
        LocalBuffer::From(from) => (mapped as *mut u8, from),
    };
    let was_blocked = change_mask(SigmaskHow::SIG_UNBLOCK);
    // SAFETY: the caller vouches for both ranges, and the handler is in place for the mapping.
    let copied = unsafe { arch::copy(to, from, mapped, len, mapped + len) };
    if was_blocked {
        change_mask(SigmaskHow::SIG_BLOCK);
    }
    if copied { Ok(()) } else { Err(Cause::Fault) }
}

fn own_handler() -> libc::sighandler_t {
    // A function can have several addresses, so one is stored and used for every comparison.
    static HANDLER: Handler = on_sigbus;
    HANDLER as libc::sighandler_t
}

fn current_action() -> libc::sigaction {
    // SAFETY: zeros are a valid action, the default one, and the call only overwrites it.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(SIGBUS, ptr::null(), &mut action);
        action
    }
}

/// Blocks or unblocks `SIGBUS` in this thread, and says whether it was blocked.
fn change_mask(how: SigmaskHow) -> bool {
    let before = SigSet::from(Signal::SIGBUS).thread_swap_mask(how);
    before.is_ok_and(|before| before.contains(Signal::SIGBUS))
}

#[cold]
fn install() -> Result<(), Cause> {
    let _installing = INSTALLING.get().lock().unwrap_or_else(PoisonError::into_inner);
    let current = current_action();
    if current.sa_sigaction == own_handler() {
        return Ok(());
    }
    // SYNC: previous-action
    if !PREVIOUS.load(Acquire).is_null() && !matches!(current.sa_sigaction, SIG_DFL | SIG_IGN) {
        return Err(Cause::GuardReplaced);
    }
    // SYNC: previous-action
    PREVIOUS.store(Box::into_raw(Box::new(current)), Release);
    // The mask and the flags stay as the previous handler expects them.
    let mut action = current;
    action.sa_sigaction = own_handler();
    action.sa_flags = (current.sa_flags | libc::SA_SIGINFO) & !libc::SA_RESETHAND;
    // SAFETY: the handler is async-signal-safe, and has the signature that SA_SIGINFO asks for.
    match unsafe { libc::sigaction(SIGBUS, &action, ptr::null_mut()) } {
        0 => Ok(()),
        _ => Err(Cause::Other),
    }
}

unsafe extern "C" fn on_sigbus(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes valid pointers, and PREVIOUS was set before the handler. A handler
    // has the signature that its flags say. Only async-signal-safe functions are called.
    unsafe {
        let is_fault = (*info).si_code > 0;
        if is_fault && arch::abandon_copy(context.cast(), (*info).si_addr().addr()) {
            return;
        }
        // SYNC: previous-action
        let previous = &*PREVIOUS.load(Acquire);
        let once = previous.sa_flags & libc::SA_RESETHAND != 0;
        // SYNC: none, the flag guards no data.
        let spent = once && PREVIOUS_SPENT.swap(true, Relaxed);
        match if spent { SIG_DFL } else { previous.sa_sigaction } {
            SIG_IGN if !is_fault => {}
            SIG_DFL | SIG_IGN => {
                libc::signal(SIGBUS, SIG_DFL);
                libc::raise(SIGBUS);
            }
            handler if previous.sa_flags & libc::SA_SIGINFO != 0 => {
                mem::transmute::<usize, Handler>(handler)(signal, info, context);
            }
            handler => mem::transmute::<usize, unsafe extern "C" fn(c_int)>(handler)(signal),
        }
    }
}

#[cfg(all(test, not(fastbox_loom)))]
mod tests;
