//! Real seccomp filters, of the kinds that containers have.

use std::io;

use libc::*;

const CMA: [c_long; 2] = [SYS_process_vm_readv, SYS_process_vm_writev];

pub struct Filter(Vec<sock_filter>);

fn instruction(code: u32, operand: u32, skip_if_false: u8) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: skip_if_false, k: operand }
}

impl Filter {
    fn new() -> Self {
        let load_number = instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0);
        Self(vec![load_number, instruction(BPF_RET, SECCOMP_RET_ALLOW, 0)])
    }

    fn rule(mut self, comparison: u32, calls: &[c_long], action: u32) -> Self {
        for &call in calls {
            let test = instruction(BPF_JMP | comparison, call as u32, 1);
            self.0.splice(1..1, [test, instruction(BPF_RET, action, 0)]);
        }
        self
    }

    pub fn failing(calls: &[c_long], errno: i32) -> Self {
        Self::new().rule(BPF_JEQ, calls, SECCOMP_RET_ERRNO | errno as u32)
    }

    /// A kernel that has no other call.
    #[allow(dead_code)]
    pub fn only(calls: &[c_long]) -> Self {
        let none = Self::new().rule(BPF_JGE, &[0], SECCOMP_RET_ERRNO | ENOSYS as u32);
        none.rule(BPF_JEQ, calls, SECCOMP_RET_ALLOW)
    }

    pub fn no_cma(errno: i32) -> Self {
        Self::failing(&CMA, errno)
    }

    pub fn cma_kills() -> Self {
        Self::new().rule(BPF_JEQ, &CMA, SECCOMP_RET_KILL_PROCESS)
    }

    /// Docker's default profile without `CAP_SYS_PTRACE`, on Linux 4.18, whose last call is `rseq`.
    pub fn old_docker() -> Self {
        #[rustfmt::skip]
        let forbidden = [
            SYS_process_vm_readv, SYS_process_vm_writev, SYS_ptrace, SYS_kcmp, SYS_userfaultfd,
            SYS_mbind, SYS_move_pages, SYS_migrate_pages, SYS_get_mempolicy, SYS_set_mempolicy,
            SYS_unshare, SYS_setns, SYS_mount, SYS_bpf, SYS_perf_event_open, SYS_keyctl,
            SYS_name_to_handle_at, SYS_open_by_handle_at,
        ];
        Self::failing(&forbidden, EPERM).rule(
            BPF_JGT,
            &[SYS_rseq],
            SECCOMP_RET_ERRNO | ENOSYS as u32,
        )
    }

    /// Binds every thread of this process, and its future children. It allocates nothing.
    pub fn install(&self) -> io::Result<()> {
        let program = sock_fprog { len: self.0.len() as u16, filter: self.0.as_ptr().cast_mut() };
        let (mode, flags) = (SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC);
        // SAFETY: the kernel only reads the program, during the call.
        let installed = unsafe {
            prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
                && syscall(SYS_seccomp, mode, flags, &raw const program) == 0
        };
        if installed { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}
