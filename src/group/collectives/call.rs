//! The first round of a collective, in which the ranks compare their arguments.

use bytemuck::Pod;

use super::number::element_of;
use crate::error::{Error, ErrorKind, Result};
use crate::group::Group;
use crate::id::PeerId;
use crate::sys::Mapping;
use crate::sys::sync::Ordering;
use crate::wire::arguments::{self, Arguments, Element, NUMBERS, OPERATIONS};
use crate::wire::board::{self, Collective};
use crate::wire::scratch::Layout;

/// A collective, and what the ranks must agree on.
#[derive(Clone, Copy)]
pub(super) struct Call {
    collective: Collective,
    /// The encoded [`Arguments`]. Whole words are cheaper to keep than their fields.
    words: [u64; arguments::WORDS],
}

impl Call {
    /// A call about `len` elements.
    #[inline(always)]
    pub(super) fn new<T: Pod>(collective: Collective, len: usize) -> Self {
        let (len, element) = (len as u64, element_of::<T>());
        let arguments =
            Arguments { len, element, root: 0, operation: 0, digest: 0, is_refused: false };
        Self { collective, words: arguments.encode() }
    }

    #[inline(always)]
    fn with(self, change: impl FnOnce(&mut Arguments)) -> Self {
        let mut arguments = Arguments::decode(self.words);
        change(&mut arguments);
        Self { words: arguments.encode(), ..self }
    }

    #[inline(always)]
    pub(super) fn root(self, root: usize) -> Self {
        self.with(|it| it.root = root.try_into().unwrap_or(u16::MAX))
    }

    #[inline(always)]
    pub(super) fn operation(self, code: u8) -> Self {
        self.with(|it| it.operation = code)
    }

    #[inline(always)]
    pub(super) fn digest(self, digest: u64) -> Self {
        self.with(|it| it.digest = digest)
    }
}

impl Group {
    /// Checks that every rank knows these collectives, and that this one may enter a round.
    #[inline(always)]
    pub(super) fn check_ready(&mut self, call: Call) -> Result<()> {
        self.check_standing_if_due()?;
        self.outdated.map_or(Ok(()), |rank| Err(outdated(rank, call.collective)))
    }

    /// Gets ready to write the first slot of a call.
    #[inline(always)]
    pub(super) fn begin(&mut self, call: Call, layout: Layout) -> Result<()> {
        self.check_ready(call)?;
        if layout.is_on_board() || self.scratch.is_mapped() {
            return Ok(());
        }
        self.begin_without_scratch(call)
    }

    /// Only ranks that agree on the call are sure to agree that it needs the scratch.
    #[cold]
    fn begin_without_scratch(&mut self, call: Call) -> Result<()> {
        self.compare(call)?;
        self.map_scratch()
    }

    /// Passes a round that shows the call's arguments, and fails unless all ranks have the same.
    #[inline(always)]
    pub(super) fn compare(&mut self, call: Call) -> Result<()> {
        self.arrive_with(call);
        self.finish_comparing(call)
    }

    /// The first half of [`compare`](Self::compare).
    #[inline(always)]
    pub(super) fn arrive_with(&mut self, call: Call) {
        for (word, value) in call.words.into_iter().enumerate() {
            self.board.store(board::note(self.round + 1, word), value, Ordering::Relaxed);
        }
        self.arrive(call.collective);
    }

    #[inline(always)]
    pub(super) fn finish_comparing(&mut self, call: Call) -> Result<()> {
        self.finish_round(call.collective)?;
        let (round, own) = (self.round, call.words);
        for (rank, member) in self.members.iter().enumerate() {
            if rank != self.rank {
                let theirs = shown(&member.board, round);
                if (0..arguments::WORDS).any(|word| theirs[word] != own[word]) {
                    return Err(disagreement(
                        call.collective,
                        rank,
                        Arguments::decode(own),
                        Arguments::decode(theirs),
                    ));
                }
            }
        }
        Ok(())
    }

    /// Passes on what the checks of this rank's own arguments gave. If they failed, the other ranks
    /// hear of it in the call's first round.
    #[inline(always)]
    pub(super) fn announce_failure<T>(&mut self, call: Call, checked: Result<T>) -> Result<T> {
        checked.map_err(|error| self.refuse(call, error))
    }

    #[cold]
    fn refuse(&mut self, call: Call, error: Error) -> Error {
        let call = call.with(|it| it.is_refused = true);
        match self.check_ready(call).map(|()| self.compare(call)) {
            Err(unready) => unready,
            Ok(Err(failed)) if failed.kind() != ErrorKind::InvalidInput => failed,
            Ok(_) => error,
        }
    }

    #[inline(always)]
    pub(super) fn check_root(&self, root: usize) -> Result<()> {
        if root < self.size() { Ok(()) } else { Err(no_such_root(root, self.size())) }
    }
}

#[inline(always)]
fn shown(board: &Mapping, round: u64) -> [u64; arguments::WORDS] {
    std::array::from_fn(|word| board.load(board::note(round, word)))
}

#[cold]
fn no_such_root(root: usize, size: usize) -> Error {
    Error::invalid(format_args!(
        "there is no rank {root} in a group of {size}; give a root below Group::size"
    ))
}

#[cold]
fn outdated(rank: usize, collective: Collective) -> Error {
    let text = format!(
        "it runs fastbox 0.1, which lacks this collective ({collective:?}); build every rank with \
         a later release"
    );
    Error::new(ErrorKind::VersionMismatch, text).about(PeerId::rank(rank))
}

#[cold]
fn disagreement(collective: Collective, rank: usize, own: Arguments, theirs: Arguments) -> Error {
    let named = |names: &[&str], code: u8| {
        usize::from(code).checked_sub(1).and_then(|index| names.get(index)).map(|it| it.to_string())
    };
    let element = |Element { size, number }| {
        named(&NUMBERS, number).unwrap_or_else(|| format!("a type of {size} bytes"))
    };
    let operation = |code| named(&OPERATIONS, code).unwrap_or_else(|| "none".into());
    let difference = if theirs.element != own.element {
        format!(
            "elements of {}, and this rank of {}",
            element(theirs.element),
            element(own.element)
        )
    } else if theirs.root != own.root {
        format!("the root {}, and this rank {}", theirs.root, own.root)
    } else if theirs.operation != own.operation {
        let (theirs, own) = (operation(theirs.operation), operation(own.operation));
        format!("the operation {theirs}, and this rank {own}")
    } else if theirs.len != own.len {
        format!("a length of {}, and this rank {}", theirs.len, own.len)
    } else if theirs.digest != own.digest {
        let what = if collective.is_in_place() { "another handle" } else { "other counts" };
        format!("{what} than this rank")
    } else {
        let text = format_args!(
            "it gave this collective ({collective:?}) a slice of the wrong length, or counts or a \
             handle that do not fit; see its error for which"
        );
        return Error::invalid(text).about(PeerId::rank(rank));
    };
    let text = format_args!(
        "it gave this collective ({collective:?}) {difference}; pass the same on every rank"
    );
    Error::invalid(text).about(PeerId::rank(rank))
}
