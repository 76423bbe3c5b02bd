//! Takes a parcel apart.
//!
//! Any step can run out of memory or descriptors, and the parcel must then stay. So each step keeps
//! what it has achieved, and the next attempt goes on from there. The sender is told of the parcel's
//! loans only when it is whole. Until then they count as never received, and end if this side closes.

use super::Message;
use super::borrowing::Borrowing;
use crate::connection::PeerSocket;
use crate::error::{Error, Result};
use crate::memory::{Loan, PrivateCopy};
use crate::sys::Descriptor;
use crate::wire::notice::Notice;
use crate::wire::parcel::{ENVELOPE_LEN, Entry, Envelope, LoanEntry, MAX_FDS, Manifest};

/// What has been received of the next parcel.
#[derive(Default)]
pub(super) struct Unpacking {
    /// Those that have not been used yet, once the notice has been read.
    descriptors: Option<Vec<Descriptor>>,
    /// The manifest, if it is not in the record.
    manifest: Option<Loan>,
    /// The body, and then the buffers.
    items: Vec<Message>,
}

impl Unpacking {
    /// Goes on with the parcel of this record. `limit` is this side's limit on a message.
    pub(super) fn advance(
        &mut self,
        envelope: &Envelope,
        (tag, record): (u8, &[u8]),
        limit: usize,
        borrowing: &mut Borrowing,
        socket: &mut PeerSocket,
    ) -> Result<Message> {
        let descriptors = match &mut self.descriptors {
            Some(descriptors) => descriptors,
            none => none.insert(take_descriptors(envelope.descriptors, socket)?),
        };
        if let (Some(LoanEntry { terms, descriptors: count }), None) =
            (envelope.manifest, &self.manifest)
        {
            borrowing.map(&terms, descriptors, count)?;
            self.manifest = Some(borrowing.take_briefly(&terms)?);
        }
        let manifest = self.manifest.as_ref().map_or(&record[ENVELOPE_LEN..], Loan::bytes);
        let Manifest { header, entries } = Manifest::decode(manifest, envelope.len, limit)?;
        for (index, (entry, bytes)) in entries.into_iter().enumerate().skip(self.items.len()) {
            let header = if index == 0 { header } else { &[] };
            self.items.push(match entry {
                Entry::Copied { alignment, .. } => {
                    Message::private(tag, PrivateCopy::of(header, bytes, alignment)?)
                }
                Entry::Lent(LoanEntry { terms, descriptors: count }) => {
                    borrowing.map(&terms, descriptors, count)?;
                    borrowing.take(&terms, tag, header)?
                }
            });
        }
        self.items.iter_mut().skip(1).try_for_each(Message::prepare_for_buf)?;
        if descriptors.len() > MAX_FDS {
            return Err(Error::corrupt("a parcel with too many descriptors"));
        }
        let descriptors = std::mem::take(descriptors);
        let mut items = std::mem::take(self).items;
        borrowing.count_record();
        Ok(items.remove(0).with_attachments(items, descriptors))
    }
}

fn take_descriptors(count: usize, socket: &mut PeerSocket) -> Result<Vec<Descriptor>> {
    if count == 0 {
        return Ok(Vec::new());
    }
    socket.open(Notice::Parcel(0), |all| match all.len() == count {
        true => Ok(std::mem::take(all)),
        false => Err(Error::corrupt("a parcel with other descriptors than it lists")),
    })
}
