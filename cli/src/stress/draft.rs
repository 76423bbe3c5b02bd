//! A data message that is about to be sent, and the kinds of buffer that it can be written to.

use fastbox::{Buf, Pool, Result};

use super::contents::Contents;

/// The length of the longest message.
pub const MAX_LEN: usize = 17 << 20;

/// A buffer in which any message can be written or received. Only touched pages become resident.
pub fn scratch() -> Vec<u8> {
    vec![0; MAX_LEN + 8]
}

/// What a send that returned `Ok` promises.
#[derive(Clone, Copy)]
pub enum Sent {
    /// The message will arrive, even if the sender is killed now.
    Completed,
    /// The send was only started, and promises nothing until its completion is reported.
    Started,
}

/// A message whose bytes have not been written yet.
#[derive(Clone, Copy)]
pub struct Draft {
    contents: Contents,
    len: usize,
    is_torn: bool,
}

impl Draft {
    #[inline]
    pub fn new(contents: Contents, len: usize) -> Self {
        Self { contents, len, is_torn: false }
    }

    /// The same message with one wrong bit, for an injected bug. It must not be empty.
    pub fn torn(self) -> Self {
        Self { is_torn: true, ..self }
    }

    /// Another message of the same flow and length, for an injected bug.
    pub fn renumbered(self, number: u64) -> Self {
        Self { contents: Contents { number, ..self.contents }, ..self }
    }

    #[inline]
    pub fn number(self) -> u64 {
        self.contents.number
    }

    #[inline]
    pub fn tag(self) -> u8 {
        self.contents.tag()
    }

    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline]
    pub fn write(self, bytes: &mut [u8]) {
        self.contents.write(bytes);
        if self.is_torn {
            bytes[self.len - 1] ^= 1;
        }
    }

    /// Writes the message into `scratch`, at an offset that varies so that every alignment occurs.
    #[inline]
    pub fn in_scratch(self, scratch: &mut [u8]) -> (u8, &[u8]) {
        let bytes = &mut scratch[self.number() as usize % 8..][..self.len];
        self.write(bytes);
        (self.tag(), bytes)
    }

    pub fn in_vec(self) -> (u8, Vec<u8>) {
        let mut bytes = vec![0; self.len];
        self.write(&mut bytes);
        (self.tag(), bytes)
    }

    pub fn in_pool(self, pool: &Pool) -> Result<Buf> {
        let mut buffer = pool.alloc(self.len)?;
        self.write(&mut buffer);
        Ok(buffer.freeze())
    }
}
