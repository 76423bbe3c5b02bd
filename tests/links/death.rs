//! Peers that are killed, stopped or faulty.

use std::io::IoSlice;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use fastbox::{Config, ErrorKind, Link, Pool};

use crate::common::system::{Counter, once_asleep, scribble, signal_after};
use crate::common::{PATIENCE, Random, fails, frozen, kind, park, pattern, role};
use crate::{assert_echoes, echo_parent, fill, small_rings};

const LENGTHS: [usize; 8] = [0, 20, 56, 200, 3000, 9000, 20_000, 40_000];

/// The message of this number, out of bytes that both sides know.
fn numbered(bytes: &[u8], seed: u64, number: u64) -> &[u8] {
    let mut random = Random(seed << 32 | number);
    random.below(2);
    &bytes[random.below(1000)..][..LENGTHS[random.below(LENGTHS.len())]]
}

fn send_until_killed(argument: &str) {
    let (seed, sent) = argument.split_once(' ').unwrap();
    let (seed, sent) = (seed.parse().unwrap(), Counter::open(sent));
    let mut link = Link::from_parent_with(&small_rings().single_copy_from(30_000)).unwrap();
    let (pool, bytes, mut random) = (Pool::new().unwrap(), pattern(0, 50_000), Random(seed));
    random.below(2);
    let life = Duration::from_nanos(1 + random.below(2_000_000) as u64);
    signal_after(libc::SIGKILL, life, Duration::ZERO);
    for number in 0.. {
        let (tag, message) = (number as u8, numbered(&bytes, seed, number));
        let (front, back) = message.split_at(message.len() / 2);
        match random.below(5) {
            0 => link.send((tag, message)),
            1 => link.send_timeout((tag, message), PATIENCE),
            2 => link.send((tag, &[IoSlice::new(front), IoSlice::new(back)])),
            3 => link.send((tag, &frozen(&pool, message))),
            _ => link.reserve(message.len()).and_then(|mut place| {
                place.copy_from_slice(message);
                place.set_tag(tag);
                place.commit()
            }),
        }
        .unwrap();
        sent.set(number + 1);
    }
}

#[test]
fn a_sender_killed_at_any_instant_loses_and_tears_nothing() {
    let sender = role("sender", send_until_killed);
    let (sent, bytes, mut buffer) = (Counter::new(), pattern(0, 50_000), vec![0; 50_000]);
    let (mut messages, mut loans) = (0, 0);
    for seed in 0..1000 {
        sent.set(0);
        let (mut link, child) = sender.link(format!("{seed} {}", sent.path()));
        let mut number = 0;
        let end = loop {
            let expected = numbered(&bytes, seed, number);
            let is_whole = match seed % 3 {
                0 => link
                    .recv()
                    .map(|message| message.tag() == number as u8 && *message == *expected),
                1 => link.recv_with(|message| *message == *expected),
                _ => link.recv_into(&mut buffer).map(|len| buffer[..len] == *expected),
            };
            match is_whole {
                Ok(is_whole) => assert!(is_whole, "message {number} of seed {seed} is torn"),
                Err(end) => break end,
            }
            number += 1;
        };
        assert_eq!(end.kind(), ErrorKind::PeerDied, "seed {seed}: {end}");
        assert_eq!(child.status().signal(), Some(libc::SIGKILL));
        // One more may have been complete, with its send about to return.
        assert!((sent.get()..=sent.get() + 1).contains(&number), "{number} of {}", sent.get());
        assert_eq!(kind(link.try_recv()), ErrorKind::PeerDied);
        (messages, loans) = (messages + number, loans + link.stats().loans_received());
    }
    assert!(messages > 0 && loans > 0, "the senders died before they sent anything");
}

/// Answers, so that its parent knows whether it can pull, and then receives nothing more.
fn deaf(_: &str) {
    let mut link = Link::from_parent().unwrap();
    link.pull_engine().unwrap();
    link.send("ready").unwrap();
    park();
}

#[test]
fn a_sender_that_waits_wakes_when_its_receiver_is_killed() {
    let deaf = role("deaf", deaf);
    let (pool, long) = (Pool::new().unwrap(), vec![1; 1 << 20]);
    let config = small_rings().max_lent_bytes(1 << 20).single_copy_from(1 << 20);
    for waits_for in ["space", "room for fragments", "a rendezvous", "loans", "a reservation"] {
        let (mut link, child) = deaf.link_with("", &config);
        link.recv().unwrap();
        let lent = frozen(&pool, &long);
        match waits_for {
            "space" | "a reservation" => drop(fill(&mut link, &[0; 8])),
            "loans" => link.send(&lent).unwrap(),
            _ => {}
        }
        let wait = || match waits_for {
            "space" => link.send(&[0; 8]),
            "room for fragments" => link.send(&long[1..]),
            "a rendezvous" => link.send(&long),
            "loans" => link.send(&lent),
            _ => link.reserve(8).map(drop),
        };
        assert_eq!(kind(once_asleep(|| child.kill(), wait)), ErrorKind::PeerDied, "{waits_for}");
        assert_eq!(kind(link.send("more")), ErrorKind::PeerDied);
        drop(lent);
        assert_eq!((pool.stats().loans(), pool.stats().buffers()), (0, 0));
    }
}

