//! A live peer's socket, and what arrives on it. Each fixed-size message there is a *notice*: a
//! *bell*, which only wakes this side, or a short note such as the name of the descriptors that come
//! with it. In the end the socket hangs up.
//!
//! The kernel hangs up a dead peer's socket, which wakes whoever sleeps on it. Calls that never sleep
//! check the socket every few milliseconds instead.

use std::sync::{Arc, OnceLock};

use crate::error::{Error, Result};
use crate::sys::{self, Deadline, Descriptor, Received, Socket};
use crate::wire::notice::{self, CHUNK_DESCRIPTORS, Notice};
use crate::wire::segment::LOAN_SLOTS;

const NOTICES_AT_ONCE: usize = 64;
/// The most notices with descriptors that are kept. A correct peer follows each with a record at
/// once, and can have only so many records outstanding.
const MOST_KEPT: usize = LOAN_SLOTS + 64;

pub(crate) struct PeerSocket {
    socket: Arc<Socket>,
    /// Descriptors that wait for the record that uses them.
    kept: Vec<(Notice, Vec<Descriptor>)>,
    /// The *keeper*: a socket from the peer, which takes its hang-up to mean that no lent buffer is
    /// being read any more. This cell is shared from the start, so the keeper stays open with the
    /// borrowed buffers whenever it arrives.
    keeper: Arc<OnceLock<Descriptor>>,
    /// The serials of chunks that the peer will lend no more of.
    forgotten: Vec<u64>,
    has_hung_up: bool,
    has_news: bool,
    uses_service_lane: bool,
    carries_only_doorbells: bool,
}

impl PeerSocket {
    pub(crate) fn new(socket: Arc<Socket>) -> Self {
        Self {
            socket,
            kept: Vec::new(),
            keeper: Arc::default(),
            forgotten: Vec::new(),
            has_hung_up: false,
            has_news: false,
            uses_service_lane: false,
            carries_only_doorbells: false,
        }
    }

    /// For the socket of a direction in which this side only sends. Any other notice is a fault.
    pub(crate) fn for_doorbells(socket: Arc<Socket>) -> Self {
        Self { carries_only_doorbells: true, ..Self::new(socket) }
    }

    pub(crate) fn descriptor(&self) -> &Descriptor {
        self.socket.descriptor()
    }

    /// Wakes the peer. Returns false if the kernel had no memory for that.
    pub(crate) fn ring(&self) -> bool {
        crate::queue::ring_doorbell(&self.socket)
    }

    /// Whether a hang-up has been noticed.
    #[inline(always)]
    pub(crate) fn has_hung_up(&self) -> bool {
        self.has_hung_up
    }

    /// Takes note of a hang-up that a poll set has reported.
    pub(crate) fn handle_hang_up(&mut self) {
        self.has_hung_up = true;
    }

    /// Asks the kernel whether the peer has hung up by now.
    pub(crate) fn ask_for_hang_up(&self) -> bool {
        self.socket.has_hung_up()
    }

    /// Whether something has been read since [`clear_news`](Self::clear_news).
    pub(crate) fn has_news(&self) -> bool {
        self.has_news
    }

    pub(crate) fn clear_news(&mut self) {
        self.has_news = false;
    }

    /// Whether the peer has announced that it sends requests on the service lane.
    pub(crate) fn uses_service_lane(&self) -> bool {
        self.uses_service_lane
    }

    /// Sleeps until something arrives or the time is up, and reads it. `Now` is for a caller that is
    /// about to sleep elsewhere, or that never sleeps.
    pub(crate) fn collect(&mut self, until: Deadline) -> Result<()> {
        sys::wait_readable(Some(self.descriptor()), until)?;
        self.drain()?;
        // To an edge-triggered poller, a bell and the hang-up after it can be one event. A drain may
        // stop between the two, and no other event will come.
        if until == Deadline::Now && std::mem::take(&mut self.has_news) {
            self.has_hung_up |= self.socket.has_hung_up();
        }
        Ok(())
    }

