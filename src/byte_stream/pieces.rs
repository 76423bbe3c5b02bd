//! Bytes as a run of messages, for the blocking and the async stream alike.
//!
//! A write is cut into messages that are one record each, so it can stop after any of them, and the
//! reader copies them straight from the ring. The stream adds no framing, so any sequence of messages
//! can be read as a stream.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::time::Duration;

use crate::channel::MessageRef;
use crate::error::{ErrorKind, Result};
use crate::link::{Receiver, Sender};
use crate::sys::cpu;
use crate::tuning::{STREAM_BYTES_PER_CALL, STREAM_SLICES};

/// Writes a prefix of `slices`, and returns its length. It waits only for room for the first
/// message.
pub(crate) fn write(
    sender: &mut Sender,
    slices: &[IoSlice<'_>],
    mut timeout: Duration,
) -> Result<usize> {
    let longest = sender.limits().in_place().max(1);
    let mut slices = slices.iter().map(|slice| &**slice).filter(|slice| !slice.is_empty());
    let (mut rest, mut written) = (slices.next().unwrap_or_default(), 0);
    while !rest.is_empty() && written < STREAM_BYTES_PER_CALL {
        let (mut parts, mut count, mut len) = ([IoSlice::new(&[]); STREAM_SLICES], 0, 0);
        while !rest.is_empty() && count < STREAM_SLICES && len < longest {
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

    /// Fills a prefix of `buffer`, and returns its length, which is 0 at the end of the stream.
    /// Only the first message is waited for. If that is empty, this says `WouldBlock`.
    pub(crate) fn read(
        &mut self,
        receiver: &mut Receiver,
        buffer: &mut [MaybeUninit<u8>],
        timeout: Duration,
    ) -> Result<usize> {
        let mut filled = if self.is_empty() && !buffer.is_empty() {
            match receiver.recv_with_timeout(timeout, |next| self.split(next, buffer)) {
                Ok(0) => return Err(ErrorKind::WouldBlock.into()),
                Err(end) if end.kind() == ErrorKind::Closed => return Ok(0),
                first => first?,
            }
        } else {
            self.take(buffer)
        };
        // An error here comes up again in the next call.
        while filled < buffer.len().min(STREAM_BYTES_PER_CALL)
            && let Ok(next) = receiver.peek_timeout(Duration::ZERO)
            && (1..=buffer.len() - filled).contains(&next.len())
            && let Ok(len) = receiver
                .recv_with_timeout(Duration::ZERO, |next| self.split(next, &mut buffer[filled..]))
        {
            filled += len;
        }
        Ok(filled)
    }

    /// Moves bytes that were kept to `buffer`.
    fn take(&mut self, buffer: &mut [MaybeUninit<u8>]) -> usize {
        let len = copy_prefix(&self.bytes[self.taken..], buffer);
        self.taken += len;
        if self.is_empty() {
            self.taken = 0;
            self.bytes.clear();
            self.bytes.shrink_to(STREAM_BYTES_PER_CALL);
        }
        len
    }

    /// Copies a message to `buffer`, and keeps what does not fit.
    #[inline]
    fn split(&mut self, message: MessageRef<'_>, buffer: &mut [MaybeUninit<u8>]) -> usize {
        let mut filled = 0;
        for part in [message.header(), &message].into_iter().filter(|part| !part.is_empty()) {
            let len = copy_prefix(part, &mut buffer[filled..]);
            self.bytes.extend_from_slice(&part[len..]);
            filled += len;
        }
        filled
    }
}

/// Copies as much as fits, and returns how much that is.
#[inline]
fn copy_prefix(bytes: &[u8], buffer: &mut [MaybeUninit<u8>]) -> usize {
    let len = bytes.len().min(buffer.len());
    // SAFETY: both have that length, and `buffer` is exclusive.
    unsafe { cpu::copy(bytes.as_ptr(), buffer.as_mut_ptr().cast(), len) };
    len
}
