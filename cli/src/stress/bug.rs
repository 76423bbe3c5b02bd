//! Bugs that `--plant` injects between the test and the library, to show that the test finds them.

use std::fs::File;

use super::draft::{Draft, Sent};

/// The position in a burst of the message that a bug affects.
const AFFECTED_INDEX: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Bug {
    /// A send returns and sends nothing
    Lost,
    /// The last message before a close never arrives
    LostLast,
    /// One bit of a message is wrong
    Torn,
    /// One bit of a put is wrong
    TornPut,
    /// One bit of a handover is wrong
    TornHandover,
    /// Two messages change places
    Reordered,
    /// A message is sent twice
    Doubled,
    /// Two calls get each other's replies
    WrongReply,
    /// A job is finished without its work
    LostJob,
    /// One bit of a rank's input to a collective is wrong
    TornCollective,
    /// A group's error names the wrong rank
    WrongRank,
    /// A receiver is never woken
    Hang,
    /// Each link leaves a descriptor behind
    DescriptorLeak,
    /// Each link leaves some heap behind
    HeapLeak,
    /// Each link leaves a shared mapping behind
    MappingLeak,
}

impl Bug {
    /// Sends the message at position `index` of its burst, wrongly if this bug affects it.
    pub fn send(
        self,
        index: usize,
        draft: Draft,
        transmit: &mut dyn FnMut(Draft) -> fastbox::Result<Sent>,
    ) -> fastbox::Result<Sent> {
        match (self, index.checked_sub(AFFECTED_INDEX)) {
            (Self::Lost, Some(0)) => Ok(Sent::Completed),
            (Self::Torn, Some(0)) => transmit(draft.torn()),
            (Self::Doubled, Some(0)) => transmit(draft).and_then(|_| transmit(draft)),
            (Self::Reordered, Some(0)) => transmit(draft.renumbered(draft.number() + 1)),
            (Self::Reordered, Some(1)) => transmit(draft.renumbered(draft.number() - 1)),
            _ => transmit(draft),
        }
    }

    /// Leaks a resource, if this bug is a leak.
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
