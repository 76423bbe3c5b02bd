#![doc = include_str!("../README.md")]
#![cfg(target_os = "linux")]

pub mod abi;
mod device;

use std::{io, ptr};

/// Names a segment, to any process on the machine. It is positive.
pub type SegmentId = i64;
/// Names a permit to use a segment, within the process that got it.
pub type PermitId = i64;

/// Asks [`get`] for the right to read. The driver attaches nothing through such a permit.
pub const RDONLY: i32 = 1;
/// Asks [`get`] for the right to read and write.
pub const RDWR: i32 = 2;
/// As the size for [`make`] at address 0: the whole address space.
pub const MAXADDR_SIZE: usize = usize::MAX;

/// Opens the device if this process has not yet. Every other call does so too.
pub fn open() -> io::Result<()> {
    device::descriptor().map(drop)
}

/// The driver's version: 0x27004 is 2.7.4.
pub fn version() -> io::Result<u32> {
    // SAFETY: the request takes no argument.
    unsafe { device::ioctl(abi::CMD_VERSION, ptr::null_mut()) }.map(|version| version as u32)
}

/// Offers `size` bytes at `address`, both multiples of the page size, to the users that the file
/// mode `mode` admits. Like a debugger, they can then read and write whatever is mapped there.
pub fn make(address: usize, size: usize, mode: u32) -> io::Result<SegmentId> {
    let mut make = abi::Make {
        vaddr: address as u64,
        size: size as u64,
        permit_type: abi::PERMIT_MODE,
        permit_value: mode.into(),
        ..Default::default()
    };
    // SAFETY: the argument fits the request, which changes no mapping.
    unsafe { device::ioctl(abi::CMD_MAKE, (&raw mut make).cast()) }?;
    Ok(make.segid)
}

/// Withdraws a segment of this process. From then on, its attachments raise `SIGBUS`.
pub fn remove(segment: SegmentId) -> io::Result<()> {
    let mut remove = abi::Remove { segid: segment };
    // SAFETY: the argument fits the request, which unmaps nothing.
    unsafe { device::ioctl(abi::CMD_REMOVE, (&raw mut remove).cast()) }.map(drop)
}

/// Asks for a permit to use a segment. `flags` is [`RDONLY`] or [`RDWR`].
pub fn get(segment: SegmentId, flags: i32) -> io::Result<PermitId> {
    let mut get =
        abi::Get { segid: segment, flags, permit_type: abi::PERMIT_MODE, ..Default::default() };
    // SAFETY: the argument fits the request, which changes no mapping.
    unsafe { device::ioctl(abi::CMD_GET, (&raw mut get).cast()) }?;
    Ok(get.apid)
}

/// Gives up a permit, and detaches all that was attached through it.
///
/// # Safety
/// Nothing may use those attachments afterwards.
pub unsafe fn release(permit: PermitId) -> io::Result<()> {
    let mut release = abi::Release { apid: permit };
    // SAFETY: the argument fits the request, and the caller is done with what it unmaps.
    unsafe { device::ioctl(abi::CMD_RELEASE, (&raw mut release).cast()) }.map(drop)
}

/// Maps `size` bytes of a segment from `offset`, a multiple of the page size. Each page is looked
/// up when it is first touched, so the owner need not have all of them mapped.
pub fn attach(permit: PermitId, offset: usize, size: usize) -> io::Result<*mut u8> {
    // SAFETY: without an address, the kernel picks one that is free.
    unsafe { attach_at(permit, offset, size, ptr::null_mut()) }
}

/// Like [`attach`], but at the page-aligned `address`, unless that is null.
///
/// # Safety
/// As with `MAP_FIXED`, whatever is mapped there is replaced, so nothing may still use it.
pub unsafe fn attach_at(
    permit: PermitId,
    offset: usize,
    size: usize,
    address: *mut u8,
) -> io::Result<*mut u8> {
    let mut attach = abi::Attach {
        apid: permit,
        offset: offset as i64,
        size: size as u64,
        vaddr: address.addr() as u64,
        fd: device::descriptor()?,
        flags: 0,
    };
    // SAFETY: the argument fits the request, and the caller vouches for the address.
    unsafe { device::ioctl(abi::CMD_ATTACH, (&raw mut attach).cast()) }?;
    Ok(ptr::with_exposed_provenance_mut(attach.vaddr as usize))
}

/// Unmaps the attachment at `address`.
///
/// # Safety
/// Nothing may use the attachment afterwards.
pub unsafe fn detach(address: *mut u8) -> io::Result<()> {
    let mut detach = abi::Detach { vaddr: address.addr() as u64 };
    // SAFETY: the argument fits the request, and the caller is done with what it unmaps.
    unsafe { device::ioctl(abi::CMD_DETACH, (&raw mut detach).cast()) }.map(drop)
}

/// Before a fork: takes back the pages that others have attached, and makes their accesses wait
/// until [`fork_end`].
pub fn fork_begin() -> io::Result<()> {
    // SAFETY: the request takes no argument.
    unsafe { device::ioctl(abi::CMD_FORK_BEGIN, ptr::null_mut()) }.map(drop)
}

/// In the parent after a fork: lets the accesses go on that [`fork_begin`] held up.
pub fn fork_end() -> io::Result<()> {
    // SAFETY: the request takes no argument.
    unsafe { device::ioctl(abi::CMD_FORK_END, ptr::null_mut()) }.map(drop)
}
