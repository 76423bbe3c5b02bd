//! The guarded copy on x86_64.

use std::arch::naked_asm;

use libc::{REG_R8, REG_RDX, REG_RIP};

/// The order of the arguments puts each where `rep movsb` wants it, and the bounds in rdx and r8.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn copy(
    to: *mut u8,
    from: *const u8,
    guarded_start: usize,
    len: usize,
    guarded_end: usize,
) -> bool {
    naked_asm!("rep movsb", "mov eax, 1", "ret")
}

#[unsafe(naked)]
unsafe extern "C" fn return_false() -> bool {
    naked_asm!("xor eax, eax", "ret")
}

/// If the interrupted thread is in `copy` and guards `address`, makes it return `false`.
pub(super) unsafe fn abandon_copy(context: *mut libc::ucontext_t, address: usize) -> bool {
    // SAFETY: the caller passes the context of a signal handler.
    let registers = unsafe { &mut (*context).uc_mcontext.gregs };
    let [pc, start, end] = [REG_RIP, REG_RDX, REG_R8].map(|name| registers[name as usize] as usize);
    let guarded = pc == (copy as *const ()).addr() && (start..end).contains(&address);
    if guarded {
        registers[REG_RIP as usize] = (return_false as *const ()).addr() as i64;
    }
    guarded
}
