//! The guarded copy on aarch64.

use std::arch::naked_asm;

/// The length of `copy`. The assembler pads it to this, and fails if it is longer.
const CODE_BYTES: usize = 128;

/// Copies 64 bytes at a time, then 8, then 1. The bounds stay in x2 and x4.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn copy(
    to: *mut u8,
    from: *const u8,
    guarded_start: usize,
    len: usize,
    guarded_end: usize,
) -> bool {
    naked_asm!(
        "2:  cmp x3, #64",
        "    b.lo 3f",
        "    ldp q0, q1, [x1], #32",
        "    ldp q2, q3, [x1], #32",
        "    stp q0, q1, [x0], #32",
        "    stp q2, q3, [x0], #32",
        "    sub x3, x3, #64",
        "    b 2b",
        "3:  cmp x3, #8",
        "    b.lo 4f",
        "    ldr x5, [x1], #8",
        "    str x5, [x0], #8",
        "    sub x3, x3, #8",
        "    b 3b",
        "4:  cbz x3, 5f",
        "    ldrb w5, [x1], #1",
        "    strb w5, [x0], #1",
        "    sub x3, x3, #1",
        "    b 4b",
        "5:  mov w0, #1",
        "    ret",
        ".org 2b + {length}",
        length = const CODE_BYTES,
    )
}

#[unsafe(naked)]
unsafe extern "C" fn return_false() -> bool {
    naked_asm!("mov w0, #0", "ret")
}

/// If the interrupted thread is in `copy` and guards `address`, makes it return `false`.
pub(super) unsafe fn abandon_copy(context: *mut libc::ucontext_t, address: usize) -> bool {
    // SAFETY: the caller passes the context of a signal handler.
    let machine = unsafe { &mut (*context).uc_mcontext };
    let in_copy = (machine.pc as usize).wrapping_sub((copy as *const ()).addr()) < CODE_BYTES;
    let guarded = in_copy && (machine.regs[2]..machine.regs[4]).contains(&(address as u64));
    if guarded {
        machine.pc = (return_false as *const ()).addr() as u64;
    }
    guarded
}
