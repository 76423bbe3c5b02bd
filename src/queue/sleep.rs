//! Sleeping without losing a wake-up, and closing.
//!
//! Each end of a queue has a sleep word in its own segment. A waiter stores a new, higher number
//! there, its epoch. Then it fences, checks the queue again, and sleeps on its socket. The other side
//! does its work, fences, and reads the word (`SYNC: sleep`). One of the two fences comes first, so
//! the waiter sees the work or the worker sees the epoch. For each new epoch the worker rings the
//! doorbell once, by writing to the socket. The waiter never clears the word, so while both are
//! awake, nobody writes to its cache line.
//!
//! An endpoint may ask for *hints* in place of a bell. The worker then sets a bit in the endpoint's
//! bitmap after each fence, and rings only if the endpoint sleeps. If it cannot set one, it rings once.
//!
//! A side closes by storing `CLOSED` in its sleep word (`SYNC: goodbye`) and ringing. Whoever sees
//! that also sees all that the side did before. If the socket hangs up without it, the side died.

use super::Segments;
use crate::sys::sync::{Ordering, fence};
use crate::sys::{Mapping, Socket};
use crate::wire::hints::{self, Wish};
use crate::wire::notice::Notice;
use crate::wire::segment::CLOSED;

/// Wakes whoever waits on the other end. Returns false if the kernel had no memory for that.
pub(crate) fn ring_doorbell(socket: &Socket) -> bool {
    // A full socket is no failure, since the peer has bells to read and wakes anyway. Nor is a
    // hang-up, since nobody is left to wake.
    socket.send(&Notice::Bell.encode(), &[]).is_ok()
}

impl Segments {
    /// Whether the peer has closed the end of a queue that has this sleep word.
    #[inline]
    pub(crate) fn peer_has_closed(&self, sleep_word: usize) -> bool {
        let closed = self.peer.load(sleep_word) == CLOSED;
        if closed {
            fence(Ordering::Acquire); // SYNC: goodbye
        }
        closed
    }
}

/// One side's sleep word, and what it knows of the other's.
pub(super) struct Sleep {
    own_word: usize,
    peer_word: usize,
    epoch: u64,
    /// The last epoch of the peer for which this side has rung the doorbell. Never `CLOSED`.
    rung: u64,
    doorbells_rung: u64,
    hints: Option<Box<Bitmap>>,
}

/// The directory of an endpoint, which ends with its hints.
enum Bitmap {
    ReadOnly(Mapping),
    Writable(Mapping),
}

impl Sleep {
    pub(super) fn new(own_word: usize, peer_word: usize) -> Self {
        Self { own_word, peer_word, epoch: 0, rung: 0, doorbells_rung: 0, hints: None }
    }

    pub(super) fn give_hints_in(&mut self, directory: &Mapping) {
        let has_bitmap = directory.len() >= hints::START + hints::LEN;
        self.hints = has_bitmap.then(|| Box::new(Bitmap::ReadOnly(directory.clone())));
    }

    /// Asks the peer to ring the doorbell after its next piece of work. The caller must then check
    /// the queue again before it sleeps.
    pub(super) fn announce(&mut self, segments: &Segments) {
        self.ask(segments, Wish::Bell);
    }

    /// The same, for any wish. It replaces the last one.
    pub(super) fn ask(&mut self, segments: &Segments, wish: Wish) {
        if self.epoch != CLOSED {
            self.epoch += 1;
            segments.own.store(self.own_word, wish.encode(self.epoch), Ordering::Relaxed);
            fence(Ordering::SeqCst); // SYNC: sleep
        }
    }

    /// Call this after work that the peer may be waiting for. Returns false if the peer has closed.
    #[inline(always)]
    pub(super) fn wake_peer(&mut self, segments: &Segments) -> bool {
        fence(Ordering::SeqCst); // SYNC: sleep
        let epoch = segments.peer.load(self.peer_word);
        epoch == self.rung || self.ring_for(epoch, segments)
    }

    #[cold]
    fn ring_for(&mut self, epoch: u64, segments: &Segments) -> bool {
        match Wish::decode(epoch) {
            _ if epoch == CLOSED => return false,
            Wish::Nothing => self.rung = epoch,
            Wish::Hints(bit) if self.set_hint(bit, segments) => {}
            _ if ring_doorbell(&segments.socket) => {
                self.rung = epoch;
                self.doorbells_rung += 1;
            }
            _ => {}
        }
        true
    }

    /// Returns whether it could.
    fn set_hint(&mut self, bit: usize, segments: &Segments) -> bool {
        // Few endpoints ever ask, so the page becomes writable only now.
        if let Some(Bitmap::ReadOnly(directory)) = self.hints.as_deref() {
            self.hints = directory.writable_from(hints::START).map(Bitmap::Writable).map(Box::new);
        }
        let Some(Bitmap::Writable(directory)) = self.hints.as_deref() else { return false };
        let (word, mask) = (hints::word_of(bit), 1 << (bit % 64));
        if directory.load(word) & mask == 0 {
            // Relaxed: the fence before it publishes the work.
            directory.fetch_or(word, mask, Ordering::Relaxed);
            fence(Ordering::SeqCst); // SYNC: hint
            if directory.load(hints::ASLEEP) != 0 {
                self.doorbells_rung += u64::from(ring_doorbell(&segments.socket));
            }
        }
        true
    }

    #[inline]
    pub(super) fn peer_has_closed(&self, segments: &Segments) -> bool {
        segments.peer_has_closed(self.peer_word)
    }

    pub(super) fn doorbells_rung(&self) -> u64 {
        self.doorbells_rung
    }

    pub(super) fn close(&mut self, segments: &Segments) {
        if self.epoch != CLOSED {
            self.epoch = CLOSED;
            segments.own.store(self.own_word, CLOSED, Ordering::Release); // SYNC: goodbye
            ring_doorbell(&segments.socket);
        }
    }
}
