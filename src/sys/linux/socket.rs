//! A Unix stream socket that never blocks, never raises `SIGPIPE` and never drops a descriptor.

use std::mem;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockType, UnixAddr, sockopt};

use super::cma::iovec;
use super::descriptor::{Descriptor, ForkLock};
use super::interruption::NoCancel;
use super::poller::poll;
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{Credentials, Deadline, Received, Sent};
use crate::tuning::DESCRIPTOR_PEEKS;

/// The most descriptors that the kernel passes in one write.
const MAX_DESCRIPTORS: usize = 253;
const SEND_FLAGS: MsgFlags = MsgFlags::MSG_DONTWAIT.union(MsgFlags::MSG_NOSIGNAL);

/// Room for the control messages of one call, aligned as the kernel needs.
type Control = [u64; 2 + MAX_DESCRIPTORS.div_ceil(2)];

#[derive(Debug)]
pub(crate) struct Socket(Descriptor);

impl Socket {
    pub(crate) fn pair() -> Result<(Self, Self)> {
        let mut lock = ForkLock::take();
        let (one, other) =
            socket::socketpair(AddressFamily::Unix, SockType::Stream, None, SockFlag::SOCK_CLOEXEC)
                .map_err(|cause| Error::os("make a socket pair", cause))?;
        Ok((Self(lock.list(one)), Self(lock.list(other))))
    }

    pub(super) fn new(descriptor: Descriptor) -> Self {
        Self(descriptor)
    }

    /// Takes over a socket that the program has passed in.
    pub(crate) fn from_user(fd: OwnedFd) -> Result<Self> {
        let adopt = || fcntl(&fd, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).map(|_| fd);
        Descriptor::open(adopt).map(Self).map_err(|cause| Error::os("adopt the socket", cause))
    }

    /// Checks that a descriptor which a peer has sent is the right kind of socket.
    pub(crate) fn from_peer(descriptor: Descriptor) -> Result<Self> {
        let kind = socket::getsockopt(&descriptor, sockopt::SockType);
        let name = socket::getsockname::<UnixAddr>(descriptor.as_fd().as_raw_fd());
        match kind.and_then(|kind| name.map(|_| kind)) {
            Ok(SockType::Stream) => Ok(Self(descriptor)),
            // `EINVAL` stands for another family, and `EBADF` for a descriptor that is only a path.
            Ok(_) | Err(Errno::ENOTSOCK | Errno::EINVAL | Errno::EBADF | Errno::EOPNOTSUPP) => {
                Err(Error::corrupt("a doorbell that is not a Unix stream socket"))
            }
            Err(cause) => Err(Error::os("examine the socket that the peer sent", cause)),
        }
    }

    pub(crate) fn descriptor(&self) -> &Descriptor {
        &self.0
    }

    /// A number that all copies of this end have, and that the other end does not.
    pub(crate) fn identity(&self) -> u64 {
        super::descriptor::socket_inode(self.raw()).unwrap_or(0)
    }

    fn raw(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }

    /// The process at the other end, or, for one of a pair, the process that made the pair.
    pub(crate) fn credentials(&self) -> Result<Credentials> {
        let found = socket::getsockopt(&self.0, sockopt::PeerCredentials)
            .map_err(|cause| Error::os("read the peer's credentials", cause))?;
        let pid = u32::try_from(found.pid()).ok().filter(|&pid| pid != 0);
        Ok(Credentials { pid, uid: found.uid(), gid: found.gid() })
    }

    /// Whether the kernel gives a process its own credentials as every peer's, as older releases of
    /// gVisor do. Linux gives no pid for a socket that has no peer.
    #[cold]
    pub(crate) fn reports_own_credentials() -> bool {
        let unconnected = Descriptor::open(|| {
            socket::socket(AddressFamily::Unix, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)
        });
        unconnected.is_ok_and(|socket| Self(socket).credentials().is_ok_and(|it| it.pid.is_some()))
    }

