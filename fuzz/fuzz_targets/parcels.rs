//! A peer sends parcels, handovers and onward loans that say anything, with any descriptors.
#![no_main]

use arbitrary::Arbitrary;
use fastbox::fuzzing::Rogue;
use fastbox_fuzz::{Attachment, Misdeed, Script, Victim, Word, bytes_of, write};

const LOAN: u8 = 6;
const COPY: u8 = 10;
const FILE: u8 = 11;
const HANDOVER: u8 = 12;
const PARCEL: u8 = 13;

/// An entry of a manifest, which is well formed unless it is `Any`.
#[derive(Arbitrary, Clone, Copy, Debug)]
enum Entry {
    Copied(u8),
    Lent { kind: u8, descriptors: u8, chunk: u8, slot: u8, offset: u8, len: u8 },
    Any([Word; 7]),
}

impl Entry {
    fn words(self) -> [u64; 7] {
        match self {
            Self::Copied(len) => [0, 0, 3, (len % 16).into(), 0, 0, 0],
            Self::Lent { kind, descriptors, chunk, slot, offset, len } => {
                let kind = [LOAN, HANDOVER, COPY, FILE][usize::from(kind % 4)];
                let [chunk, slot, offset, len] = [chunk % 4, slot, offset, len].map(u64::from);
                let slots = 3 << 56 | chunk << 32 | slot;
                [kind.into(), (descriptors % 4).into(), chunk, slots, offset * 8, len, 0]
            }
            Self::Any(words) => words.map(Word::get),
        }
    }
}

#[derive(Arbitrary, Debug)]
enum Forgery {
    /// Its counts and lengths agree with the rest, unless it has a `change`.
    Parcel {
        entries: Vec<Entry>,
        manifest: Option<Entry>,
        attachments: Vec<Attachment>,
        bells: Word,
        change: Option<(u8, Word)>,
    },
    Loan(Entry),
    Chunk {
        serial: u8,
        attachments: Vec<Attachment>,
    },
    Keeper(Attachment),
    Forget(u8),
    /// Makes the victim take its messages apart, write to them and send them back.
    Unpack,
}

impl Misdeed for Forgery {
    fn commit(&self, rogue: &mut Rogue, victim: &mut Victim) {
        let notice =
            |words, attachments: &[_]| write(rogue.sockets()[0], &bytes_of(words), attachments);
        match self {
            Self::Parcel { entries, manifest, attachments, bells, change } => {
                let entries: Vec<_> = entries.iter().take(4).map(|entry| entry.words()).collect();
                let len = entries.first().map_or(0, |body| body[if body[0] == 0 { 3 } else { 5 }]);
                let mut words =
                    vec![len, attachments.len().min(12) as u64, manifest.is_some().into()];
                words.extend(manifest.iter().flat_map(|manifest| manifest.words()));
                words.extend(
                    [entries.len() as u64, 0].into_iter().chain(entries.concat()).chain([7; 8]),
                );
                if let Some((index, word)) = change {
                    let index = usize::from(*index) % words.len();
                    words[index] = word.get();
                }
                if !attachments.is_empty() {
                    notice([7, bells.get()], attachments);
                }
                rogue.record(false, PARCEL, 0, &bytes_of(words));
            }
            Self::Loan(entry) => {
                let [kind, _, terms @ ..] = entry.words();
                rogue.record(false, kind as u8 % 14, 0, &bytes_of(terms));
            }
            Self::Chunk { serial, attachments } => notice([2, (serial % 4).into()], attachments),
            Self::Keeper(attachment) => notice([5, 0], &[*attachment]),
            Self::Forget(serial) => notice([6, (serial % 4).into()], &[]),
            Self::Unpack => victim.unpack(),
        }
    }
}

libfuzzer_sys::fuzz_target!(|script: Script<Forgery>| script.run());
