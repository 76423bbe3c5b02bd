//! Shared memory for replies that find no room in the ring, because their client is behind.
//!
//! Replies are written one after another into a file. When that is full, the next file is at least
//! twice as large, so any number of replies need only a few descriptors in the socket. The client
//! copies each reply out, and the server gives the memory back once all have been read.

use crate::channel::{Message, Parts};
use crate::connection::PeerSocket;
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{Mapping, Protection, Sent, SharedFile, Socket, page_size};
use crate::tuning::SMALLEST_OVERFLOW_FILE;
use crate::wire::notice::Notice;
use crate::wire::rpc::Extent;

/// The server's side.
#[derive(Default)]
pub(super) struct OverflowWriter {
    /// The number of the present file.
    serial: u64,
    file: Option<Mapping>,
    used: usize,
}

impl OverflowWriter {
    /// Copies a reply, and says where it lies. A new file's descriptor is sent on `socket`.
    pub(super) fn write(&mut self, parts: &Parts<'_>, socket: &Socket) -> Result<Extent> {
        let (len, header_len) = (parts.len(), parts.header.len());
        let file = match &self.file {
            Some(file) if len <= file.len() - self.used => file,
            _ => self.open(len, socket)?,
        }
        .clone();
        let offset = self.used;
        // SAFETY: the range lies in the file, and the client has not been told of it yet.
        parts.gather(|at, run| unsafe { file.write(offset + at, run) });
        self.used += len;
        let (body_len, alignment) = (len - header_len, parts.body_alignment());
        Ok(Extent { file: self.serial, offset, header_len, body_len, alignment })
    }

    fn open(&mut self, len: usize, socket: &Socket) -> Result<&Mapping> {
        let least = self.file.as_ref().map_or(SMALLEST_OVERFLOW_FILE, |file| 2 * file.len());
        let size = len.max(least).next_multiple_of(page_size());
        let file = SharedFile::create(c"fastbox-replies", size, None)?;
        let mapping = file.map_writable()?;
        match socket.send(&Notice::Region(self.serial + 1).encode(), &[file.descriptor()])? {
            Sent::Done => {}
            Sent::HungUp => return Err(ErrorKind::PeerDied.into()),
            Sent::Later => return Err(too_many_descriptors()),
        }
        (self.serial, self.used) = (self.serial + 1, 0);
        Ok(self.file.insert(mapping))
    }

    /// Gives the memory back.
    ///
    /// # Safety
    /// The client has read all that was written.
    pub(super) unsafe fn release(&mut self) {
        if let Some(file) = self.file.take() {
            // SAFETY: the caller's contract. The client keeps the file mapped, but empty.
            unsafe { file.discard(0, file.len()) };
        }
    }
}

pub(super) fn too_many_descriptors() -> Error {
    let text = "the reply was not sent: the client has not read the buffers and descriptors of \
                earlier replies, or this user has more descriptors in flight than RLIMIT_NOFILE \
                allows; hold fewer requests at once, or raise that limit (ulimit -n)";
    Error::new(ErrorKind::LimitReached, text)
}

/// The client's side: the file that the last such reply lay in.
#[derive(Default)]
pub(super) struct OverflowReader(Option<(u64, Mapping)>);

impl OverflowReader {
    /// Copies a reply out. After `LimitReached` this can be tried again.
    pub(super) fn read(&mut self, tag: u8, at: Extent, socket: &mut PeerSocket) -> Result<Message> {
        let file = match self.0.take().filter(|(serial, _)| *serial == at.file) {
            Some(known) => known,
            None => socket.open(Notice::Region(at.file), |descriptors| {
                Ok((at.file, SharedFile::map_from_peer(&descriptors[0], Protection::ReadOnly)?))
            })?,
        };
        let (_, file) = self.0.insert(file);
        let len = at.header_len.saturating_add(at.body_len);
        if at.offset.saturating_add(len) > file.len() {
            return Err(Error::corrupt("a reply that lies outside its file"));
        }
        // SAFETY: the server leaves these bytes alone until this side reports that it has read them.
        let (header, body) = unsafe { file.slice(at.offset, len) }.split_at(at.header_len);
        Message::copy_of(tag, header, body, at.alignment)
    }
}
