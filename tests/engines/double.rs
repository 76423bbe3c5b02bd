//! A stand-in for the XPMEM driver, for machines without one.
//!
//! This program defines `open` and `ioctl`, so the linker binds `xpmem-sys` to them and not to the
//! C library: the code under test is the code that ships. They pass everything on to the kernel,
//! unless the process was started with [`VARIABLE`] set.
//!
//! Only a driver can map private memory, so such a process keeps its heap in a memfd, each byte at
//! the offset that equals its address. To attach is then to map that file, and any address past
//! its end raises a real `SIGBUS`. Unlike the driver, the double leaves a dead owner's memory
//! readable, and a process that uses it must not fork.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{CStr, CString, c_char, c_int, c_ulong, c_void};
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::SeqCst};

use libc::{MAP_FAILED, MAP_SHARED, PROT_READ, PROT_WRITE};
use xpmem_sys::abi;

pub const VARIABLE: &CStr = c"XPMEM_DOUBLE";
/// Set in a process that is to find no device, even on a machine that has one.
pub const HIDDEN: &CStr = c"XPMEM_HIDDEN";

/// Below the program, its stack and its mappings.
const HEAP_START: usize = 64 << 30;
const HEAP_END: usize = HEAP_START + (8 << 30);
/// The part after the heap is for the one [`Pages`] of a process.
const FILE_END: usize = HEAP_END + (1 << 30);
const ANY_PAGE: usize = 64 << 10;

static DEVICE: AtomicI32 = AtomicI32::new(-1);
static NEXT: AtomicUsize = AtomicUsize::new(HEAP_START);

/// The memfd, if this process uses the double. Nothing here may allocate.
// SAFETY: plain system calls; the mapping replaces nothing.
static HEAP: LazyLock<Option<c_int>> = LazyLock::new(|| unsafe {
    if libc::getenv(VARIABLE.as_ptr()).is_null() {
        return None;
    }
    let file = libc::memfd_create(c"xpmem-double".as_ptr(), libc::MFD_CLOEXEC);
    let (start, len) = (HEAP_START as *mut c_void, FILE_END - HEAP_START);
    if libc::ftruncate(file, FILE_END as _) != 0
        || libc::mmap(start, len, PROT_READ | PROT_WRITE, MAP_SHARED, file, HEAP_START as _)
            != start
    {
        libc::abort();
    }
    Some(file)
});

/// With the double, it aligns no more than it is asked to, which not all code expects.
struct Heap;

#[global_allocator]
static ALLOCATOR: Heap = Heap;

