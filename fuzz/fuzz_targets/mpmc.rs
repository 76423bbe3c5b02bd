//! A faulty member overwrites any words of a channel's file, while others send, receive and join.
#![no_main]

use std::fs::File;
use std::hint::black_box;
use std::os::unix::fs::FileExt;

use arbitrary::Arbitrary;
use fastbox::ErrorKind::{self, *};
use fastbox::mpmc;
use fastbox_fuzz::{Word, config, tolerate, without_leaks};

const EXPECTED: &[ErrorKind] = &[WouldBlock, Corrupt, Closed, LimitReached, TooLarge, InvalidInput];
/// The header, the first classes, the first members and the first lanes.
const TABLES: [(u64, u64); 4] = [(0, 320), (512, 2048), (9728, 256), (534_016, 512)];
/// Where each of the first classes has the offset of its first extent.
const FIRST_EXTENTS: [u64; 6] = [576, 832, 1088, 1344, 1600, 1856];
/// The offset of the cells' bytes within an extent.
const DATA: u64 = 64 << 10;

#[derive(Arbitrary, Debug)]
enum Place {
    Table { table: u8, word: u8 },
    Description { class: u8, word: u8 },
    Data { class: u8, word: u8 },
}

#[derive(Arbitrary, Debug)]
enum Step {
    Overwrite(Place, Word),
    Flip(Place, u8),
    Send { len: u16 },
    Receive,
    Take,
    Finish,
    GiveUp,
    ReplaceSender,
    ReplaceReceiver,
}

fn read(file: &File, offset: u64) -> u64 {
    let mut bytes = [0; 8];
    file.read_exact_at(&mut bytes, offset).map_or(0, |()| u64::from_ne_bytes(bytes))
}

fn change(file: &File, place: Place, change: impl FnOnce(u64) -> u64) {
    let extent = |class: u8| read(file, FIRST_EXTENTS[usize::from(class) % FIRST_EXTENTS.len()]);
    let offset = match place {
        Place::Table { table, word } => {
            let (start, len) = TABLES[usize::from(table) % TABLES.len()];
            start + u64::from(word) * 8 % len
        }
        Place::Description { class, word } => extent(class).saturating_add(u64::from(word) * 8),
        Place::Data { class, word } => extent(class).saturating_add(DATA + u64::from(word) * 8),
    };
    if offset < file.metadata().unwrap().len() {
        file.write_all_at(&change(read(file, offset)).to_ne_bytes(), offset).unwrap();
    }
}

fn run(steps: Vec<Step>) {
    let (mut sender, mut receiver) = mpmc::channel_with(&config()).unwrap();
    let [file, ..] = sender.to_fds().unwrap().map(File::from);
    let mut jobs = Vec::new();
    for step in steps {
        match step {
            Step::Overwrite(place, word) => change(&file, place, |_| word.get()),
            Step::Flip(place, bit) => change(&file, place, |old| old ^ 1 << (bit % 64)),
            Step::Send { len } => {
                let len = usize::from(len) >> (len % 12);
                tolerate(sender.try_send(&vec![1; len]), EXPECTED);
            }
            Step::Receive => {
                let message = tolerate(receiver.try_recv(), EXPECTED);
                black_box(message.map(|it| (it.first().copied(), it.last().copied())));
            }
            Step::Take => jobs.extend(tolerate(receiver.try_take(), EXPECTED)),
            Step::Finish => _ = jobs.pop().map(mpmc::Job::done),
            Step::GiveUp => drop(jobs.pop()),
            Step::ReplaceSender => sender = tolerate(sender.reopen(), EXPECTED).unwrap_or(sender),
            Step::ReplaceReceiver => {
                receiver = tolerate(receiver.reopen(), EXPECTED).unwrap_or(receiver)
            }
        }
    }
}

libfuzzer_sys::fuzz_target!(|steps: Vec<Step>| without_leaks(|| run(steps)));
