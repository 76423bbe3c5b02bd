//! One process's place in a channel: its mappings, its id, and its way to wake the others.
//!
//! **Life.** A member draws an id that no other has had, and locks the byte of the file at that
//! offset before it writes the id anywhere. The kernel drops the lock when the process ends. So an
//! id without a lock is that of a member that will never write again.
//!
//! **Sleep.** A waiter raises the flag for what it wants, fences, and looks again. Whoever provides
//! that does its work, fences, and reads the flag (`SYNC: mpmc-sleep`). If it is raised, it writes to
//! the eventfd, which is a new edge in every waiter's poll set, and only then clears the flag. A
//! member that is killed before that write wakes nobody, so no sleep lasts longer than 100 ms.

use std::sync::OnceLock;

use super::pin::Keeper;
use super::words::{Words, clear_flag, is_raised, raise_flag};
use crate::config::Options;
use crate::connection::shapes;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::foreign::ForeignMapping;
use crate::sys::process::Creator;
use crate::sys::sync::{Ordering, fence};
use crate::sys::{ByteLock, EventFd, GrowingFile, Mapping, Socket, cpu, page_size};
use crate::wire::label::{Kind, Label};
use crate::wire::mpmc::{self as wire, Class, MAX_MEMBERS, header, member, member_entry};

/// Which half of a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Sender,
    Receiver,
}

/// What a waiter sleeps for. Each is the offset of its flag.
#[derive(Clone, Copy)]
#[repr(usize)]
pub(super) enum Want {
    Message = header::WANTS_MESSAGE,
    Room = header::WANTS_ROOM,
    /// That no job is out any more.
    End = header::WANTS_END,
}

/// The halves of one kind that are clones of each other, and the messages and jobs that came from
/// them, share one of these.
pub(super) struct Member {
    pub(super) control: Mapping,
    pub(super) creator: Creator,
    pub(super) id: u32,
    pub(super) capacity: usize,
    pub(super) max_message: usize,
    pub(super) is_ordered: bool,
    /// The offset of its entry in the table of members, once it has one.
    entry: Option<usize>,
    /// The extents that this process has mapped, by class and then by number.
    pub(super) extents: Box<[OnceLock<ForeignMapping>]>,
    /// Who pins cells for this member's buffers, once there has been one.
    pub(super) keeper: OnceLock<Keeper>,
    /// Once this is set, the cells that it frees keep no pages.
    pub(super) half_is_gone: OnceLock<()>,
    // A forked child judges by the file whether it still has the bell, so that is closed first.
    pub(super) bell: EventFd,
    pub(super) file: GrowingFile,
    _lock: ByteLock,
}

fn control_len() -> usize {
    wire::CONTROL_LEN.next_multiple_of(page_size())
}

/// Makes the file of a new channel, which has these two ends of a socket pair.
pub(super) fn create_file(
    name: &str,
    ends: [&Socket; 2],
    options: &Options,
) -> Result<GrowingFile> {
    let shapes_len = options.shapes.as_ref().map_or(0, |it| shapes::space(it));
    let (start, shapes_len) = (control_len(), shapes_len.next_multiple_of(page_size()));
    let file = GrowingFile::create(&Label::encode(Kind::Mpmc, name, None))?;
    file.grow(start + shapes_len)?;
    if let Some(own) = &options.shapes {
        shapes::write(&file.map(start, shapes_len)?, 0, own);
    }
    let control = file.map(0, start)?;
    for (word, value) in [
        (header::MAGIC, wire::MAGIC),
        (header::CAPACITY, options.channel_capacity as u64),
        (header::MAX_MESSAGE, options.max_message as u64),
        (header::SHAPES_LEN, shapes_len as u64),
        (header::SOCKETS[0], ends[0].identity()),
        (header::SOCKETS[1], ends[1].identity()),
        (header::IS_ORDERED, options.ordered_channel.into()),
        (header::FILE_END, (start + shapes_len) as u64),
    ] {
        control.publish(word, value);
    }
    Ok(file)
}

/// An id that no living member has, and its lock.
pub(super) fn draw_id(file: &GrowingFile, control: &Mapping) -> Result<(u32, ByteLock)> {
    // The ids wrap round, and a member from before the wrap may still live.
    let draw = |_| {
        let id = control.change(header::LAST_MEMBER, |id| id % u64::from(u32::MAX) + 1) as u32;
        file.lock(id).transpose().map(|lock| lock.map(|lock| (id, lock)))
    };
    let locked = || Err(Error::corrupt("a channel whose file is locked all over"));
    (0..=MAX_MEMBERS).find_map(draw).unwrap_or_else(locked)
}

impl Member {
    pub(super) fn join(file: GrowingFile, bell: EventFd, side: Side) -> Result<Self> {
        let control = file.map(0, control_len())?;
        if control.read(header::MAGIC) != wire::MAGIC {
            return Err(Error::corrupt("memory that is not that of an mpmc channel"));
        }
        let (id, lock) = draw_id(&file, &control)?;
        let mut this = Self {
            creator: Creator::current(),
            id,
            capacity: control.read(header::CAPACITY) as usize,
            max_message: control.read(header::MAX_MESSAGE) as usize,
            is_ordered: control.read(header::IS_ORDERED) != 0,
            control,
            entry: None,
            extents: (0..Class::COUNT * Class::EXTENTS).map(|_| OnceLock::new()).collect(),
            keeper: OnceLock::new(),
            half_is_gone: OnceLock::new(),
            bell,
            file,
            _lock: lock,
        };
        this.entry = Some(this.take_entry(id, side as u64)?);
        Ok(this)
    }

