//! A link as a stream of bytes.

pub(crate) mod pieces;

use std::fmt;
use std::io::{self, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::time::Duration;

use crate::error::{ErrorKind, Result};
use crate::link::{Link, Receiver, Sender};
use crate::sys::{Credentials, Deadline};
use crate::wait::pollable;
use pieces::Leftover;

/// A [`Link`] that is read and written like a socket.
///
/// What is written is there for the peer at once, so there is nothing to flush. A read gives 0 once
/// the peer has shut down or dropped its side. If its process ended without that, a read fails with
/// [`ConnectionReset`](io::ErrorKind::ConnectionReset), after the last byte.
///
/// ```
/// use fastbox::{ByteStream, Link};
/// use std::io::{Read, Write};
///
/// let (left, right) = Link::pair()?;
/// let (mut left, mut right) = (ByteStream::from(left), ByteStream::from(right));
/// write!(left, "{} bottles", 99)?;
/// left.shutdown()?;
/// let mut text = String::new();
/// right.read_to_string(&mut text)?;
/// assert_eq!(text, "99 bottles");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct ByteStream {
    writer: ByteWriter,
    reader: ByteReader,
}

impl ByteStream {
    /// The two directions, each of which can go to a thread of its own and be dropped on its own.
    pub fn split(self) -> (ByteWriter, ByteReader) {
        (self.writer, self.reader)
    }

    /// See [`ByteWriter::shutdown`].
    ///
    /// # Errors
    /// Only `Forked`.
    pub fn shutdown(&mut self) -> Result<()> {
        self.writer.shutdown()
    }

    /// Sets the timeout of both directions. See [`ByteReader::set_timeout`].
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.writer.set_timeout(timeout);
        self.reader.set_timeout(timeout);
    }

    /// Who the peer is.
    pub fn credentials(&self) -> Credentials {
        self.writer.sender.credentials()
    }
}

impl From<Link> for ByteStream {
    fn from(link: Link) -> Self {
        let (sender, receiver) = link.split();
        Self { writer: sender.into(), reader: receiver.into() }
    }
}

impl Read for ByteStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer)
    }
}

impl Write for ByteStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes)
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.writer.write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The writing half of a [`ByteStream`]. Dropping it closes this direction.
#[derive(Debug)]
pub struct ByteWriter {
    sender: Sender,
    timeout: Duration,
}

impl ByteWriter {
    /// Closes this direction: the peer reads what was written, and then the end. Writes fail with
    /// [`BrokenPipe`](io::ErrorKind::BrokenPipe) from now on. The other direction stays open.
    ///
    /// # Errors
    /// Only `Forked`.
    pub fn shutdown(&mut self) -> Result<()> {
        self.sender.close()
    }

    /// How long a write waits for room. See [`ByteReader::set_timeout`].
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    /// See [`Sender::arm`].
    pub fn arm(&mut self) -> bool {
        self.sender.arm()
    }
}

impl From<Sender> for ByteWriter {
    fn from(sender: Sender) -> Self {
        Self { sender, timeout: Duration::MAX }
    }
}

impl Write for ByteWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        Ok(pieces::write(&mut self.sender, slices, self.timeout)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The reading half of a [`ByteStream`]. Dropping it closes this direction.
pub struct ByteReader {
    receiver: Receiver,
    leftover: Leftover,
    timeout: Duration,
}

impl ByteReader {
    /// How long a read waits for its first byte, before it fails with `TimedOut`. With zero it does
    /// not block, and fails with `WouldBlock`. The default is `Duration::MAX`.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    /// See [`Receiver::arm`].
    pub fn arm(&mut self) -> bool {
        self.leftover.is_empty() && self.receiver.arm()
    }
}

impl From<Receiver> for ByteReader {
    fn from(receiver: Receiver) -> Self {
        Self { receiver, leftover: Leftover::default(), timeout: Duration::MAX }
    }
}

impl Read for ByteReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // SAFETY: only initialised bytes are written to it.
        let room = unsafe { &mut *(&raw mut *buffer as *mut [MaybeUninit<u8>]) };
        let (mut timeout, mut deadline) = (self.timeout, None);
        loop {
            match self.leftover.read(&mut self.receiver, room, timeout) {
                // An empty message has no byte to return, so the wait goes on for the time left.
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let deadline = *deadline.get_or_insert_with(|| Deadline::after(timeout));
                    deadline.check()?;
                    timeout = deadline.remaining().unwrap_or(Duration::MAX);
                }
                read => return Ok(read?),
            }
        }
    }
}

pollable!(ByteWriter, |writer| writer.sender.event_loop_descriptor());
pollable!(ByteReader, |reader| reader.receiver.event_loop_descriptor());

impl fmt::Debug for ByteReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ByteReader").field("receiver", &self.receiver).finish_non_exhaustive()
    }
}
