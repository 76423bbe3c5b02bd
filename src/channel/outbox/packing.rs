//! Sends a parcel.
//!
//! A parcel is one record, so it arrives whole or not at all, and a send that gives up leaves nothing
//! behind. The record holds a manifest of the body and the buffers, with the bytes of those that are
//! not lent. A manifest that is too long for that goes in shared memory, as a long copy does.
//!
//! The send first makes sure of the space for the record and of a slot for each loan. Then all the
//! descriptors go in one write to the socket, which the kernel takes whole or not at all. Nothing
//! can refuse after that, so the record always follows its descriptors.

use std::os::fd::BorrowedFd;

use super::Outbox;
use crate::channel::parcel::Contents;
use crate::channel::payload::Gather;
use crate::channel::{Parts, SpillBuffer};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Buf;
use crate::sys::Descriptor;
use crate::tuning::UNRECEIVED_FDS;
use crate::wire::alignment::Alignment;
use crate::wire::capabilities::Capabilities;
use crate::wire::loan::{Origin, Terms};
use crate::wire::notice::Notice;
use crate::wire::parcel::{
    self, ENTRY_LEN, ENVELOPE_LEN, Entry, Envelope, LoanEntry, MANIFEST_START_LEN, MAX_CHUNK_FDS,
    MAX_FDS, MAX_LOANS, Total,
};
use crate::wire::record::kind;

/// How the body or one buffer travels.
enum Item<'a> {
    Copied(Parts<'a>),
    /// With the descriptors of its chunk, if the peer needs them.
    Lent(&'a Buf, Origin, Vec<&'a Descriptor>),
}

/// How all of a parcel travels.
#[derive(Default)]
struct Plan<'a> {
    items: Vec<Item<'a>>,
    manifest_len: usize,
    loans: usize,
    lent_bytes: usize,
    chunk_fds: usize,
}

impl Outbox {
    /// Sends all of a parcel, or returns false and sends none of it.
    pub(super) fn send_parcel(&mut self, contents: &Contents<'_>) -> Result<bool> {
        let (parts, fds) = (&contents.parts, contents.fds());
        self.check_parcel(parts, &fds)?;
        let plan = self.plan(contents)?;
        let len = plan.manifest_len.saturating_add(ENVELOPE_LEN);
        let is_in_record = len <= self.whole && self.is_one_record(len);
        // The user's descriptors count as bytes, so that few wait in the receiver's socket.
        let weight = fds.len().saturating_mul(self.max_lent_bytes / UNRECEIVED_FDS);
        let loans = plan.loans + usize::from(!is_in_record);
        let bytes = plan.lent_bytes.saturating_add(weight);
        if !self.lending.admit_parcel(&self.queue, loans, bytes, self.max_lent_bytes)?
            || plan.chunk_fds > 0 && !self.pass_keeper()?
        {
            return Ok(false);
        }
        let mut spilled = None;
        if !is_in_record {
            let Some(buffer) = self.spill(plan.manifest_len, Alignment::WORD)? else {
                return Ok(false);
            };
            spilled = Some(buffer);
        }
        let len = if is_in_record { len } else { ENVELOPE_LEN + ENTRY_LEN };
        let Some(span) = self.queue.claim(len)? else { return Ok(false) };

        let manifest_fd = spilled.as_ref().and_then(|buffer| match buffer {
            SpillBuffer::Pooled(buffer) => {
                let serial = buffer.as_buf().chunk_serial();
                let is_new = serial.and_then(|serial| self.lending.use_chunk(serial)).is_none();
                is_new.then(|| buffer.chunk().descriptor())
            }
            SpillBuffer::File(file) => Some(file.descriptor()),
        });
        let (count, descriptors) = (manifest_fd.iter().len(), plan.descriptors(manifest_fd));
        let total = descriptors.0.len() + fds.len();
        if total > 0 && !self.pass_with(Notice::Parcel(descriptors.1), &descriptors.0, &fds)? {
            return Ok(false);
        }

        // The receiver numbers the loans in this order: the manifest's, and then each entry's.
        let manifest = spilled.as_ref().map(|buffer| match buffer {
            SpillBuffer::Pooled(buffer) => self.enter_loan(buffer.as_buf(), Origin::Copy, count),
            SpillBuffer::File(_) => {
                let terms = self.file_terms(0..plan.manifest_len, Alignment::WORD, 0);
                self.lending.count_unreceived(terms.len);
                Ok(LoanEntry { terms, descriptors: count })
            }
        });
        let envelope =
            Envelope { len: parts.len(), descriptors: total, manifest: manifest.transpose()? };
        let entries = plan.items.iter().map(|item| match item {
            Item::Copied(it) => Ok(Entry::Copied { alignment: it.body_alignment(), len: it.len() }),
            Item::Lent(buffer, origin, fds) => {
                self.enter_loan(buffer, *origin, fds.len()).map(Entry::Lent)
            }
        });
        let entries = entries.collect::<Result<Vec<_>>>()?;
        self.lending.count_unreceived(weight);

        let (words, count) = envelope.encode();
        self.queue.write(span, 0, bytemuck::cast_slice(&words[..count]));
        let mut at = 0;
        plan.write_manifest(&entries, parts.header, |bytes| {
            match &mut spilled {
                Some(buffer) => buffer[at..][..bytes.len()].copy_from_slice(bytes),
                None => self.queue.write(span, ENVELOPE_LEN + at, bytes),
            }
            at += bytes.len();
        });
        self.queue.commit(span, kind::PARCEL, parts.tag)?;
        self.stats.loans_sent += plan.loans as u64;
        Ok(true)
    }

