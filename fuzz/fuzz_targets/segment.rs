//! A peer's segment holds arbitrary bytes, or records that are framed well and say anything.
#![no_main]

use arbitrary::Arbitrary;
use fastbox::fuzzing::Rogue;
use fastbox_fuzz::{Attachment, Misdeed, Script, Victim, Word, bytes_of, write};

#[derive(Arbitrary, Debug)]
enum Scribble {
    Words {
        part: u8,
        index: u16,
        words: Vec<Word>,
    },
    Record {
        kind: u8,
        tag: u8,
        words: [Word; 5],
        len: u8,
    },
    /// A correct notice of a chunk, so that loans get further than their descriptor.
    Chunk {
        serial: Word,
        len: u16,
    },
    Bell,
}

impl Misdeed for Scribble {
    fn commit(&self, rogue: &mut Rogue, _: &mut Victim) {
        match self {
            Self::Words { part, index, words } => {
                for (index, word) in (usize::from(*index)..).zip(words) {
                    rogue.poke((*part).into(), index, word.get());
                }
            }
            Self::Record { kind, tag, words, len } => {
                let mut payload = bytes_of(words.map(Word::get));
                payload.resize((*len).into(), 7);
                rogue.record(false, kind % 50, *tag, &payload);
            }
            Self::Chunk { serial, len } => {
                let chunk = Attachment::Memory { len: *len, is_sealed: true };
                write(rogue.sockets()[0], &bytes_of([2, serial.get()]), &[chunk]);
            }
            Self::Bell => write(rogue.sockets()[0], &bytes_of([1, 0]), &[]),
        }
    }
}

libfuzzer_sys::fuzz_target!(|script: Script<Scribble>| script.run());