// SAFETY: blocks are aligned, and no address is handed out twice.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if HEAP.is_none() {
            // SAFETY: the caller's promises are passed on.
            return unsafe { System.alloc(layout) };
        }
        let start =
            NEXT.fetch_add(layout.size() + layout.align(), SeqCst).next_multiple_of(layout.align());
        if start + layout.size() <= HEAP_END { start as *mut u8 } else { std::ptr::null_mut() }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let start = block.addr().next_multiple_of(ANY_PAGE);
        let end = (block.addr() + layout.size()) / ANY_PAGE * ANY_PAGE;
        // SAFETY: the caller is done with the block.
        unsafe {
            if HEAP.is_none() {
                System.dealloc(block, layout);
            } else if start < end {
                libc::madvise(start as *mut c_void, end - start, libc::MADV_REMOVE);
            }
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: libc::mode_t) -> c_int {
    // SAFETY: the arguments are those of open(2).
    unsafe {
        let is_device = CStr::from_ptr(path) == c"/dev/xpmem";
        if is_device && !libc::getenv(HIDDEN.as_ptr()).is_null() {
            *libc::__errno_location() = libc::ENOENT;
            return -1;
        }
        if !is_device || HEAP.is_none() {
            return libc::openat(libc::AT_FDCWD, path, flags, mode);
        }
        assert_ne!(flags & libc::O_CLOEXEC, 0);
        let device = libc::eventfd(0, libc::EFD_CLOEXEC);
        assert_eq!(DEVICE.swap(device, SeqCst), -1, "the device was opened twice");
        device
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(descriptor: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    // SAFETY: the arguments are those of ioctl(2).
    unsafe {
        match *HEAP {
            Some(heap) if descriptor == DEVICE.load(SeqCst) => {
                serve(heap, request as u32, argument)
            }
            _ => libc::syscall(libc::SYS_ioctl, descriptor, request, argument) as c_int,
        }
    }
}

static ATTACHED: std::sync::Mutex<Vec<(u64, u64)>> = std::sync::Mutex::new(Vec::new());

/// A segment is a pid and the descriptor of its heap there. A permit is a descriptor here.
unsafe fn serve(heap: c_int, request: u32, argument: *mut c_void) -> c_int {
    let mut attached = ATTACHED.lock().unwrap();
    // SAFETY: each request comes with its own argument, and names only what it was given before.
    unsafe {
        match request {
            abi::CMD_MAKE => {
                let make = &mut *argument.cast::<abi::Make>();
                assert_eq!((make.vaddr, make.size, make.permit_value), (0, u64::MAX, 0o600));
                make.segid = i64::from(heap) << 32 | i64::from(std::process::id());
                0
            }
            abi::CMD_GET => {
                let get = &mut *argument.cast::<abi::Get>();
                assert_eq!((get.flags, get.permit_type, get.permit_value), (xpmem_sys::RDWR, 1, 0));
                let path = format!("/proc/{}/fd/{}", get.segid as u32, get.segid >> 32);
                get.apid = open(CString::new(path).unwrap().as_ptr(), libc::O_RDWR, 0).into();
                get.apid.min(0) as c_int
            }
            abi::CMD_ATTACH => {
                let abi::Attach { apid, offset, size, vaddr, .. } = &mut *argument.cast();
                let (anywhere, rights) = (std::ptr::null_mut(), PROT_READ | PROT_WRITE);
                let start =
                    libc::mmap(anywhere, *size as _, rights, MAP_SHARED, *apid as _, *offset);
                if start == MAP_FAILED {
                    return -1;
                }
                pin_shown_pages(start, *offset as usize, *size as usize);
                *vaddr = start.expose_provenance() as u64;
                attached.push((*vaddr, *size));
                0
            }
            abi::CMD_DETACH => {
                let abi::Detach { vaddr } = *argument.cast();
                let place = attached.iter().position(|&(start, _)| start == vaddr).unwrap();
                libc::munmap(vaddr as *mut c_void, attached.swap_remove(place).1 as usize)
            }
            abi::CMD_RELEASE => libc::close((*argument.cast::<abi::Release>()).apid as c_int),
            _ => panic!("the double does not know request {request:#x}"),
        }
    }
}

/// The owner's pid, and the whole pages at which it shows another process's file.
static SHOWN: std::sync::Mutex<Option<(i32, Range<usize>)>> = std::sync::Mutex::new(None);

/// Lets this process attach these addresses of `owner`, which has another process's file there.
///
/// The driver pins the pages that an attachment has touched, and ignores a hole that is punched by
/// anybody but their owner. So here an attachment keeps the bytes that were there when it was made.
pub fn show(owner: i32, addresses: Range<usize>) {
    // SAFETY: this takes no pointer.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let pages = addresses.start / page * page..addresses.end.next_multiple_of(page);
    *SHOWN.lock().unwrap() = Some((owner, pages));
}

/// `attachment` must be a new one, of `len` bytes from the owner's `address`.
unsafe fn pin_shown_pages(attachment: *mut c_void, address: usize, len: usize) {
    let Some((owner, pages)) = SHOWN.lock().unwrap().clone() else { return };
    let shown = pages.start.max(address)..pages.end.min(address + len);
    if shown.is_empty() {
        return;
    }
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
    // SAFETY: this replaces and fills a part of the attachment, which nobody uses yet.
    unsafe {
        let place = attachment.add(shown.start - address);
        assert_eq!(libc::mmap(place, shown.len(), PROT_READ | PROT_WRITE, flags, -1, 0), place);
        let local = libc::iovec { iov_base: place, iov_len: shown.len() };
        let remote = libc::iovec { iov_base: shown.start as *mut c_void, iov_len: shown.len() };
        assert_eq!(libc::process_vm_readv(owner, &local, 1, &remote, 1, 0), shown.len() as isize);
    }
}

/// How many attachments this process has, from the driver or the double.
pub fn attachments() -> usize {
    if HEAP.is_some() {
        return ATTACHED.lock().unwrap().len();
    }
    // They are the only shared mappings that have no file.
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines().filter(|line| line.contains(" rw-s ") && line.contains(" 00:00 0")).count()
}

/// Private memory that its owner can take away from under a peer.
pub struct Pages {
    pub start: *mut u8,
    pub len: usize,
}

impl Pages {
    pub fn new(len: usize) -> Self {
        if HEAP.is_some() {
            return Self { start: HEAP_END as *mut u8, len };
        }
        let (anywhere, flags) = (std::ptr::null_mut(), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: makes a new mapping.
        let start = unsafe { libc::mmap(anywhere, len, PROT_READ | PROT_WRITE, flags, -1, 0) };
        assert_ne!(start, MAP_FAILED);
        Self { start: start.cast(), len }
    }

    /// Puts other pages at the same address, with these bytes.
    pub fn renew(&self, bytes: &[u8]) {
        let advice = if HEAP.is_some() { libc::MADV_REMOVE } else { libc::MADV_DONTNEED };
        // SAFETY: no reference covers the pages.
        unsafe {
            assert_eq!(libc::madvise(self.start.cast(), self.len, advice), 0);
            self.start.copy_from(bytes[..self.len].as_ptr(), self.len);
        }
    }

    /// # Safety
    /// This process must not touch the pages afterwards.
    pub unsafe fn unmap(&self) {
        // SAFETY: as the caller promises.
        let result = unsafe {
            match *HEAP {
                Some(heap) => libc::ftruncate(heap, HEAP_END as _),
                None => libc::munmap(self.start.cast(), self.len),
            }
        };
        assert_eq!(result, 0);
    }
}

/// Memory whose second half lies past the double's file, so that only the first can be attached.
pub fn half_attachable(len: usize) -> Pages {
    let (edge, flags) = (FILE_END as *mut c_void, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the address is only a hint, so this replaces nothing.
    assert_eq!(unsafe { libc::mmap(edge, len, PROT_READ | PROT_WRITE, flags, -1, 0) }, edge);
    Pages { start: (FILE_END - len / 2) as *mut u8, len }
}
