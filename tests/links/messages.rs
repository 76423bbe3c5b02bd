//! Messages of every size and form arrive whole and in order.

use std::io::IoSlice;

use fastbox::{Config, ErrorKind, Link, Pool};

use crate::common::{PATIENCE, Random, kind, pattern, role};

fn rings(name: &str) -> Config {
    match name {
        "tiny" => Config::new().fastbox_size(512).fifo_size(512),
        "small" => Config::new().fastbox_size(1024).fifo_size(16 << 10),
        _ => Config::new(),
    }
}

/// Lengths on both sides of every threshold, in random order.
fn lengths(link: &Link) -> impl Iterator<Item = usize> + use<> {
    let limits = link.limits();
    let edges = [0, 8, 24, 56, 64, limits.fastbox(), limits.in_place(), 4096, 64 << 10];
    let (fifo, mut random) = (limits.fifo(), Random(1));
    (0..6000).map(move |i| {
        let edge =
            if i % 200 == 0 { fifo * (1 + i / 200 % 3) } else { edges[random.below(edges.len())] };
        (edge + random.below(5)).saturating_sub(2)
    })
}

#[test]
fn every_form_of_send_meets_every_form_of_receive() {
    let sender = role("sender", |name| {
        let mut link = Link::from_parent_with(&rings(name)).unwrap();
        let (pool, mut random) = (Pool::new().unwrap(), Random(2));
        for (i, len) in lengths(&link).enumerate() {
            let (bytes, tag) = (pattern(i as u64, len), i as u8);
            let (front, back) = bytes.split_at(random.below(len + 1));
            let frozen = |bytes: &[u8]| {
                let mut buffer = pool.alloc(bytes.len()).unwrap();
                buffer.copy_from_slice(bytes);
                buffer.freeze()
            };
            match random.below(7) {
                0 => link.send((tag, &bytes)),
                1 => link.send_timeout((tag, &bytes), PATIENCE),
                2 => {
                    link.send((tag, &[IoSlice::new(front), IoSlice::new(&[]), IoSlice::new(back)]))
                }
                3 => link.send((tag, &frozen(&bytes))),
                4 => link.send((tag, (front, &frozen(back)))),
                5 => link
                    .send_timeout((tag, (front, &frozen(&bytes).slice(front.len()..))), PATIENCE),
                _ => {
                    link.reserve(len).unwrap().fill(0xff);
                    let mut message = link.reserve(len + random.below(80)).unwrap();
                    message[..len].copy_from_slice(&bytes);
                    message.truncate(len);
                    message.set_tag(tag);
                    message.commit()
                }
            }
            .unwrap();
        }
    });
    for name in ["tiny", "small", "default"] {
        let (mut link, child) = sender.link_with(name, &rings(name));
        let mut random = Random(3);
        for (i, len) in lengths(&link).enumerate() {
            let preview = link.peek().unwrap();
            assert_eq!((preview.tag(), preview.len()), (i as u8, len), "message {i} of {name}");
            let mut buffer = vec![0; len];
            let mut join = |header: &[u8], body: &[u8]| {
                assert_eq!(body.as_ptr().addr() % 8, 0);
                buffer = [header, body].concat();
            };
            match random.below(4) {
                0 => link.recv().map(|message| join(message.header(), &message)).unwrap(),
                1 => link.recv_with(|message| join(message.header(), &message)).unwrap(),
                2 => assert_eq!(link.recv_into(&mut buffer).unwrap(), len),
                _ => assert_eq!(link.recv_into_timeout(&mut buffer, PATIENCE).unwrap(), len),
            }
            assert!(buffer == pattern(i as u64, len), "message {i} of {name} differs");
        }
        assert_eq!(kind(link.recv()), ErrorKind::Closed);
        child.succeeds();
    }
}
