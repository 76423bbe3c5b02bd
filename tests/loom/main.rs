//! Loom models, on the code that ships:
//! `RUSTFLAGS="--cfg fastbox_loom" cargo test --release --test loom`.
#![cfg(fastbox_loom)]

use fastbox::{ErrorKind, Link};
use loom::thread;

fn carries(lengths: &'static [usize]) {
    let mut model = loom::model::Builder::new();
    (model.preemption_bound, model.max_branches) = (Some(2), 100_000);
    model.check(move || {
        let (left, right) = Link::pair().unwrap();
        let (mut sender, mut receiver) = (left.split().0, right.split().1);
        let sending = thread::spawn(move || {
            for (i, &len) in lengths.iter().enumerate() {
                sender.send(&vec![i as u8 + 1; len]).unwrap();
            }
        });
        for (i, &len) in lengths.iter().enumerate() {
            assert_eq!(*receiver.recv().unwrap(), vec![i as u8 + 1; len]);
        }
        assert_eq!(receiver.recv().unwrap_err().kind(), ErrorKind::Closed);
        sending.join().unwrap();
    });
}

#[test]
fn the_fastbox_wakes_its_reader() {
    carries(&[8, 8]);
}

#[test]
fn a_long_record_moves_to_the_fifo() {
    carries(&[8, 200]);
}
