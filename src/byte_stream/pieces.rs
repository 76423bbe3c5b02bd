//! Bytes as a run of messages, for the blocking and the async stream alike.
//!
//! A write is cut into messages that are one record each, so it can stop after any of them, and the
//! reader copies them straight from the ring. The stream has no framing of its own: any messages
//! can be read as one.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::time::Duration;

use crate::channel::MessageRef;
use crate::error::{ErrorKind, Result};
use crate::link::{Receiver, Sender};
use crate::sys::cpu;

/// The most bytes in one call, so that a task gives up its thread now and then.
const TURN: usize = 256 << 10;
/// The most slices in one message.
const SLICES: usize = 16;

/// Writes a start of `slices`. Only the first message waits.
pub(crate) fn write(
    sender: &mut Sender,
    slices: &[IoSlice<'_>],
    mut timeout: Duration,
) -> Result<usize> {
    let longest = sender.limits().in_place().max(1);
    let mut slices = slices.iter().map(|slice| &**slice).filter(|slice| !slice.is_empty());
    let (mut rest, mut written) = (slices.next().unwrap_or_default(), 0);
    while !rest.is_empty() && written < TURN {
        let (mut parts, mut count, mut len) = ([IoSlice::new(&[]); SLICES], 0, 0);
        while !rest.is_empty() && count < SLICES && len < longest {
            let (part, after) = rest.split_at(rest.len().min(longest - len));
            parts[count] = IoSlice::new(part);
            (count, len) = (count + 1, len + part.len());
            rest = if after.is_empty() { slices.next().unwrap_or_default() } else { after };
        }
        let sent = match &parts[..count] {
            [whole] => sender.send_timeout(&**whole, timeout),
            parts => sender.send_timeout(parts, timeout),
        };
        match sent {
            Ok(()) => (written, timeout) = (written + len, Duration::ZERO),
            Err(error) if written == 0 => return Err(error),
            // The next call meets the error again.
            Err(_) => break,
        }
    }
    Ok(written)
}

/// What is left of a message that did not fit its reader's buffer.
#[derive(Default)]
pub(crate) struct Leftover {
    bytes: Vec<u8>,
    taken: usize,
}

impl Leftover {
    pub(crate) fn is_empty(&self) -> bool {
        self.taken == self.bytes.len()
    }

    /// Initialises a start of `room`, and returns its length, which is 0 at the end of the stream.
    /// Only the first message is waited for. If that is empty, this says `WouldBlock`.
    pub(crate) fn read(
        &mut self,
        receiver: &mut Receiver,
        room: &mut [MaybeUninit<u8>],
        timeout: Duration,
    ) -> Result<usize> {
        let mut filled = if self.is_empty() && !room.is_empty() {
            match receiver.recv_with_timeout(timeout, |next| self.split(next, room)) {
                Ok(0) => return Err(ErrorKind::WouldBlock.into()),
                Err(end) if end.kind() == ErrorKind::Closed => return Ok(0),
                first => first?,
            }
        } else {
            self.take(room)
        };
        // An error here comes up again in the next call.
        while filled < room.len().min(TURN)
            && let Ok(next) = receiver.peek_timeout(Duration::ZERO)
            && (1..=room.len() - filled).contains(&next.len())
            && let Ok(len) = receiver
                .recv_with_timeout(Duration::ZERO, |next| self.split(next, &mut room[filled..]))
        {
            filled += len;
        }
        Ok(filled)
    }

    fn take(&mut self, room: &mut [MaybeUninit<u8>]) -> usize {
        let len = copy_start(&self.bytes[self.taken..], room);
        self.taken += len;
        if self.is_empty() {
            self.taken = 0;
            self.bytes.clear();
            self.bytes.shrink_to(TURN);
        }
        len
    }

    #[inline]
    fn split(&mut self, message: MessageRef<'_>, room: &mut [MaybeUninit<u8>]) -> usize {
        let mut filled = 0;
        for part in [message.header(), &message].into_iter().filter(|part| !part.is_empty()) {
            let len = copy_start(part, &mut room[filled..]);
            self.bytes.extend_from_slice(&part[len..]);
            filled += len;
        }
        filled
    }
}

/// Copies as much as fits, and returns how much that is.
#[inline]
fn copy_start(bytes: &[u8], room: &mut [MaybeUninit<u8>]) -> usize {
    let len = bytes.len().min(room.len());
    // SAFETY: both have that length, and `room` is exclusive.
    unsafe { cpu::copy(bytes.as_ptr(), room.as_mut_ptr().cast(), len) };
    len
}
