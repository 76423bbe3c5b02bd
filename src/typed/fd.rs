//! A descriptor as a field of a value.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::attachments::{deserialize_fds, serialize_fds};
use crate::error::Error;

/// A descriptor that can be [a field of a value](super#buffers-and-descriptors-as-fields).
///
/// The receiver gets a duplicate, which is close-on-exec. As after `dup`, both share the file's
/// offset and flags. Dropping it closes it.
///
/// ```
/// use fastbox::typed::{Fd, channel};
/// use std::io::{Write, pipe, read_to_string, PipeWriter};
///
/// let (sender, mut receiver) = channel::<(String, Fd)>()?;
/// let (reader, writer) = pipe()?;
/// sender.send(&("hello".to_owned(), Fd::new(writer)))?;
///
/// let (text, fd) = receiver.recv()?;
/// PipeWriter::from(fd.into_inner()).write_all(text.as_bytes())?;
/// assert_eq!(read_to_string(reader)?, "hello");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Fd(OwnedFd);

impl Fd {
    /// Takes a file, a socket, an end of a pipe, or anything else that owns a descriptor.
    pub fn new(fd: impl Into<OwnedFd>) -> Self {
        Self(fd.into())
    }

    /// The descriptor, of which `File::from` and its like make a file again.
    pub fn into_inner(self) -> OwnedFd {
        self.0
    }
}

impl From<OwnedFd> for Fd {
    fn from(fd: OwnedFd) -> Self {
        Self(fd)
    }
}

impl From<Fd> for OwnedFd {
    fn from(fd: Fd) -> Self {
        fd.0
    }
}

impl AsFd for Fd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsRawFd for Fd {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

const NAME: &str = "$fastbox::Fd";

impl Serialize for Fd {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // The send needs its own, since a `Serialize` may drop a field as soon as it is encoded.
        let failed = |cause| Error::os("duplicate a descriptor for a message", cause);
        serialize_fds(NAME, serializer, || Ok([self.0.try_clone().map_err(failed)?]))
    }
}

impl<'de> Deserialize<'de> for Fd {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_fds(NAME, deserializer, |[fd]| Ok(Self(fd)))
    }
}