    fn check_parcel(&self, parts: &Parts<'_>, fds: &[BorrowedFd<'_>]) -> Result<()> {
        parts.check_owner()?;
        self.check_length(parts.len())?;
        if !self.capabilities.contains(Capabilities::PARCELS) {
            let text = "the peer is of fastbox 0.1, which cannot receive a parcel's attachments; \
                        upgrade it, or send each buffer as a message of its own";
            return Err(Error::new(ErrorKind::Unavailable, text));
        }
        if fds.len() > MAX_FDS {
            let text = format_args!(
                "a parcel has {} descriptors, and can carry {MAX_FDS}; send them in several",
                fds.len()
            );
            return Err(Error::new(ErrorKind::TooLarge, text));
        }
        Ok(())
    }

    /// Decides which buffers are lent. The peer keeps the chunks of those that it has already.
    fn plan<'a>(&mut self, contents: &Contents<'a>) -> Result<Plan<'a>> {
        let manifest_len = MANIFEST_START_LEN + contents.parts.header.len();
        let (mut plan, mut new_chunks) = (Plan { manifest_len, ..Plan::default() }, Vec::new());
        let mut total = Total::of_header(contents.parts.header.len());
        for (index, body) in contents.bodies().enumerate() {
            let alignment = if index == 0 { contents.parts.alignment } else { Alignment::WORD };
            let parts = Parts { alignment, ..Parts::plain(body) };
            parts.check_owner()?;
            self.check_length(parts.len())?;
            let mut item = Item::Copied(parts);
            if let Some((buffer, origin, serial)) =
                self.lendable(&parts).filter(|_| plan.loans < MAX_LOANS)
            {
                let is_known =
                    self.lending.use_chunk(serial).is_some() || new_chunks.contains(&serial);
                let fds = if is_known { Vec::new() } else { buffer.descriptors()? };
                // One descriptor is left for the manifest.
                if plan.chunk_fds + fds.len() < MAX_CHUNK_FDS {
                    new_chunks.extend((!is_known).then_some(serial));
                    plan.chunk_fds += fds.len();
                    plan.loans += 1;
                    plan.lent_bytes = plan.lent_bytes.saturating_add(buffer.size());
                    item = Item::Lent(buffer, origin, fds);
                }
            }
            match &item {
                Item::Copied(parts) => total.add(parts.len(), parts.body_alignment()),
                Item::Lent(buffer, ..) => total.add(buffer.size(), buffer.alignment()),
            }
            if total.exceeds(self.max_message) {
                let text = format_args!(
                    "a parcel's body and buffers together are over the receiver's limit of {} \
                     bytes; send them in several, or raise Config::max_message on the receiving side",
                    self.max_message
                );
                return Err(Error::new(ErrorKind::TooLarge, text));
            }
            let copied = if let Item::Copied(parts) = &item { parts.len() } else { 0 };
            plan.manifest_len = plan.manifest_len.saturating_add(ENTRY_LEN).saturating_add(copied);
            plan.items.push(item);
        }
        Ok(plan)
    }

    /// Gives a loan its slots, and enters it in its ledger. Its chunk has been sent.
    fn enter_loan(
        &mut self,
        buffer: &Buf,
        origin: Origin,
        descriptors: usize,
    ) -> Result<LoanEntry> {
        let slot = self.lending.free_slot()?;
        let slot =
            slot.ok_or_else(|| Error::corrupt("the return of a loan, and then took it back"))?;
        let chunk_serial = buffer.chunk_serial().expect("the plan lends only such buffers");
        let chunk_slot = match self.lending.use_chunk(chunk_serial) {
            Some(chunk_slot) => chunk_slot,
            None => self.lending.add_chunk(buffer),
        };
        self.lending.record(buffer, origin, slot);
        let (alignment, offset, len) = (buffer.alignment(), buffer.offset(), buffer.size());
        let terms =
            Terms { origin, alignment, chunk_serial, chunk_slot, slot, offset, len, header_len: 0 };
        Ok(LoanEntry { terms, descriptors })
    }
}

impl<'a> Plan<'a> {
    /// The descriptors of all new chunks, and a bit for each that is a doorbell.
    fn descriptors(&self, manifest: Option<&'a Descriptor>) -> (Vec<&'a Descriptor>, u64) {
        let (mut all, mut bells) = (Vec::from_iter(manifest), 0);
        for item in &self.items {
            if let Item::Lent(.., fds) = item {
                bells |= if fds.len() > 1 { 2 << all.len() } else { 0 };
                all.extend(fds);
            }
        }
        (all, bells)
    }

    fn write_manifest(&self, entries: &[Entry], header: &[u8], mut append: impl FnMut(&[u8])) {
        append(bytemuck::cast_slice(&parcel::manifest_start(entries.len(), header.len())));
        entries.iter().for_each(|entry| append(bytemuck::cast_slice(&entry.encode())));
        append(header);
        for item in &self.items {
            if let Item::Copied(parts) = item {
                Gather::default().next(parts, parts.len(), |_, bytes| append(bytes));
            }
        }
    }
}
