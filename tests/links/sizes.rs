//! Messages that are empty, huge, over the limit, or longer than their buffer.

use std::io::IoSlice;

use fastbox::{Config, ErrorKind, Link, Pool};

use crate::common::system::has_memory;
use crate::common::{PATIENCE, fails, frozen, kind, pattern, role};
use crate::{assert_echoes, echo, small_rings};

/// Places all over a huge message. The pages between them are never written.
fn marks(len: usize) -> impl Iterator<Item = usize> {
    (0..len - 16).step_by((1 << 20) + 8).chain([len - 8])
}

fn mark(bytes: &mut [u8]) {
    marks(bytes.len()).for_each(|at| bytes[at..][..8].copy_from_slice(&(!at).to_ne_bytes()));
}

#[track_caller]
fn assert_marked(bytes: &[u8], len: usize) {
    assert_eq!(bytes.len(), len);
    marks(len).for_each(|at| assert_eq!(bytes[at..][..8], (!at).to_ne_bytes(), "at {at}"));
}

#[test]
#[ignore = "it fills 6 GiB of memory; run it with `-- --ignored`"]
fn messages_past_2_and_4_gib_arrive_whole() {
    const PAST_2: usize = (2 << 30) + 4097;
    const PAST_4: usize = (4 << 30) + 4097;
    let sender = role("sender", |_| {
        let mut link = Link::from_parent().unwrap();
        let mut lent = Pool::new().unwrap().alloc(PAST_4).unwrap();
        mark(&mut lent);
        link.send(&lent.freeze()).unwrap();
        let marked = |len| {
            let mut bytes = vec![0; len];
            mark(&mut bytes);
            bytes
        };
        link.send(&marked(PAST_4)).unwrap();
        link.recv().unwrap();
        link.try_send(&marked(PAST_2)).unwrap();
    });
    if !has_memory(6 << 30) {
        return;
    }
    let (mut link, child) = sender.link("");
    assert_marked(&link.recv().unwrap(), PAST_4);
    assert_eq!(link.recv_into(&mut []).unwrap_err().needed(), Some(PAST_4));
    assert_marked(&link.recv().unwrap(), PAST_4);
    link.send("its memory is free again").unwrap();
    child.succeeds();
    assert_marked(&link.recv().unwrap(), PAST_2);
    assert_eq!(link.stats().bytes_received(), (2 * PAST_4 + PAST_2) as u64);
}

#[test]
fn an_empty_message_is_a_message_in_every_form() {
    let sender = role("sender", |_| {
        let (mut link, pool) = (Link::from_parent().unwrap(), Pool::new().unwrap());
        link.send("").unwrap();
        link.try_send(&Vec::<IoSlice<'_>>::new()).unwrap();
        link.send(&frozen(&pool, &[])).unwrap();
        link.send((b"header", &frozen(&pool, &[0; 64]).slice(64..))).unwrap();
        link.reserve(0).unwrap().commit().unwrap();
    });
    let (mut link, _child) = sender.link("");
    assert!(link.peek().unwrap().is_empty());
    assert_eq!(link.recv_into(&mut []).unwrap(), 0);
    for header in ["", "", "header", ""] {
        let message = link.recv().unwrap();
        assert_eq!((message.header(), message.len()), (header.as_bytes(), 0));
    }
    assert_eq!(kind(link.recv()), ErrorKind::Closed);
}

#[test]
fn a_message_past_the_limit_is_refused_at_its_sender_and_the_link_goes_on() {
    let echoes = role("echoes", |limit| {
        echo(Link::from_parent_with(&Config::new().max_message(limit.parse().unwrap())).unwrap());
    });
    let pool = Pool::new().unwrap();
    for limit in [4, 100, 100_000] {
        let ((mut link, _child), bytes) = (echoes.link(limit), pattern(1, limit + 1));
        let refusals = [
            link.send(&bytes),
            link.try_send(&bytes),
            link.send(&[IoSlice::new(&bytes[1..]), IoSlice::new(b"x")]),
            link.send(&frozen(&pool, &bytes)),
            link.send((b"x", &frozen(&pool, &bytes[1..]))),
            link.reserve(limit + 1).map(drop),
            link.reserve(usize::MAX).map(drop),
        ];
        for refusal in refusals {
            fails(refusal, ErrorKind::TooLarge, &[&limit.to_string(), "max_message"]);
        }
        link.send(&bytes[1..]).unwrap();
        assert!(*link.recv().unwrap() == bytes[1..]);
        assert_echoes(&mut link);
    }
}

#[test]
fn a_message_that_does_not_fit_its_buffer_stays() {
    const LENGTHS: [usize; 5] = [1, 56, 3000, 9000, 100_000];
    let sender = role("sender", |_| {
        let mut link = Link::from_parent_with(&small_rings()).unwrap();
        let pool = Pool::new().unwrap();
        for bytes in LENGTHS.map(|len| pattern(3, len)) {
            link.send(&bytes).unwrap();
            link.send_timeout(&bytes, PATIENCE).unwrap();
            link.send((&bytes[..1], &frozen(&pool, &bytes[1..]))).unwrap();
        }
    });
    let (mut link, _child) = sender.link("");
    for len in LENGTHS.into_iter().flat_map(|len| [len; 3]) {
        let mut buffer = vec![0; len];
        fails(link.recv_into(&mut buffer[1..]), ErrorKind::BufferTooSmall, &[&len.to_string()]);
        let error = link.recv_into_timeout(&mut buffer[1..], PATIENCE).unwrap_err();
        assert_eq!(error.needed(), Some(len));
        assert!(buffer.iter().all(|&byte| byte == 0));
        assert_eq!(link.recv_into(&mut buffer).unwrap(), len);
        assert!(buffer == pattern(3, len));
    }
}
