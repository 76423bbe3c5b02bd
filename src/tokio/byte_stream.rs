//! An async link as a stream of bytes.

use std::fmt;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_sink::Sink;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{Link, Receiver, Sender};
use crate::byte_stream::pieces::{self, Leftover};
use crate::sys::Credentials;

/// A [`Link`] that is read and written like a socket: the async form of [`crate::ByteStream`].
///
/// `shutdown` closes the direction that this side writes, and leaves the other open.
#[derive(Debug)]
pub struct ByteStream {
    writer: ByteWriter,
    reader: ByteReader,
}

impl ByteStream {
    /// The two directions, each of which can go to a task of its own and be dropped on its own.
    pub fn split(self) -> (ByteWriter, ByteReader) {
        (self.writer, self.reader)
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

/// The reading half of a [`ByteStream`]. Dropping it closes this direction.
pub struct ByteReader {
    receiver: Receiver,
    leftover: Leftover,
}

impl From<Receiver> for ByteReader {
    fn from(receiver: Receiver) -> Self {
        Self { receiver, leftover: Leftover::default() }
    }
}

impl AsyncRead for ByteReader {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { receiver, leftover } = self.get_mut();
        // SAFETY: only initialised bytes are written to it.
        let room = unsafe { buffer.unfilled_mut() };
        let len = ready!(receiver.poll(context, |half| leftover.read(half, room, Duration::ZERO)))?;
        // SAFETY: the read has written that many.
        unsafe { buffer.assume_init(len) };
        buffer.advance(len);
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for ByteStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.reader).poll_read(context, buffer)
    }
}

impl fmt::Debug for ByteReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ByteReader").field("receiver", &self.receiver).finish_non_exhaustive()
    }
}

/// The writing half of a [`ByteStream`]. Dropping it closes this direction.
#[derive(Debug)]
pub struct ByteWriter {
    sender: Sender,
}

impl From<Sender> for ByteWriter {
    fn from(sender: Sender) -> Self {
        Self { sender }
    }
}

macro_rules! async_write {
    ($type:ty, $($sender:ident).+) => {
        impl AsyncWrite for $type {
            fn poll_write(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                bytes: &[u8],
            ) -> Poll<io::Result<usize>> {
                self.poll_write_vectored(context, &[IoSlice::new(bytes)])
            }

            fn poll_write_vectored(
                mut self: Pin<&mut Self>,
                context: &mut Context<'_>,
                slices: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                let attempt = |half: &mut _| pieces::write(half, slices, Duration::ZERO);
                self.$($sender).+.poll(context, attempt).map_err(Into::into)
            }

            fn is_write_vectored(&self) -> bool {
                true
            }

            fn poll_flush(
                mut self: Pin<&mut Self>,
                context: &mut Context<'_>,
            ) -> Poll<io::Result<()>> {
                // The sender may still keep an item from its time as a sink.
                let sender = Pin::new(&mut self.$($sender).+);
                Sink::<Vec<u8>>::poll_flush(sender, context).map_err(Into::into)
            }

            fn poll_shutdown(
                mut self: Pin<&mut Self>,
                context: &mut Context<'_>,
            ) -> Poll<io::Result<()>> {
                self.$($sender).+.poll(context, crate::Sender::close).map_err(Into::into)
            }
        }
    };
}

async_write!(ByteWriter, sender);
async_write!(ByteStream, writer.sender);
