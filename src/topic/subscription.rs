//! A publisher's record of one subscriber.

use std::sync::Arc;

use crate::connection::{Local, shapes};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{Borrower, Buf, SubscriberBlock, Ticket};
use crate::sys::sync::Ordering;
use crate::sys::{Descriptor, Received, Sent, Socket};
use crate::tuning::MAX_UNREAD_CHUNKS;
use crate::wire::loan::Origin;
use crate::wire::topic::{BLOCK_LEN, ChunkName, Offer, Part, Seat, block, state};

/// Which side has opened a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Initiator {
    Publisher,
    Subscriber,
}

pub(super) struct Subscription {
    seat: Seat,
    index: usize,
    block: SubscriberBlock,
    socket: Arc<Socket>,
    /// What pools know it as.
    borrower: Arc<Borrower>,
    /// The hello has been sent. The kernel puts that off while too many descriptors are in flight.
    is_offered: bool,
    /// The subscriber's hello has been read.
    has_answered: bool,
    /// The serial of the chunk that it has been sent for each slot.
    chunks: Vec<u64>,
    chunks_sent: u64,
    /// It may lack chunks that it needs.
    wants_chunks: bool,
}

impl Subscription {
    pub(super) fn new(
        seat: Seat,
        (index, block): (usize, SubscriberBlock),
        socket: Arc<Socket>,
        initiator: Initiator,
    ) -> Self {
        Self {
            seat,
            index,
            borrower: Borrower::for_subscriber(block.clone(), socket.clone()),
            block,
            socket,
            is_offered: false,
            has_answered: initiator == Initiator::Subscriber,
            chunks: Vec::new(),
            chunks_sent: 0,
            wants_chunks: true,
        }
    }

    pub(super) fn seat(&self) -> Seat {
        self.seat
    }

    pub(super) fn index(&self) -> usize {
        self.index
    }

    pub(super) fn block(&self) -> &SubscriberBlock {
        &self.block
    }

    pub(super) fn socket(&self) -> &Socket {
        &self.socket
    }

    pub(super) fn borrower(&self) -> &Arc<Borrower> {
        &self.borrower
    }

    pub(super) fn is_lossless(&self) -> bool {
        self.seat.part == Part::Lossless
    }

    pub(super) fn is_offered(&self) -> bool {
        self.is_offered
    }

    pub(super) fn has_answered(&self) -> bool {
        self.has_answered
    }

    /// Frees the block if the subscriber is gone, before an event has said so. Returns whether it is.
    pub(super) fn ask_for_hang_up(&self) -> bool {
        let has_hung_up = self.socket.has_hung_up();
        if has_hung_up {
            self.block.store(block::STATE, state::FREE, Ordering::Relaxed);
        }
        has_hung_up
    }

    /// Sends the hello, unless that is done.
    pub(super) fn offer(
        &mut self,
        local: &Local,
        offer: Offer,
        files: [&Descriptor; 2],
    ) -> Result<()> {
        if !self.is_offered {
            let hello = offer.encode(local.hello()).encode();
            self.is_offered = self.socket.send(&hello, &files)? != Sent::Later;
        }
        Ok(())
    }

    /// Reads the socket. After the hello, any byte asks the publisher to look again: at the
    /// subscriber's position, and at the chunks that it lacks.
    pub(super) fn read(&mut self, local: &Local) -> Result<()> {
        if !self.has_answered {
            let Some(_) = local.read_hello(&self.socket)? else { return Ok(()) };
            self.has_answered = true;
        }
        if self.block.load(block::STATE) == state::REFUSED {
            return Err(self.type_mismatch(local));
        }
        self.wants_chunks = true;
        // One read takes all that a correct subscriber can have written. More bring another event.
        match self.socket.receive(&mut [0; 4096])? {
            Received::HungUp => Err(ErrorKind::PeerDied.into()),
            _ => Ok(()),
        }
    }

    fn type_mismatch(&self, local: &Local) -> Error {
        let theirs = shapes::read(self.block.log(), self.block.offset(block::PINS));
        let fits = |shape: &Vec<u8>| (1..BLOCK_LEN).contains(&shape.len());
        let both = local.options().shapes.as_ref().zip(theirs.ok().filter(fits));
        let compared =
            both.map(|(ours, theirs)| shapes::compare(ours, &theirs, shapes::Direction::Sending));
        compared.and_then(Result::err).unwrap_or_else(|| {
            let text = "a subscriber expects another type; see its error, and use one type for all";
            Error::new(ErrorKind::TypeMismatch, text)
        })
    }

    /// Whether it may lack chunks. That says so only once.
    pub(super) fn take_wish_for_chunks(&mut self) -> bool {
        self.is_offered && std::mem::take(&mut self.wants_chunks)
    }

    pub(super) fn wish_for_chunks(&mut self) {
        self.wants_chunks = true;
    }

    pub(super) fn has_chunk(&self, chunk: ChunkName) -> bool {
        self.chunks.get(chunk.slot) == Some(&chunk.serial)
    }

    /// Whether it is lossy, and leaves so many chunks unread that it is sent more only if it asks.
    pub(super) fn is_silent(&self) -> bool {
        let unread = self.chunks_sent.wrapping_sub(self.block.load(block::CHUNKS_RECEIVED));
        !self.is_lossless() && unread >= MAX_UNREAD_CHUNKS
    }

    /// Sends the chunk in which `buffer` lies, unless that is done. Returns false if it must be tried
    /// again.
    pub(super) fn send_chunk(&mut self, chunk: ChunkName, buffer: &Buf) -> Result<bool> {
        if self.has_chunk(chunk) {
            return Ok(true);
        }
        if !self.is_offered
            || self.socket.send(&chunk.encode(), &buffer.descriptors()?)? == Sent::Later
        {
            return Ok(false);
        }
        self.chunks.resize(self.chunks.len().max(chunk.slot + 1), 0);
        self.chunks[chunk.slot] = chunk.serial;
        self.chunks_sent += 1;
        Ok(true)
    }

    /// Has the buffer's pool keep it until this subscriber has passed the message and unpinned it.
    pub(super) fn record_loan(&self, buffer: &Buf, number: u64) {
        buffer.record_loan(&self.borrower, Ticket { slot: 0, serial: number }, Origin::Buffer);
    }
}
