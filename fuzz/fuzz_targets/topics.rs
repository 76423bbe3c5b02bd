//! A topic whose log is overwritten, in its words, its records and its subscriber's block. Neither
//! member may panic or hang, and the subscriber goes on with the next publisher.
#![no_main]

use arbitrary::Arbitrary;
use fastbox::ErrorKind::{Corrupt, InvalidInput, TooLarge, VersionMismatch, WouldBlock};
use fastbox::fuzzing::{RogueTopic, decode_topic_meeting};
use fastbox::topic::Delivery;
use fastbox::{Config, Pool};
use fastbox_fuzz::tolerate;

#[derive(Arbitrary, Debug)]
enum Step<'a> {
    Send(u16),
    Lend(u16),
    /// A record that is well framed, of any kind and with any words.
    Record(u8, Vec<Word>),
    Poke {
        part: u8,
        index: u8,
        word: Word,
    },
    Receive,
    Reclaim,
    /// Hellos, chunk notices and the names of sockets.
    Decode(&'a [u8]),
}

/// Most words of a log are small numbers, or close to the largest.
#[derive(Arbitrary, Debug, Clone, Copy)]
enum Word {
    Small(u8),
    Shifted(u8, u8),
    Large(u8),
    Any(u64),
}

impl Word {
    fn get(self) -> u64 {
        match self {
            Self::Small(number) => number.into(),
            Self::Shifted(number, by) => u64::from(number) << (by % 64),
            Self::Large(below) => u64::MAX - u64::from(below),
            Self::Any(word) => word,
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<Step<'_>>)| {
    let delivery = [Delivery::Every, Delivery::Recent, Delivery::Latest][usize::from(input.0 % 3)];
    let config = Config::new().fastbox_size(512).fifo_size(4096).max_message(1 << 20);
    let config = config.history(usize::from(input.0 / 128)).background_thread(false);
    let (mut topic, pool) = (RogueTopic::new(delivery, &config).unwrap(), Pool::new().unwrap());
    for step in input.1 {
        match step {
            Step::Send(len) => {
                tolerate(topic.publisher.try_send(&vec![7; len.into()]), &[WouldBlock]);
            }
            Step::Lend(len) => {
                let buffer = pool.alloc(len.into()).unwrap().freeze();
                tolerate(topic.publisher.try_send(("header", &buffer)), &[WouldBlock]);
            }
            Step::Record(kind, words) => {
                topic.record(kind % 7, &words.iter().map(|word| word.get()).collect::<Vec<_>>());
            }
            Step::Poke { part, index, word } => topic.poke(part.into(), index.into(), word.get()),
            Step::Receive => {
                let read = topic.subscriber.try_recv_with(|it| (it.header().to_vec(), it.to_vec()));
                tolerate(read, &[WouldBlock, Corrupt, TooLarge]);
            }
            Step::Reclaim => pool.trim(),
            Step::Decode(bytes) => {
                tolerate(decode_topic_meeting(bytes), &[Corrupt, InvalidInput, VersionMismatch]);
            }
        }
    }
});
