//! The layout of a pickled object in a message.
//!
//! | bytes | hold |
//! |---|---|
//! | any | each out-of-band buffer, at a multiple of 64 |
//! | any | the pickle |
//! | 16 for each buffer | its offset and its length |
//! | 8, 4, 4 | the length of the pickle, the count of buffers, and [`MAGIC`] |
//!
//! The description comes last, so that an array can be made first and the rest put behind it.

use std::ops::Range;

use fastbox::ErrorKind;

use crate::error::{Failure, Result};

pub const TAG: u8 = 255;
const MAGIC: [u8; 4] = *b"fbP5";
const ENTRY_LEN: usize = 16;
pub const FOOTER_LEN: usize = 16;
const ALIGNMENT: usize = 64;

pub struct Frame {
    pub buffers: Vec<Range<usize>>,
    pub pickle: Range<usize>,
}

impl Frame {
    /// Places buffers of these lengths in their order, except that the one at `first` starts the frame.
    pub fn plan(lengths: &[usize], first: Option<usize>, pickle_len: usize) -> Result<Self> {
        // Broadcast arrays take no memory, so their lengths may add up to anything.
        if lengths.iter().fold(pickle_len, |sum, len| sum.saturating_add(*len)) > usize::MAX / 4 {
            return Err(Failure::new(ErrorKind::TooLarge, "no memory could hold these arrays"));
        }
        let mut end = first.map_or(0, |index| lengths[index]);
        let place = |(index, &len)| {
            if first == Some(index) {
                return 0..len;
            }
            let start = end.next_multiple_of(ALIGNMENT);
            end = start + len;
            start..end
        };
        let buffers = lengths.iter().enumerate().map(place).collect();
        Ok(Self { buffers, pickle: end..end + pickle_len })
    }

    pub fn len(&self) -> usize {
        self.pickle.end + self.buffers.len() * ENTRY_LEN + FOOTER_LEN
    }

    /// Appends all that follows the pickle.
    pub fn describe(&self, bytes: &mut Vec<u8>) {
        let entries = self.buffers.iter().flat_map(|range| [range.start, range.len()]);
        for word in entries.chain([self.pickle.len()]) {
            bytes.extend_from_slice(&(word as u64).to_le_bytes());
        }
        bytes.extend_from_slice(&(self.buffers.len() as u32).to_le_bytes());
        bytes.extend_from_slice(&MAGIC);
    }

    /// `None` if the message is only bytes.
    #[inline]
    pub fn parse(message: &fastbox::Message) -> Result<Option<Self>> {
        let Some(bytes) = message.strip_suffix(&MAGIC).filter(|_| message.tag() == TAG) else {
            return Ok(None);
        };
        let text = "a pickled message has parts that lie outside it; its sender is faulty";
        Self::read(bytes).map(Some).ok_or_else(|| Failure::new(ErrorKind::Corrupt, text))
    }

    fn read(bytes: &[u8]) -> Option<Self> {
        let word = |bytes: &[u8]| usize::try_from(u64::from_le_bytes(*bytes.first_chunk()?)).ok();
        let (bytes, count) = bytes.split_last_chunk()?;
        let (bytes, pickle_len) = bytes.split_last_chunk::<8>()?;
        let end = bytes.len().checked_sub(u32::from_le_bytes(*count) as usize * ENTRY_LEN)?;
        let start = end.checked_sub(word(pickle_len)?)?;
        let buffer = |entry: &[u8]| {
            let (offset, len) = (word(entry)?, word(&entry[8..])?);
            offset.checked_add(len).filter(|&end| end <= start).map(|end| offset..end)
        };
        let buffers = bytes[end..].chunks(ENTRY_LEN).map(buffer).collect::<Option<_>>()?;
        Some(Self { buffers, pickle: start..end })
    }
}
