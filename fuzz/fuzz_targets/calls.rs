//! A server answers anything to its client, and a client sends anything to its server.
#![no_main]

use std::hint::black_box;

use arbitrary::Arbitrary;
use fastbox::ErrorKind::{self, *};
use fastbox::fuzzing::Rogue;
use fastbox::rpc::Server;
use fastbox_fuzz::{Attachment, Word, bytes_of, config, name, tolerate, without_leaks, write};

const DATA: u8 = 1;
const CONTROL: u8 = 255;
const EXPECTED: &[ErrorKind] = &[WouldBlock, Corrupt, Closed, PeerDied, NotFound, NoReply];

#[derive(Arbitrary, Debug)]
enum Step {
    Control {
        kind: u8,
        tag: u8,
        exponent: u8,
        words: [Word; 5],
        len: u8,
    },
    Message {
        len: u8,
    },
    /// The descriptor of an overflow file.
    File {
        serial: Word,
        attachment: Attachment,
    },
    Poke {
        part: u8,
        index: u8,
        word: Word,
    },
    /// The victim starts a call, or takes a request.
    Begin,
    /// The victim reads an answer, or sends a part.
    GoOn(u8),
    /// The victim cancels a call, or replies.
    End(u8, u16),
}

impl Step {
    fn misbehave(&self, rogue: &mut Rogue) {
        match *self {
            Self::Control { kind, tag, exponent, words, len } => {
                let head =
                    u64::from(kind % 8) | u64::from(tag) << 8 | u64::from(exponent % 18) << 16;
                let bytes = bytes_of([head].into_iter().chain(words.map(Word::get)));
                rogue.record(false, DATA, CONTROL, &bytes[..bytes.len().min(len.into())]);
            }
            Self::Message { len } => rogue.record(false, DATA, 0, &vec![7; len as usize / 2]),
            Self::File { serial, attachment } => {
                write(rogue.sockets()[0], &bytes_of([3, serial.get()]), &[attachment]);
            }
            Self::Poke { part, index, word } => rogue.poke(part.into(), index.into(), word.get()),
            _ => {}
        }
    }
}

fn take<T>(items: &mut Vec<T>, index: u8) -> Option<T> {
    (!items.is_empty()).then(|| items.swap_remove(usize::from(index) % items.len()))
}

fn against_a_client(steps: &[Step]) {
    let (client, mut rogue) = Rogue::serve(&name(), &config()).unwrap();
    let mut calls: Vec<_> = (0..3).map(|_| client.try_start("request").unwrap()).collect();
    for step in steps {
        match *step {
            Step::Begin => calls.extend(tolerate(client.try_start("request"), EXPECTED)),
            Step::GoOn(index) => {
                let Some(mut call) = take(&mut calls, index) else { continue };
                black_box(tolerate(call.try_next_part(), EXPECTED).flatten().map(Vec::from));
                calls.push(call);
            }
            Step::End(index, _) => drop((take(&mut calls, index), client.arm())),
            _ => step.misbehave(&mut rogue),
        }
    }
}

fn against_a_server(steps: &[Step]) {
    let mut server = Server::bind_with(&name(), &config()).unwrap();
    // No fault of a client is an error of its server.
    let mut next = || tolerate(server.try_recv(), &[WouldBlock]).map(|it| it.into_parts().1);
    let mut rogue = Rogue::call_server(&name(), &config(), || drop(next())).unwrap();
    let mut responders = Vec::new();
    for step in steps {
        match *step {
            Step::Begin => responders.extend(next()),
            Step::GoOn(index) => {
                let Some(mut responder) = take(&mut responders, index) else { continue };
                black_box((responder.is_cancelled(), responder.deadline()));
                tolerate(responder.try_send_part("part"), EXPECTED);
                responders.push(responder);
            }
            Step::End(index, len) => {
                let Some(responder) = take(&mut responders, index) else { continue };
                tolerate(responder.reply(&vec![1; len.into()]), EXPECTED);
            }
            _ => step.misbehave(&mut rogue),
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: (bool, Vec<Step>)| {
    let (is_client, steps) = input;
    without_leaks(|| if is_client { against_a_client(&steps) } else { against_a_server(&steps) });
});
