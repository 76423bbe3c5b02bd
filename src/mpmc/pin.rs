//! Cells as the memory of buffers, which outlast the message in them.
//!
//! A sender may keep a buffer that it has lent, and a forked child may read one that its parent has
//! dropped. Neither owns the cell, so a buffer *pins* its cell. A pinned cell goes from state to state
//! as any other, but when it is free, nobody takes it or removes its pages. Only a cell's owner adds
//! a pin. So whoever sees the cell free also sees its pins, and no new one can come.
//!
//! A pin bears the id of a *keeper*, which is a member that does nothing else. Forked children hold
//! the keeper's lock too. So a process that dies loses its jobs at once, and its pins only when none
//! of its children can read them. While it lives, it removes a pin once the children that inherited
//! the buffer have let go, and the half or the pool that it came from is next used.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::cell::Cell;
use super::held::Held;
use super::member::{Member, draw_id};
use super::words::Words;
use crate::error::{Error, Result};
use crate::memory::{Buf, ChannelMemory};
use crate::sys::{ByteLock, Forks, Inheritable, Mapping, page_size};
use crate::wire::loan::Origin;
use crate::wire::mpmc::{CellId, Contents, MAX_SHORT, member};

/// No shared word is touched under these locks, so the model need not know of them.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) struct Keeper {
    id: u32,
    /// The offset of its entry in the table of members.
    entry: usize,
    /// For each extent in which it has pinned a cell, by class and number.
    extents: Mutex<BTreeMap<(usize, usize), Arc<Inheritable>>>,
    /// The pins of buffers that have been dropped here, and that forked children may be reading.
    inherited: Mutex<Vec<(Forks, CellId)>>,
    _lock: ByteLock,
}

impl Keeper {
    fn of(member: &Member) -> Result<&Self> {
        if let Some(keeper) = member.keeper.get() {
            return Ok(keeper);
        }
        let (id, lock) = draw_id(&member.file, &member.control)?;
        lock.share_with_children();
        let (entry, (extents, inherited)) =
            (member.take_entry(id, member::KEEPER)?, Default::default());
        // If another thread was faster, this one's entry is cleared as that of a dead member.
        Ok(member.keeper.get_or_init(|| Self { id, entry, extents, inherited, _lock: lock }))
    }

    fn inheritable(&self, cell: Cell<'_>) -> Arc<Inheritable> {
        let extent = (cell.id.class.index(), cell.id.place().0);
        let new = || Arc::new(Inheritable::new(cell.mapping, &[]));
        lock(&self.extents).entry(extent).or_insert_with(new).clone()
    }

    /// Removes the pins that forked children no longer need. Returns whether that was all of them.
    pub(super) fn sweep(&self, member: &Member) -> bool {
        let (mut inherited, mut last) = (lock(&self.inherited), None);
        // Asking is a system call, and neighbours have usually lived through the same forks.
        let is_over = |(forks, _): &mut (Forks, CellId)| {
            last.take_if(|(known, _)| known != forks);
            last.get_or_insert_with(|| (forks.clone(), !forks.may_be_reading())).1
        };
        let over: Vec<_> = inherited.extract_if(.., is_over).collect();
        let is_done = inherited.is_empty();
        drop(inherited);
        let cells = over.into_iter().filter_map(|(_, id)| member.mapped_cell(id));
        cells.for_each(|cell| member.unpin(cell, self.id));
        is_done
    }

    /// Pins that children still need stay, and are removed later as those of a dead member.
    pub(super) fn leave(&self, member: &Member) {
        if self.sweep(member) {
            member.control.publish(self.entry + member::STATE, 0);
        }
    }
}

/// The memory of a buffer that lies in a cell.
pub(super) struct Pin {
    member: Arc<Member>,
    id: CellId,
    state: Mutex<State>,
    inheritable: Arc<Inheritable>,
    /// The epoch of forks in which it was made.
    since: u64,
    was_writable: bool,
}

