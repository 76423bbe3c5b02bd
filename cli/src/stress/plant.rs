//! Bugs to plant between the test and the library, to show that the test would catch them.

use std::fs::File;

use super::burst::Draft;
use super::pattern::Pattern;

/// The message of a flood that is hit.
const VICTIM: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Plant {
    /// A send returns and sends nothing
    Lost,
    /// The last message before a close never arrives
    LostLast,
    /// One bit of a message is wrong
    Torn,
    /// One bit of a put is wrong
    TornPut,
    /// Two messages change places
    Reordered,
    /// A message is sent twice
    Doubled,
    /// A receiver is never woken
    Hang,
    /// Each link leaves a descriptor behind
    DescriptorLeak,
    /// Each link leaves some heap behind
    HeapLeak,
    /// Each link leaves a shared mapping behind
    MappingLeak,
}

impl Plant {
    /// Sends the message that is at `index` in its flood.
    pub fn missend(
        self,
        index: usize,
        draft: Draft,
        transmit: &mut dyn FnMut(Draft) -> fastbox::Result<bool>,
    ) -> fastbox::Result<bool> {
        let numbered = |number| Draft { pattern: Pattern { number, ..draft.pattern }, ..draft };
        match (self, index.checked_sub(VICTIM)) {
            (Self::Lost, Some(0)) => Ok(true),
            (Self::Torn, Some(0)) => transmit(Draft { is_torn: true, ..draft }),
            (Self::Doubled, Some(0)) => transmit(draft).and_then(|_| transmit(draft)),
            (Self::Reordered, Some(0)) => transmit(numbered(draft.pattern.number + 1)),
            (Self::Reordered, Some(1)) => transmit(numbered(draft.pattern.number - 1)),
            _ => transmit(draft),
        }
    }

    pub fn leak(self) {
        match self {
            Self::DescriptorLeak => std::mem::forget(File::open("/dev/null")),
            Self::HeapLeak => std::mem::forget(std::hint::black_box(vec![0u8; 64 << 10])),
            Self::MappingLeak => {
                let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
                // SAFETY: the kernel picks the address.
                unsafe { libc::mmap(std::ptr::null_mut(), 1, libc::PROT_READ, flags, -1, 0) };
            }
            _ => {}
        }
    }
}
