//! What arrives on a connection's socket: bells, descriptors, and in the end a hang-up.

use std::sync::Arc;

use crate::error::{Error, Result};
use crate::sys::{Descriptor, Received, Socket};
use crate::wire::notice::{self, Notice};
use crate::wire::segment::LOAN_SLOTS;

const NOTICES_AT_ONCE: usize = 64;
/// Each waits for a record that a correct peer sends at once, and those are limited.
const MOST_PARCELS: usize = LOAN_SLOTS + 64;

pub(crate) struct Mailbox {
    socket: Arc<Socket>,
    parcels: Vec<(Notice, Vec<Descriptor>)>,
    pub(crate) has_hung_up: bool,
    /// Something has been read since this was last cleared.
    pub(crate) has_news: bool,
    pub(crate) uses_service_lane: bool,
}

impl Mailbox {
    pub(crate) fn new(socket: Arc<Socket>) -> Self {
        Self {
            socket,
            parcels: Vec::new(),
            has_hung_up: false,
            has_news: false,
            uses_service_lane: false,
        }
    }

    pub(crate) fn socket(&self) -> &Socket {
        &self.socket
    }

    /// Reads what is there. A hang-up behind it may be left for the next call.
    pub(crate) fn drain(&mut self) -> Result<()> {
        let mut bytes = [0; NOTICES_AT_ONCE * notice::LEN];
        // A peer that writes without end must not keep this side here.
        for _ in 0..MOST_PARCELS {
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

    /// Follows a drain before a sleep in the caller's own poller. A bell and the hang-up behind it
    /// may have been one edge, and no other will come.
    pub(crate) fn look_behind_bells(&mut self) {
        if std::mem::take(&mut self.has_news) {
            self.has_hung_up |= self.socket.has_hung_up();
        }
    }

    /// Descriptors belong to the last notice of a read, or after a full read to one that is to come.
    fn sort(&mut self, bytes: &[u8], mut descriptors: Vec<Descriptor>) -> Result<()> {
        let (notices, []) = bytes.as_chunks() else {
            return Err(Error::corrupt("part of a notice"));
        };
        if notices.len() == NOTICES_AT_ONCE
            && let Some(Notice::Bell | Notice::Service) =
                Notice::decode(notices[NOTICES_AT_ONCE - 1])
        {
            descriptors.clear();
        }
        for &bytes in notices.iter().rev() {
            let descriptors = std::mem::take(&mut descriptors);
            match (Notice::decode(bytes), descriptors.len()) {
                (Some(Notice::Bell), 0) => {}
                (Some(Notice::Service), 0) => self.uses_service_lane = true,
                (Some(notice @ Notice::Chunk(_)), 1 | 2)
                | (Some(notice @ Notice::Region(_)), 1)
                    if self.parcels.len() < MOST_PARCELS =>
                {
                    self.parcels.push((notice, descriptors));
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
        let find = |this: &Self| this.parcels.iter().position(|(found, _)| *found == notice);
        let drained = if find(self).is_none() { self.drain() } else { Ok(()) };
        let Some(index) = find(self) else {
            return Err(drained
                .err()
                .unwrap_or_else(|| Error::corrupt("a record without its descriptor")));
        };
        let opened = open(&mut self.parcels[index].1)?;
        self.parcels.remove(index);
        Ok(opened)
    }

    /// Closes the descriptors of regions, but for the one that the request `wanted` asked for.
    pub(crate) fn discard_regions(&mut self, wanted: Option<u64>) {
        self.parcels
            .retain(|(found, _)| !matches!(*found, Notice::Region(id) if Some(id) != wanted));
    }

    /// Takes the bells of pools whose chunks no record has used yet.
    pub(super) fn take_bells(&mut self) -> impl Iterator<Item = Descriptor> {
        self.parcels.drain(..).filter_map(|(_, descriptors)| descriptors.into_iter().nth(1))
    }
}

#[cfg(all(test, not(fastbox_loom)))]
mod tests {
    use super::*;
    use crate::sys::Sent;

    #[test]
    fn a_descriptor_stays_with_its_notice_behind_any_number_of_bells() {
        let (writer, reader) = Socket::pair().unwrap();
        let mut mailbox = Mailbox::new(Arc::new(reader));
        let send = |notice: Notice, descriptors: &[&Descriptor]| {
            assert!(writer.send(&notice.encode(), descriptors).unwrap() == Sent::Done);
        };
        for bells in 0..2 * NOTICES_AT_ONCE + 2 {
            (0..bells).for_each(|_| send(Notice::Bell, &[]));
            send(Notice::Region(7), &[writer.descriptor()]);
            send(Notice::Chunk(8), &[writer.descriptor(); 2]);
            mailbox.drain().unwrap_or_else(|error| panic!("{bells} bells: {error}"));
            let parcels = mailbox.parcels.drain(..).map(|(notice, found)| (notice, found.len()));
            assert!(parcels.eq([(Notice::Region(7), 1), (Notice::Chunk(8), 2)]));
        }
    }
}
