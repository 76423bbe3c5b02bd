//! Request numbers and their arguments, which the hpc, openucx and Cray-HPE drivers share.

use std::mem::offset_of;

/// The number that `_IO('x', index)` gives on this architecture.
const fn request(index: u32) -> u32 {
    libc::_IO(b'x' as u32, index) as u32
}

/// Takes nothing, and returns the driver's version.
pub const CMD_VERSION: u32 = request(0);
/// Takes a [`Make`].
pub const CMD_MAKE: u32 = request(1);
/// Takes a [`Remove`].
pub const CMD_REMOVE: u32 = request(2);
/// Takes a [`Get`].
pub const CMD_GET: u32 = request(3);
/// Takes a [`Release`].
pub const CMD_RELEASE: u32 = request(4);
/// Takes an [`Attach`].
pub const CMD_ATTACH: u32 = request(5);
/// Takes a [`Detach`].
pub const CMD_DETACH: u32 = request(6);
/// Takes nothing.
pub const CMD_FORK_BEGIN: u32 = request(7);
/// Takes nothing.
pub const CMD_FORK_END: u32 = request(8);

/// The only permit type: the permit value is a file mode.
pub const PERMIT_MODE: i32 = 1;
/// The `errno` for a process that has not opened the device itself, such as a forked child.
pub const ERRNO_NOPROC: i32 = 2004;

/// Offers a range of the caller's address space.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(8))]
pub struct Make {
    /// Where the range starts.
    pub vaddr: u64,
    /// Its length in bytes.
    pub size: u64,
    /// Always [`PERMIT_MODE`].
    pub permit_type: i32,
    /// Unused.
    pub padding: u32,
    /// Who may use the segment, as a file mode.
    pub permit_value: u64,
    /// Out: the new segment.
    pub segid: i64,
}

/// Withdraws a segment.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(8))]
pub struct Remove {
    /// One of the caller's segments.
    pub segid: i64,
}

/// Asks for a permit to use a segment.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(8))]
pub struct Get {
    /// The segment.
    pub segid: i64,
    /// [`RDONLY`](crate::RDONLY) or [`RDWR`](crate::RDWR).
    pub flags: i32,
    /// Always [`PERMIT_MODE`].
    pub permit_type: i32,
    /// Always 0.
    pub permit_value: u64,
    /// Out: the new permit.
    pub apid: i64,
}

/// Gives up a permit.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(8))]
pub struct Release {
    /// One of the caller's permits.
    pub apid: i64,
}

/// Maps part of a segment.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(8))]
pub struct Attach {
    /// The permit for the segment.
    pub apid: i64,
    /// Where the part starts within the segment.
    pub offset: i64,
    /// Its length in bytes.
    pub size: u64,
    /// In: where to map it, or 0 for anywhere. Out: where it is.
    pub vaddr: u64,
    /// The device's descriptor.
    pub fd: i32,
    /// Always 0.
    pub flags: i32,
}

/// Unmaps an attachment.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(8))]
pub struct Detach {
    /// Where it is mapped.
    pub vaddr: u64,
}

macro_rules! check_layout {
    ($name:ty, $size:literal, $($field:ident @ $offset:literal),+) => {
        const _: () = {
            assert!(size_of::<$name>() == $size && align_of::<$name>() == 8);
            $(assert!(offset_of!($name, $field) == $offset);)+
        };
    };
}

check_layout!(Make, 40, vaddr @ 0, size @ 8, permit_type @ 16, permit_value @ 24, segid @ 32);
check_layout!(Remove, 8, segid @ 0);
check_layout!(Get, 32, segid @ 0, flags @ 8, permit_type @ 12, permit_value @ 16, apid @ 24);
check_layout!(Release, 8, apid @ 0);
check_layout!(Attach, 40, apid @ 0, offset @ 8, size @ 16, vaddr @ 24, fd @ 32, flags @ 36);
check_layout!(Detach, 8, vaddr @ 0);

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
const _: () = assert!(CMD_VERSION == 0x7800 && CMD_FORK_END == 0x7808);
