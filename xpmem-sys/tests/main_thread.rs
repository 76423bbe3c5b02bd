//! A process that has outlived its main thread.

use std::path::Path;

#[test]
fn the_device_is_not_opened_once_the_main_thread_has_exited() {
    // SAFETY: the harness's other thread only waits, and the child never returns.
    let child = unsafe { libc::fork() };
    if child == 0 {
        std::thread::spawn(|| {
            while Path::new("/proc/self/exe").exists() {
                std::thread::yield_now();
            }
            let code = xpmem_sys::open().err().and_then(|error| error.raw_os_error());
            // SAFETY: ends the child without running the parent's destructors.
            unsafe { libc::_exit(code.unwrap_or(0)) }
        });
        // SAFETY: ends this thread alone, from which the other borrows nothing.
        unsafe { libc::syscall(libc::SYS_exit, 0) };
    }
    let mut status = -1;
    // SAFETY: `status` is writable.
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    assert_eq!(libc::WEXITSTATUS(status), libc::ESRCH);
}