struct State {
    /// The cell, until it has been sent.
    held: Option<Held>,
    /// A handover removes its pin early, so that the receiver can write at once.
    is_pinned: bool,
}

impl Pin {
    /// A buffer of the channel's pool.
    pub(super) fn allocate(member: &Arc<Member>, len: usize, align: usize) -> Result<Buf> {
        member.creator.check()?;
        if align > page_size() {
            return Err(Error::invalid(format_args!(
                "the alignment is {align}; a channel's pool has at most that of a page, {}",
                page_size()
            )));
        }
        Keeper::of(member)?.sweep(member);
        // A cell is aligned to its size, and only those of long messages are read in place.
        let mut held =
            Held::allocate(member, Contents::plain(0, len.max(align).max(MAX_SHORT + 1)))?;
        let start = held.cell().data;
        let mut pin =
            Self::new(&mut held).ok_or_else(|| Error::corrupt("a free cell with two pins"))?;
        pin.was_writable = true;
        Ok(Buf::in_channel(pin, start..start + len, align))
    }

    /// Takes the cell, unless it has its two pins or there is no descriptor for a keeper.
    pub(super) fn new(held: &mut Held) -> Option<Self> {
        let (member, cell) = (held.member().clone(), held.cell());
        let keeper = Keeper::of(&member).ok().filter(|keeper| cell.pin(keeper.id))?;
        let (id, inheritable) = (cell.id, keeper.inheritable(cell));
        let state = Mutex::new(State { held: Some(held.take()), is_pinned: true });
        let since = inheritable.acquire();
        Some(Self { member, id, state, inheritable, since, was_writable: false })
    }

    /// The pin of a buffer that starts its cell, if that is of the channel of `member`.
    pub(super) fn of<'a>(buffer: &'a Buf, member: &Member) -> Option<&'a Self> {
        let this: &Self = (buffer.channel_memory()? as &dyn Any).downcast_ref()?;
        let is_here = !this.member.creator.is_forked() && this.member.shares_channel_with(member);
        (is_here && buffer.offset() == this.cell().data).then_some(this)
    }

    /// Gives the cell to a send that is sure to succeed, unless it has been sent before.
    pub(super) fn give(&self, origin: Origin) -> Option<Held> {
        let mut state = lock(&self.state);
        let held = state.held.take()?;
        let is_given_up = origin == Origin::Handover && self.reading_children().is_none();
        state.is_pinned = !is_given_up;
        drop(state);
        if is_given_up {
            self.cell().unpin(self.keeper().id);
        }
        Some(held)
    }

    fn cell(&self) -> Cell<'_> {
        self.member.mapped_cell(self.id).expect("it was mapped when it was pinned")
    }

    fn keeper(&self) -> &Keeper {
        self.member.keeper.get().expect("it has made the pin")
    }

    fn reading_children(&self) -> Option<Forks> {
        Forks::since(self.since).filter(Forks::may_be_reading)
    }
}

// A panic cannot leave its state half changed.
impl std::panic::UnwindSafe for Pin {}
impl std::panic::RefUnwindSafe for Pin {}

impl ChannelMemory for Pin {
    fn mapping(&self) -> &Mapping {
        self.cell().mapping
    }

    fn check_owner(&self) -> Result<()> {
        if self.was_writable { self.member.creator.check() } else { Ok(()) }
    }

    fn make_writable(&mut self) -> bool {
        let is_alone = !self.member.creator.is_forked()
            && lock(&self.state).held.is_some()
            && self.cell().count_pins() == 1
            && self.reading_children().is_none();
        self.was_writable |= is_alone;
        is_alone
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.inheritable.release();
        if self.member.creator.is_forked() || !lock(&self.state).is_pinned {
            return;
        }
        match self.reading_children() {
            Some(forks) => lock(&self.keeper().inherited).push((forks, self.id)),
            None => self.member.unpin(self.cell(), self.keeper().id),
        }
    }
}
