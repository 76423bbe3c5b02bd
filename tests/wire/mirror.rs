//! A peer that hands back whatever it is sent, and keeps a copy.
//!
//! A side that meets it takes its own segment for the peer's. So one segment holds both halves of a
//! real conversation, and the test has its descriptor.

use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::net::UnixStream;

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};

/// A hello or a notice.
pub struct Packet {
    pub words: Vec<u64>,
    pub files: Vec<File>,
}

/// The next `count` words, or `None` after a hang-up.
pub fn receive(socket: &impl AsRawFd, count: usize, flags: MsgFlags) -> Option<Packet> {
    let (mut words, mut space) = (vec![0u64; count], nix::cmsg_space!([i32; 2]));
    let mut room = [IoSliceMut::new(bytemuck::cast_slice_mut(&mut words))];
    let flags = flags | MsgFlags::MSG_CMSG_CLOEXEC;
    let received = recvmsg::<()>(socket.as_raw_fd(), &mut room, Some(&mut space), flags).ok()?;
    let mut files = Vec::new();
    for message in received.cmsgs().unwrap() {
        if let ControlMessageOwned::ScmRights(descriptors) = message {
            // SAFETY: the kernel has just made them, for this call alone.
            files.extend(descriptors.into_iter().map(|fd| unsafe { File::from_raw_fd(fd) }));
        }
    }
    (received.bytes == count * 8).then_some(Packet { words, files })
}

fn send(socket: &UnixStream, packet: &Packet) -> nix::Result<usize> {
    let descriptors: Vec<_> = packet.files.iter().map(File::as_raw_fd).collect();
    let bytes = [IoSlice::new(bytemuck::cast_slice(&packet.words))];
    let rights = [ControlMessage::ScmRights(&descriptors)];
    sendmsg::<()>(socket.as_raw_fd(), &bytes, &rights, MsgFlags::MSG_NOSIGNAL, None)
}

/// Answers a hello with itself, but with no capabilities beyond these bits. An endpoint gets
/// another address, or it would know itself.
pub fn reflect_hello(socket: &UnixStream, capabilities: u64) -> Packet {
    let mut hello = receive(socket, 16, MsgFlags::empty()).expect("a hello");
    hello.words[14] &= capabilities;
    hello.words[15] = 0;
    let change = u64::from(hello.words[10] != 0);
    hello.words[10] ^= change;
    send(socket, &hello).unwrap();
    hello.words[10] ^= change;
    hello
}

/// Hands back notices until the other side hangs up. It keeps those with descriptors, which would
/// race with the records that need them.
pub fn reflect_notices(socket: &UnixStream) -> Vec<Packet> {
    std::iter::from_fn(|| receive(socket, 2, MsgFlags::empty()))
        .inspect(|notice| {
            if notice.files.is_empty() {
                // The last ones find nobody.
                let _ = send(socket, notice);
            }
        })
        .collect()
}
