//! The system calls that fastbox cannot do without.

use libc::*;

use crate::common::alone;
use crate::common::facilities::Facility;
use crate::seccomp::Filter;

/// Linux 4.18 has them all, and Docker's default filter allows them all.
#[rustfmt::skip]
const NEEDED: &[c_long] = &[
    SYS_socket, SYS_socketpair, SYS_bind, SYS_listen, SYS_accept4, SYS_connect, SYS_getsockname,
    SYS_getpeername, SYS_getsockopt, SYS_sendto, SYS_sendmsg, SYS_recvfrom, SYS_recvmsg,
    SYS_memfd_create, SYS_ftruncate, SYS_fcntl, SYS_mmap, SYS_munmap, SYS_madvise, SYS_mlock,
    SYS_munlock, SYS_epoll_create1, SYS_epoll_ctl, SYS_ppoll, SYS_futex, SYS_sched_yield,
    SYS_clock_gettime, SYS_clock_nanosleep, SYS_eventfd2, SYS_dup3, SYS_close, SYS_openat, SYS_read,
    SYS_fstat, SYS_newfstatat, SYS_flock, SYS_prlimit64, SYS_geteuid, SYS_getpid,
    SYS_timerfd_create, SYS_timerfd_settime, SYS_rt_sigprocmask,
];

#[cfg(target_arch = "x86_64")]
const NEEDED_HERE: &[c_long] = &[SYS_epoll_wait, SYS_unlink, SYS_chmod, SYS_lstat];
#[cfg(not(target_arch = "x86_64"))]
const NEEDED_HERE: &[c_long] = &[SYS_epoll_pwait, SYS_unlinkat, SYS_fchmodat];

/// For the test itself, the C library and Rust's.
#[rustfmt::skip]
const AROUND: &[c_long] = &[
    SYS_clone, SYS_wait4, SYS_exit, SYS_exit_group, SYS_write, SYS_brk, SYS_mprotect, SYS_getrandom,
    SYS_rt_sigaction, SYS_rt_sigreturn, SYS_sigaltstack, SYS_gettid, SYS_tgkill,
    SYS_mkdirat, SYS_unlinkat, SYS_getdents64,
    #[cfg(target_arch = "x86_64")]
    SYS_mkdir,
];

#[test]
fn all_works_with_a_few_calls_of_linux_4_18_and_none_other() {
    if Facility::Seccomp.is_missing() {
        return;
    }
    let calls = [NEEDED, NEEDED_HERE, AROUND].concat();
    assert!(calls.iter().all(|&call| call <= SYS_rseq), "rseq is the last call of Linux 4.18");
    alone(|| {
        Filter::only(&calls).install().unwrap();
        // SAFETY: these take no pointer.
        let (refused, page) = unsafe { (syscall(SYS_getppid), sysconf(_SC_PAGESIZE)) };
        assert_eq!(refused, -1);
        crate::use_everything(page as usize);
    });
}

/// As under qemu-user, where `madvise` succeeds and does nothing.
#[test]
fn a_heap_is_zeroed_where_advice_is_ignored() {
    if Facility::Seccomp.is_missing() {
        return;
    }
    alone(|| {
        Filter::failing(&[SYS_madvise], 0).install().unwrap();
        // SAFETY: it takes no pointer.
        crate::use_a_group(unsafe { sysconf(_SC_PAGESIZE) } as usize);
    });
}
