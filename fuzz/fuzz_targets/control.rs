//! A peer writes anything to its sockets, and asks and answers anything on the service lane.
#![no_main]

use arbitrary::Arbitrary;
use fastbox::fuzzing::Rogue;
use fastbox_fuzz::{Attachment, Misdeed, Script, Victim, Word, bytes_of, write};

const LOAN: u8 = 6;
const REQUEST: u8 = 8;
const REPLY: u8 = 9;

#[derive(Arbitrary, Debug)]
enum Control {
    Bytes {
        socket: bool,
        bytes: Vec<u8>,
    },
    Notice {
        socket: bool,
        words: [Word; 2],
        attachments: Vec<Attachment>,
    },
    /// Makes the victim open the descriptors of a chunk.
    Loan {
        serial: Word,
    },
    /// Names one of the victim's regions correctly, unless it has a `forgery`.
    Request {
        tag: u8,
        region: u8,
        forgery: Option<[Word; 2]>,
        words: [Word; 5],
        len: u8,
    },
    Reply {
        tag: u8,
        words: [Word; 2],
        len: u8,
    },
    Expose {
        slot: u8,
        words: [Word; 4],
    },
}

fn on_service_lane(rogue: &mut Rogue, kind: u8, tag: u8, words: &[u64], len: u8) {
    let payload = [bytes_of(words.iter().copied()), vec![7; len.into()]].concat();
    rogue.record(true, kind, tag % 8, &payload);
    write(rogue.sockets()[0], &bytes_of([4, 0]), &[]);
}

impl Misdeed for Control {
    fn commit(&self, rogue: &mut Rogue, victim: &mut Victim) {
        match self {
            Self::Bytes { socket, bytes } => {
                write(rogue.sockets()[usize::from(*socket)], bytes, &[])
            }
            Self::Notice { socket, words, attachments } => {
                let socket = rogue.sockets()[usize::from(*socket)];
                write(socket, &bytes_of(words.map(Word::get)), attachments);
            }
            Self::Loan { serial } => {
                rogue.record(false, LOAN, 0, &bytes_of([serial.get(), 0, 0, 8, 0]))
            }
            Self::Request { tag, region, forgery, words, len } => {
                let slot = usize::from(region % 3);
                let generation = victim.regions.get(slot).map_or(0, |region| {
                    u64::from_ne_bytes(*region.key().as_bytes().first_chunk().unwrap())
                });
                let named = forgery.map_or([slot as u64, generation], |words| words.map(Word::get));
                let words = words.map(Word::get);
                on_service_lane(
                    rogue,
                    REQUEST,
                    *tag,
                    &[&words[..1], &named, &words[1..]].concat(),
                    *len,
                );
            }
            Self::Reply { tag, words, len } => {
                on_service_lane(rogue, REPLY, *tag, &words.map(Word::get), *len);
            }
            Self::Expose { slot, words } => {
                victim.key = rogue.list((*slot).into(), words.map(Word::get)).ok();
            }
        }
    }
}

libfuzzer_sys::fuzz_target!(|script: Script<Control>| script.run());
