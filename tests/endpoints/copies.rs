//! Copies that stand in for a loan or for the FIFO: their alignment, `is_lent`, and their memory.

use fastbox::{Config, Endpoint, Event, Pool};

use crate::common::system::shared_bytes;
use crate::common::*;

fn config() -> Config {
    Config::new().fastbox_size(1024).fifo_size(16 << 10).timeout(PATIENCE)
}

/// A header and a length for each path of a copy, with each alignment.
fn shapes() -> impl Iterator<Item = (Vec<u8>, usize, usize)> {
    let lens = [8, 56, 500, 5000, 100_000].into_iter();
    let frames = lens.flat_map(|len| [(len, 128), (len, 4096)]).chain([(13 << 20, 4096)]);
    frames.flat_map(|(len, align)| [0, 3, 9001].map(|header| (pattern(1, header), len, align)))
}

#[test]
fn every_copy_of_a_frame_keeps_its_alignment_and_is_not_lent() {
    let sender = role("sender", |name| {
        let (mut endpoint, pool) = (Endpoint::new_with(&config()).unwrap(), Pool::new().unwrap());
        let peer = endpoint.connect(name).unwrap();
        for (header, len, align) in shapes() {
            let frame = aligned_frame(&pool, len, align);
            endpoint.send_timeout(peer, (&header[..], &frame), PATIENCE).unwrap();
            endpoint.start_send(peer, (header, frame)).unwrap();
            endpoint.recv_from(peer).unwrap();
        }
    });
    let name = unique_name();
    let mut endpoint = Endpoint::bind_with(&name, &config().max_held_loans(0)).unwrap();
    let child = sender.start(&name);
    for (header, len, align) in shapes() {
        let (peer, message) = endpoint.recv().unwrap();
        assert_aligned_frame(&message, len, align);
        assert!(message.header() == header && !message.is_lent());
        let mut has_arrived = false;
        while !has_arrived {
            endpoint.wait(PATIENCE).unwrap();
            let handled = endpoint.progress(|_, event| {
                if let Event::Message(_, message) = event {
                    assert_aligned_frame(&message, len, align);
                    has_arrived = true;
                }
            });
            handled.unwrap();
        }
        endpoint.send(peer, "next").unwrap();
    }
    child.succeeds();
}

#[test]
fn a_long_copy_is_not_lent_and_is_freed_while_its_sender_makes_no_call() {
    const LENS: [usize; 2] = [100_000, 64 << 20];
    let sender = role("sender", |name| {
        let mut endpoint = Endpoint::new_with(&config()).unwrap();
        let peer = endpoint.connect(name).unwrap();
        for len in LENS {
            endpoint.send_timeout(peer, &pattern(1, len), PATIENCE).unwrap();
        }
        park();
    });
    alone(|| {
        let name = unique_name();
        let mut endpoint = Endpoint::bind_with(&name, &config()).unwrap();
        let _child = sender.start(&name);
        for len in LENS {
            let (_, copy) = endpoint.recv().unwrap();
            assert!(!copy.is_lent() && *copy == pattern(1, len));
        }
        assert!(shared_bytes() < 2 << 20, "{} bytes are kept", shared_bytes());
    });
}
