//! What a test may need of the machine, and an emulator or a sandbox may lack.
//!
//! Each probe tries the facility itself, without fastbox, so that a bug cannot excuse its own test.

use std::io::{self, Read};
use std::path::Path;
use std::sync::OnceLock;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::not_tried;
use super::system::{Counter, fork, with_locked_memory};

#[derive(Clone, Copy)]
pub enum Facility {
    /// `process_vm_readv` and `process_vm_writev`.
    Cma,
    Seccomp,
    /// `RLIMIT_AS` can be lowered.
    AddressSpaceLimit,
    /// Past `RLIMIT_MEMLOCK`, `mmap` gives the `EAGAIN` that tells this limit from the others.
    LockedMemoryLimit,
    /// `madvise` has its effect, and does not only succeed.
    MemoryAdvice,
    /// The process's private memory and processor time are this program's, and not an emulator's.
    NativeExecution,
}

impl Facility {
    /// If it is, says so aloud, with what the probe saw.
    pub fn is_missing(self) -> bool {
        static FOUND: [OnceLock<Result<(), String>>; 6] = [const { OnceLock::new() }; 6];
        let found = FOUND[self as usize].get_or_init(|| match self {
            Self::Cma => probe_cma(),
            Self::Seccomp => probe_seccomp(),
            Self::AddressSpaceLimit => probe_address_space_limit(),
            Self::LockedMemoryLimit => probe_locked_memory_limit(),
            Self::MemoryAdvice => probe_memory_advice(),
            Self::NativeExecution => probe_native_execution(),
        });
        found.as_ref().inspect_err(|why| not_tried(why)).is_err()
    }
}

fn probe_cma() -> Result<(), String> {
    let mut bytes = [0_u8; 2];
    let [from, into] =
        bytes.each_mut().map(|byte| libc::iovec { iov_base: (&raw mut *byte).cast(), iov_len: 1 });
    // SAFETY: both ranges are within `bytes`.
    match unsafe { libc::process_vm_readv(libc::getpid(), &into, 1, &from, 1, 0) } {
        1 => Ok(()),
        _ => Err(format!("no CMA: reading this very process gives {}", io::Error::last_os_error())),
    }
}

fn probe_seccomp() -> Result<(), String> {
    // SAFETY: the filter is a null pointer, which a kernel with seccomp refuses with `EFAULT`.
    unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, 0_usize) };
    match io::Error::last_os_error() {
        error if error.raw_os_error() == Some(libc::EFAULT) => Ok(()),
        error => Err(format!("no seccomp: the call gives {error}")),
    }
}

fn probe_address_space_limit() -> Result<(), String> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_AS).unwrap();
    // One byte less disturbs no other thread.
    setrlimit(Resource::RLIMIT_AS, soft - 1, hard).unwrap();
    let (lowered, _) = getrlimit(Resource::RLIMIT_AS).unwrap();
    setrlimit(Resource::RLIMIT_AS, soft, hard).unwrap();
    if lowered < soft { Ok(()) } else { Err("setting RLIMIT_AS leaves it unchanged".into()) }
}

fn probe_locked_memory_limit() -> Result<(), String> {
    const LIMIT: usize = 1 << 20;
    let (errno, flags) = (Counter::new(), libc::MAP_SHARED | libc::MAP_ANONYMOUS);
    let map_too_much = || {
        // SAFETY: the mapping is new, and is never used.
        if unsafe { libc::mmap(std::ptr::null_mut(), 2 * LIMIT, 0, flags, -1, 0) }
            == libc::MAP_FAILED
        {
            errno.set(nix::Error::last_raw() as u64);
        }
    };
    fork(|| with_locked_memory(LIMIT, map_too_much)).succeeds();
    match errno.get() as i32 {
        libc::EAGAIN => Ok(()),
        other => {
            Err(format!("past RLIMIT_MEMLOCK, mmap gives {}", io::Error::from_raw_os_error(other)))
        }
    }
}

fn probe_memory_advice() -> Result<(), String> {
    let (rights, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
    // SAFETY: the page is new, and nothing else uses it.
    let left = unsafe {
        let page = libc::mmap(std::ptr::null_mut(), 1, rights, flags, -1, 0);
        assert_ne!(page, libc::MAP_FAILED);
        page.cast::<u8>().write_volatile(1);
        libc::madvise(page, 1, libc::MADV_REMOVE);
        let left = page.cast::<u8>().read_volatile();
        libc::munmap(page, 1);
        left
    };
    if left == 0 { Ok(()) } else { Err("madvise is ignored: a removed page stays".into()) }
}

fn probe_native_execution() -> Result<(), String> {
    let machine = |program: &Path| {
        let mut header = [0; 20];
        std::fs::File::open(program).unwrap().read_exact(&mut header).unwrap();
        u16::from_ne_bytes([header[18], header[19]])
    };
    // An emulator answers for `/proc/self/exe`, and leaves this other name of it to the kernel.
    let running = Path::new("/proc/thread-self/exe");
    if machine(running) == machine(Path::new("/proc/self/exe")) {
        return Ok(());
    }
    let emulator = running.read_link().unwrap();
    Err(format!("this process's memory and processor time are those of {}", emulator.display()))
}