    /// Reads what is there. A hang-up behind it may be left for the next call.
    pub(crate) fn drain(&mut self) -> Result<()> {
        let mut bytes = [0; NOTICES_AT_ONCE * notice::LEN];
        // A peer that writes without end must not keep this side here.
        for _ in 0..MOST_KEPT {
            match self.socket.receive(&mut bytes) {
                Ok(Received::Bytes(len, descriptors)) => {
                    self.has_news = true;
                    let is_all = descriptors.is_empty() && len < bytes.len();
                    self.sort(&bytes[..len], descriptors)?;
                    if is_all {
                        break;
                    }
                }
                Ok(Received::Nothing) => break,
                Ok(Received::HungUp) => {
                    self.has_hung_up = true;
                    break;
                }
                Err(error) => {
                    self.has_hung_up |= self.socket.has_hung_up();
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// The descriptors of a read belong to its last notice. But a read that fills its buffer may also
    /// show those of a later notice, which come again with that one.
    fn sort(&mut self, bytes: &[u8], mut descriptors: Vec<Descriptor>) -> Result<()> {
        let (notices, []) = bytes.as_chunks() else {
            return Err(Error::corrupt("part of a notice"));
        };
        if notices.len() == NOTICES_AT_ONCE
            && let Some(Notice::Bell | Notice::Service | Notice::Forget(_)) =
                Notice::decode(notices[NOTICES_AT_ONCE - 1])
        {
            descriptors.clear();
        }
        for &bytes in notices.iter().rev() {
            let mut descriptors = std::mem::take(&mut descriptors);
            let is_allowed =
                |notice: &Notice| !self.carries_only_doorbells || *notice == Notice::Bell;
            match (Notice::decode(bytes).filter(is_allowed), descriptors.len()) {
                (Some(Notice::Bell), 0) => {}
                (Some(Notice::Service), 0) => self.uses_service_lane = true,
                (Some(Notice::Forget(serial)), 0) => self.forgotten.push(serial),
                (Some(Notice::Keeper), 1) if self.keeper.get().is_none() => {
                    self.keeper.get_or_init(|| descriptors.remove(0));
                }
                (Some(notice @ Notice::Chunk(_)), 1..=CHUNK_DESCRIPTORS)
                | (Some(notice @ Notice::Parcel(_)), 1..)
                | (Some(notice @ Notice::Region(_)), 1)
                    if self.kept.len() < MOST_KEPT =>
                {
                    self.kept.push((notice, descriptors));
                }
                _ => return Err(Error::corrupt("a notice that makes no sense")),
            }
        }
        Ok(())
    }

    /// Opens the descriptors that were sent ahead of a record. They stay if that fails.
    pub(crate) fn open<T>(
        &mut self,
        notice: Notice,
        open: impl FnOnce(&mut Vec<Descriptor>) -> Result<T>,
    ) -> Result<T> {
        // The notice of a parcel, a message with attachments, has no id. Such notices come in the
        // order of their records, so the first one is the right one.
        let is_wanted = |found: Notice| {
            found == notice || matches!((found, notice), (Notice::Parcel(_), Notice::Parcel(_)))
        };
        let find = |this: &Self| this.kept.iter().position(|&(found, _)| is_wanted(found));
        let drained = if find(self).is_none() { self.drain() } else { Ok(()) };
        let Some(index) = find(self) else {
            return Err(drained
                .err()
                .unwrap_or_else(|| Error::corrupt("a record without its descriptor")));
        };
        let opened = open(&mut self.kept[index].1)?;
        self.kept.remove(index);
        Ok(opened)
    }

    /// Closes the descriptors of regions, but for the one that the request `wanted` asked for.
    pub(crate) fn discard_regions(&mut self, wanted: Option<u64>) {
        self.kept.retain(|(found, _)| !matches!(*found, Notice::Region(id) if Some(id) != wanted));
    }

    /// Drops the descriptors that no record has used, and returns those among them that are the
    /// doorbells of the peer's pools.
    pub(crate) fn take_bells(&mut self) -> impl Iterator<Item = Descriptor> {
        self.kept.drain(..).flat_map(|(notice, descriptors)| {
            let bells = if let Notice::Parcel(bells) = notice { bells } else { 1 << 1 };
            (0..64)
                .zip(descriptors)
                .filter_map(move |(at, it)| (bells >> at & 1 == 1).then_some(it))
        })
    }

    /// Where the keeper that the peer sends is put.
    pub(crate) fn keeper(&self) -> &Arc<OnceLock<Descriptor>> {
        &self.keeper
    }

    /// Takes the serial of a chunk that the peer will lend no more of.
    pub(crate) fn take_forgotten(&mut self) -> Option<u64> {
        self.forgotten.pop()
    }
}

#[cfg(all(test, not(fastbox_loom)))]
mod tests {
    use super::*;
    use crate::sys::Sent;

    #[test]
    fn a_descriptor_stays_with_its_notice_behind_any_number_of_bells() {
        let (writer, reader) = Socket::pair().unwrap();
        let mut socket = PeerSocket::new(Arc::new(reader));
        let send = |notice: Notice, descriptors: &[&Descriptor]| {
            assert!(writer.send(&notice.encode(), descriptors).unwrap() == Sent::Done);
        };
        for bells in 0..2 * NOTICES_AT_ONCE + 2 {
            (0..bells).for_each(|_| send(Notice::Bell, &[]));
            send(Notice::Region(7), &[writer.descriptor()]);
            send(Notice::Chunk(8), &[writer.descriptor(); 2]);
            socket.drain().unwrap_or_else(|error| panic!("{bells} bells: {error}"));
            let kept = socket.kept.drain(..).map(|(notice, found)| (notice, found.len()));
            assert!(kept.eq([(Notice::Region(7), 1), (Notice::Chunk(8), 2)]));
        }
    }
}