    /// Whether this came from `socketpair`, and not from `connect` or `accept`.
    pub(crate) fn is_one_of_a_pair(&self) -> bool {
        [socket::getsockname::<UnixAddr>(self.raw()), socket::getpeername(self.raw())]
            .iter()
            .all(|name| name.is_ok_and(|name| name.is_unnamed()))
    }

    /// Writes a few bytes, which the kernel takes whole or not at all.
    pub(crate) fn send(&self, bytes: &[u8], descriptors: &[&Descriptor]) -> Result<Sent> {
        self.send_with(bytes, descriptors, &[])
    }

    /// Like [`send`](Self::send), and also passes the user's descriptors, after the library's.
    pub(crate) fn send_with(
        &self,
        bytes: &[u8],
        descriptors: &[&Descriptor],
        users: &[BorrowedFd<'_>],
    ) -> Result<Sent> {
        let _no_cancel = NoCancel::begin();
        let all = descriptors.iter().map(|own| own.as_fd()).chain(users.iter().copied());
        let written = match all.collect::<Vec<_>>().as_slice() {
            [] => socket::send(self.raw(), bytes, SEND_FLAGS),
            all => self.send_with_rights(bytes, all),
        };
        match written {
            Ok(_) => Ok(Sent::Done),
            Err(Errno::EAGAIN | Errno::ETOOMANYREFS | Errno::EINTR) => Ok(Sent::Later),
            Err(Errno::EPIPE | Errno::ECONNRESET | Errno::ENOTCONN) => Ok(Sent::HungUp),
            Err(cause) => Err(Error::os("write to the peer's socket", cause)),
        }
    }

    // By hand, because nix builds the header in a `Vec<u8>`, which not every allocator aligns.
    fn send_with_rights(&self, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) -> nix::Result<usize> {
        assert!(descriptors.len() <= MAX_DESCRIPTORS);
        let (mut piece, mut control) = (iovec(bytes.as_ptr(), bytes.len()), [0; _]);
        let mut message = message_header(&mut piece, &mut control);
        let len = (descriptors.len() * size_of::<RawFd>()) as u32;
        // SAFETY: `control` has room for a header and that many descriptors. The kernel only reads
        // the buffers.
        let sent = unsafe {
            message.msg_controllen = libc::CMSG_SPACE(len) as _;
            let part = libc::CMSG_FIRSTHDR(&message);
            ((*part).cmsg_level, (*part).cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
            (*part).cmsg_len = libc::CMSG_LEN(len) as _;
            let fds = libc::CMSG_DATA(part).cast::<RawFd>();
            for (index, descriptor) in descriptors.iter().enumerate() {
                fds.add(index).write(descriptor.as_raw_fd());
            }
            libc::sendmsg(self.raw(), &message, SEND_FLAGS.bits())
        };
        Errno::result(sent).map(|len| len as usize)
    }

    /// Reads bytes, up to and including the first write that came with descriptors.
    ///
    /// At the descriptor limit, a plain read would succeed and drop the descriptors. So this first
    /// peeks, which yields copies of them, and reads only once it has them all. A peek that fills
    /// `bytes` may also yield the descriptors of a later write, which then arrive a second time.
    pub(crate) fn receive(&self, bytes: &mut [u8]) -> Result<Received> {
        let _no_cancel = NoCancel::begin();
        // Another thread may free a descriptor just after a peek found no room for one.
        let peeked = (0..DESCRIPTOR_PEEKS).find_map(|_| self.peek(bytes).transpose()).unwrap_or_else(|| {
            let text = "the kernel withheld a descriptor that the peer sent, though there is room \
                        for it; have this process's security policy (SELinux, AppArmor) allow it \
                        the peer's descriptors";
            Err(Error::new(ErrorKind::PermissionDenied, text).local())
        })?;
        if let Received::Bytes(len, _) = peeked {
            socket::recv(self.raw(), &mut bytes[..len], MsgFlags::MSG_DONTWAIT)
                .map_err(|cause| Error::os("read from the peer's socket", cause))?;
        }
        Ok(peeked)
    }

    /// `None` if the kernel withheld a descriptor for which there seems to be room.
    // By hand, because nix hides the descriptors of a truncated message, which would leak them.
    fn peek(&self, bytes: &mut [u8]) -> Result<Option<Received>> {
        let (mut piece, mut control) = (iovec(bytes.as_mut_ptr(), bytes.len()), [0; _]);
        let mut message = message_header(&mut piece, &mut control);
        let mut lock = ForkLock::take();
        let flags = libc::MSG_PEEK | libc::MSG_DONTWAIT | libc::MSG_CMSG_CLOEXEC;
        // SAFETY: `message` points at buffers of the lengths that it states.
        let len = match Errno::result(unsafe { libc::recvmsg(self.raw(), &mut message, flags) }) {
            Ok(0) | Err(Errno::ECONNRESET) => return Ok(Some(Received::HungUp)),
            Ok(len) => len as usize,
            Err(Errno::EAGAIN | Errno::EINTR) => return Ok(Some(Received::Nothing)),
            Err(cause) => return Err(Error::os("read from the peer's socket", cause)),
        };
        // SAFETY: the kernel has just filled `message`, and nothing else owns its descriptors.
        let fds = unsafe { take_descriptors(&message) };
        if message.msg_flags & libc::MSG_CTRUNC != 0 {
            // A descriptor is missing. Those that came are still open, so if one more can be opened
            // now, the descriptor limit was not the cause.
            return match self.0.as_fd().try_clone_to_owned() {
                Ok(_) => Ok(None),
                // A limit of three or less makes this call fail with `EINVAL`.
                Err(_) => Err(Error::os("receive a descriptor from the peer", Errno::EMFILE)),
            };
        }
        Ok(Some(Received::Bytes(len, fds.into_iter().map(|fd| lock.list(fd)).collect())))
    }

    /// Whether every copy of the other end is closed. This reads nothing.
    pub(crate) fn has_hung_up(&self) -> bool {
        let mut watched = [watch(self, libc::POLLRDHUP)];
        poll(&mut watched, Deadline::Now).is_ok() && watched[0].revents != 0
    }

    /// Sleeps until this socket is readable, or it or one of `others` hangs up. It may wake early.
    pub(crate) fn wait(&self, others: &[&Self], deadline: Deadline) -> Result<()> {
        let others = others.iter().map(|other| watch(other, libc::POLLRDHUP));
        poll(&mut others.chain([watch(self, libc::POLLIN)]).collect::<Vec<_>>(), deadline)
    }
}

/// A header for `sendmsg` or `recvmsg`. It points at both arguments, which must outlive its use.
fn message_header(piece: &mut libc::iovec, control: &mut Control) -> libc::msghdr {
    // SAFETY: `msghdr` is integers and pointers, for which zero is valid.
    let mut message: libc::msghdr = unsafe { mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (piece, 1);
    (message.msg_control, message.msg_controllen) =
        (control.as_mut_ptr().cast(), size_of::<Control>() as _);
    message
}

fn watch(socket: &Socket, events: libc::c_short) -> libc::pollfd {
    libc::pollfd { fd: socket.raw(), events, revents: 0 }
}

/// # Safety
/// `message` was filled by `recvmsg`, and its descriptors have no owner yet.
unsafe fn take_descriptors(message: &libc::msghdr) -> Vec<OwnedFd> {
    let mut fds = Vec::new();
    // SAFETY: the CMSG macros stay within the control buffer, whose lengths the kernel set.
    unsafe {
        let mut part = libc::CMSG_FIRSTHDR(message);
        while !part.is_null() {
            if ((*part).cmsg_level, (*part).cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS) {
                let count = ((*part).cmsg_len as usize - libc::CMSG_LEN(0) as usize) / 4;
                let first = libc::CMSG_DATA(part).cast::<RawFd>();
                fds.extend((0..count).map(|i| OwnedFd::from_raw_fd(first.add(i).read_unaligned())));
            }
            part = libc::CMSG_NXTHDR(message, part);
        }
    }
    fds
}