#[test]
fn a_survivor_that_never_sleeps_learns_of_a_death_within_100_ms() {
    let deaf = role("deaf", deaf);
    for is_full in [false, true] {
        let (mut link, child) = deaf.link_with("", &small_rings());
        link.recv().unwrap();
        assert_eq!(kind(link.try_recv()), ErrorKind::WouldBlock);
        if is_full {
            fill(&mut link, b"x");
        }
        link.try_send("x").ok();
        child.kill();
        // Load can only make this longer, and the very next call has to know.
        std::thread::sleep(Duration::from_millis(100));
        assert_eq!(kind(link.try_recv()), ErrorKind::PeerDied);
        assert_eq!(kind(link.try_send("x")), ErrorKind::PeerDied);
    }
}

#[test]
fn a_stopped_peer_is_only_slow() {
    let echoes = role("echoes", echo_parent);
    let (mut link, child) = echoes.link_with("", &small_rings());
    let (mut other, _other) = echoes.link("");
    child.stop();
    let sent = fill(&mut link, b"waiting");
    let while_longer_than_any_watch = Duration::from_millis(150);
    assert_eq!(kind(link.recv_timeout(while_longer_than_any_watch)), ErrorKind::TimedOut);
    assert_eq!(
        kind(link.send_timeout("waiting", while_longer_than_any_watch)),
        ErrorKind::TimedOut
    );
    assert_echoes(&mut other);
    child.resume();
    (0..sent).for_each(|_| assert_eq!(&*link.recv().unwrap(), b"waiting"));
    assert_echoes(&mut link);
}

#[test]
fn a_long_message_survives_a_timeout_while_its_sender_is_stopped() {
    let sender = role("sender", |_| {
        let mut link = Link::from_parent_with(&small_rings()).unwrap();
        link.send(&pattern(5, 1 << 20)).unwrap();
    });
    let (mut link, child) = sender.link_with("", &Config::new());
    let mut buffer = vec![0; 1 << 20];
    assert_eq!(link.peek().unwrap().len(), buffer.len());
    child.stop();
    let briefly = Duration::from_millis(5);
    assert_eq!(kind(link.recv_into_timeout(&mut buffer, briefly)), ErrorKind::TimedOut);
    assert_eq!(kind(link.recv_timeout(briefly)), ErrorKind::TimedOut);
    child.resume();
    buffer.fill(0);
    assert_eq!(link.recv_into(&mut buffer).unwrap(), buffer.len());
    assert!(buffer == pattern(5, 1 << 20));
}

#[test]
fn each_direction_closes_on_its_own_and_after_its_last_message() {
    let peer = role("peer", |_| {
        let (mut sender, mut receiver) = Link::from_parent().unwrap().split();
        sender.send("goodbye").unwrap();
        drop(sender);
        assert_eq!(&*receiver.recv().unwrap(), b"still open");
    });
    let (mut link, child) = peer.link("");
    assert_eq!(&*link.recv().unwrap(), b"goodbye");
    assert_eq!(kind(link.recv()), ErrorKind::Closed);
    link.send("still open").unwrap();
    child.succeeds();
    assert_eq!(kind(link.send("too late")), ErrorKind::Closed);
    assert_eq!(kind(link.try_recv()), ErrorKind::Closed);
}

#[test]
fn a_segment_of_random_bytes_is_corrupt_for_that_peer_alone() {
    let vandal = role("vandal", |seed| {
        let mut link = Link::from_parent_with(&small_rings()).unwrap();
        link.recv().unwrap();
        scribble(&mut Random(seed.parse().unwrap()));
        std::process::exit(0);
    });
    let echoes = role("echoes", echo_parent);
    let (mut other, _other) = echoes.link("");
    for seed in 0..20 {
        let (mut link, child) = vandal.link_with(seed, &small_rings());
        link.send("go").unwrap();
        child.succeeds();
        fails(link.recv(), ErrorKind::Corrupt, &["faulty"]);
        assert_eq!(kind(link.try_recv()), ErrorKind::Corrupt);
        let end = (0..).find_map(|_| link.send(&[0; 100]).err()).unwrap();
        assert!(matches!(end.kind(), ErrorKind::Corrupt | ErrorKind::PeerDied), "{end}");
        assert_echoes(&mut other);
    }
}
