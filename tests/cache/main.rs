//! The registration cache, through its public interface.
#![cfg(not(fastbox_loom))]

mod behaviour;
#[path = "../common/mod.rs"]
mod common;
mod ledger;
mod mlock;
mod model;
mod pool;

fn page() -> usize {
    // SAFETY: sysconf has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Runs `body` in a forked child, and asserts that it returns.
fn in_forked_child(body: impl FnOnce()) {
    // SAFETY: the child ends with _exit, and glibc's allocator survives a fork.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::_exit(
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).is_err().into(),
            );
        }
        let mut status = -1;
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
        assert_eq!(status, 0, "the forked child failed");
    }
}