    /// Enters an id in the table of members, and returns the offset of its entry.
    pub(super) fn take_entry(&self, id: u32, side: u64) -> Result<usize> {
        let entry = self.find_place(MAX_MEMBERS, "halves", |index| {
            self.control.change(header::MEMBERS_USED, |used| used.max(index as u64 + 1));
            let (entry, state) = (member_entry(index), u64::from(id) << 32);
            self.control.replace(entry + member::STATE, 0, state).then_some(entry)
        })?;
        self.control.publish(entry + member::PID, std::process::id().into());
        self.control.publish(entry + member::SIDE, side);
        Ok(entry)
    }

    /// Whether `other` is a member of the same channel.
    pub(super) fn shares_channel_with(&self, other: &Self) -> bool {
        let socket = |member: &Self| member.control.read(header::SOCKETS[0]);
        std::ptr::eq(self, other) || socket(self) == socket(other)
    }

    /// Takes the first of `count` places that is free, if need be after clearing out the dead.
    pub(super) fn find_place<T>(
        &self,
        count: usize,
        users: &str,
        take: impl Fn(usize) -> Option<T>,
    ) -> Result<T> {
        let after_recovery = || {
            self.recover_the_dead(0..MAX_MEMBERS);
            (0..count).find_map(&take)
        };
        (0..count).find_map(&take).or_else(after_recovery).ok_or_else(|| {
            let text = format_args!(
                "the channel has its most of {count} {users} at once; drop some, or share one \
                 among the threads of a process by cloning it"
            );
            Error::new(ErrorKind::LimitReached, text)
        })
    }

    /// Fails unless a typed channel has the types of `options`. An untyped side passes.
    pub(super) fn check_types(&self, options: &Options) -> Result<()> {
        let len = self.control.read(header::SHAPES_LEN) as usize;
        let Some(own) = options.shapes.as_ref().filter(|_| len > 0) else { return Ok(()) };
        shapes::check_channel(own, &shapes::read(&self.file.map(control_len(), len)?, 0)?)
    }

    /// Asks to be woken. The caller looks again before it sleeps.
    pub(super) fn announce(&self, want: Want) {
        raise_flag(&self.control, want as usize);
        fence(Ordering::SeqCst); // SYNC: mpmc-sleep
    }

    /// Follows a write that may end a wait for `want`.
    #[inline(always)]
    pub(super) fn wake(&self, want: Want) {
        fence(Ordering::SeqCst); // SYNC: mpmc-sleep
        self.ring_if_wanted(want);
    }

    /// Like [`wake`](Self::wake), directly after a compare-and-swap.
    #[inline(always)]
    pub(super) fn wake_after_swap(&self, want: Want) {
        cpu::fence_after_atomic(); // SYNC: mpmc-sleep
        self.ring_if_wanted(want);
    }

    #[inline(always)]
    fn ring_if_wanted(&self, want: Want) {
        let flag = self.control.read(want as usize);
        if is_raised(flag) {
            self.ring(want, flag);
        }
    }

    #[cold]
    fn ring(&self, want: Want, flag: u64) {
        self.bell.signal();
        clear_flag(&self.control, want as usize, flag);
    }

    pub(super) fn members_used(&self) -> usize {
        (self.control.read(header::MEMBERS_USED) as usize).min(MAX_MEMBERS)
    }

    fn state_word(&self) -> usize {
        self.entry.expect("it has joined") + member::STATE
    }

    /// Counts a job as out. This comes before its claim.
    pub(super) fn begin_job(&self) {
        self.control.change(self.state_word(), |state| state.wrapping_add(1));
    }

    /// This comes after the job is done or on offer, or its claim has failed.
    pub(super) fn end_job(&self) {
        self.control.change(self.state_word(), |state| state.wrapping_sub(1));
        self.wake_after_swap(Want::End);
    }

    /// Whether some job is held or on offer.
    ///
    /// A job can pass from a member that this has not looked at yet to one that it has. But it is
    /// offered in between, which changes the flag.
    pub(super) fn has_jobs_out(&self) -> bool {
        let offers = self.control.read(header::OFFERS);
        let holds_jobs = |index| self.control.read(member_entry(index) + member::STATE) as u32 > 0;
        is_raised(offers)
            || (0..self.members_used()).any(holds_jobs)
            || self.control.read(header::OFFERS) != offers
    }

    /// Follows the offer of a job.
    pub(super) fn announce_offer(&self) {
        raise_flag(&self.control, header::OFFERS);
        self.wake_after_swap(Want::Message);
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        // All that it held kept it alive, so nothing is left to recover.
        if self.entry.is_some() && !self.creator.is_forked() {
            self.keeper.get().inspect(|keeper| keeper.leave(self));
            self.control.publish(self.state_word(), 0);
        }
    }
}
