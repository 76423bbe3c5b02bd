//! Buffers that are lent: they stay unchanged while held, and come back afterwards.

use fastbox::{Config, ErrorKind, Link, Pool};

use crate::common::system::{holdings, once_asleep};
use crate::common::{PATIENCE, alone, eventually, frozen, kind, park, pattern, role};
use crate::echo_parent;

const FRAME: usize = 64 << 10;

#[test]
fn a_held_buffer_is_unchanged_whatever_becomes_of_its_lender() {
    let lender = role("lender", |end| {
        let (mut link, pool) = (Link::from_parent().unwrap(), Pool::new().unwrap());
        link.send(&frozen(&pool, &pattern(1, FRAME))).unwrap();
        link.recv().unwrap();
        link.send(&frozen(&pool, &pattern(2, FRAME))).unwrap();
        if end == "dies" {
            std::process::exit(0);
        }
        drop(link);
        for _ in 0..3 {
            pool.trim();
            let others: Vec<_> = (0..100).map(|_| frozen(&pool, &[0xee; FRAME])).collect();
            assert_eq!(pool.stats().buffers(), others.len() + 2);
        }
    });
    for (end, expected) in [("dies", ErrorKind::PeerDied), ("reuses its pool", ErrorKind::Closed)] {
        let (mut link, child) = lender.link(end);
        let held = link.recv().unwrap();
        link.send("got it").unwrap();
        child.succeeds();
        let unreceived = link.recv().unwrap();
        assert_eq!(kind(link.recv()), expected);
        drop(link);
        assert!(held.is_lent() && *held == *pattern(1, FRAME));
        assert!(unreceived.is_lent() && *unreceived == *pattern(2, FRAME));
    }
}

#[test]
fn a_loan_outlasts_the_link_and_ends_on_any_thread() {
    let borrower = role("borrower", |_| {
        let mut link = Link::from_parent().unwrap();
        let held = link.recv().unwrap();
        drop(link);
        std::io::stdin().read_line(&mut String::new()).unwrap();
        std::thread::spawn(move || assert!(*held == *pattern(1, FRAME))).join().unwrap();
        park();
    });
    alone(|| {
        let pool = Pool::new_with(&Config::new().pool_limit(FRAME)).unwrap();
        drop(pool.alloc(FRAME));
        let (before, mut command) = (holdings(), borrower.command(""));
        command.stdin(std::process::Stdio::piped());
        let (mut link, mut child) = Link::spawn(command).unwrap();
        let (input, _child) = (child.stdin.take(), crate::common::Process(child));
        link.send(&frozen(&pool, &pattern(1, FRAME))).unwrap();
        assert_eq!(kind(link.recv()), ErrorKind::Closed);
        drop(link);
        assert_eq!(kind(pool.try_alloc(1)), ErrorKind::WouldBlock);
        once_asleep(|| drop(input), || pool.alloc_timeout(FRAME, PATIENCE)).unwrap();
        assert_eq!(pool.stats().loans(), 0);
        assert_eq!(holdings(), before);
    });
}

#[test]
fn a_pool_at_its_limit_wakes_however_the_loan_ends() {
    let borrower = role("borrower", |end| {
        let (sender, mut receiver) = Link::from_parent().unwrap().split();
        receiver.peek().unwrap();
        let held = (!end.contains("unreceived")).then(|| receiver.recv().unwrap());
        drop(sender);
        std::io::stdin().read_line(&mut String::new()).unwrap();
        match end {
            "dropped" => drop(held),
            "closed, unreceived" => drop(receiver),
            _ => std::process::exit(0),
        }
        park();
    });
    let pool = Pool::new_with(&Config::new().pool_limit(FRAME)).unwrap();
    for end in ["dropped", "died", "died, unreceived", "closed, unreceived"] {
        let mut command = borrower.command(end);
        command.stdin(std::process::Stdio::piped());
        let (mut link, mut child) = Link::spawn(command).unwrap();
        let (input, _child) = (child.stdin.take(), crate::common::Process(child));
        link.send(&pool.alloc(FRAME).unwrap().freeze()).unwrap();
        assert_eq!(kind(link.recv()), ErrorKind::Closed);
        assert_eq!(kind(pool.try_alloc(FRAME)), ErrorKind::WouldBlock, "{end}");
        once_asleep(|| drop(input), || pool.alloc_timeout(FRAME, PATIENCE)).expect(end);
    }
}

#[test]
fn a_consumer_that_stalls_or_keeps_every_frame_holds_up_no_other() {
    const FRAMES: usize = 600;
    let consumer = role("consumer", |habit| {
        let mut link = Link::from_parent_with(&Config::new().max_held_bytes(4 * FRAME)).unwrap();
        if habit == "stalls" {
            park();
        }
        let mut kept = Vec::new();
        for number in 0..FRAMES {
            let frame = link.recv().unwrap();
            assert!(*frame == *pattern(number as u64, FRAME));
            assert_eq!(frame.is_lent(), kept.len() < 4, "past its limit it gets copies");
            kept.extend((habit == "keeps").then_some(frame));
        }
        assert!((0..).zip(&kept).all(|(number, frame)| **frame == *pattern(number, FRAME)));
    });
    let config = Config::new().max_lent_bytes(4 * FRAME);
    let [mut prompt, mut keeper, mut stalled] =
        ["returns", "keeps", "stalls"].map(|habit| consumer.link_with(habit, &config));
    let (pool, mut skipped) = (Pool::new().unwrap(), 0);
    for number in 0..FRAMES {
        let frame = frozen(&pool, &pattern(number as u64, FRAME));
        prompt.0.send(&frame).unwrap();
        keeper.0.send(&frame).unwrap();
        skipped += usize::from(stalled.0.try_send(&frame).is_err());
        assert!(pool.stats().buffers() <= 20);
    }
    assert_eq!(skipped, FRAMES - 4);
    assert!(pool.stats().capacity() <= 16 << 20);
    prompt.1.succeeds();
    keeper.1.succeeds();
    stalled.1.kill();
    assert_eq!(pool.stats().buffers(), 0);
}

#[test]
fn keeping_any_number_of_small_loans_never_blocks_the_sender() {
    let lender = role("lender", |_| {
        let (mut link, pool) = (Link::from_parent().unwrap(), Pool::new().unwrap());
        (0..3000).for_each(|number| link.send(&frozen(&pool, &pattern(number, 100))).unwrap());
    });
    let (mut link, child) = lender.link("");
    let kept: Vec<_> = (0..3000).map(|_| link.recv().unwrap()).collect();
    child.succeeds();
    assert!((0..).zip(&kept).all(|(number, message)| **message == *pattern(number, 100)));
    assert_eq!(link.stats().loans_received(), 256);
}

#[test]
fn a_loan_that_is_sent_on_is_copied_with_its_tag_and_header() {
    let echoes = role("echoes", echo_parent);
    let ((mut link, _child), pool) = (echoes.link(""), Pool::new().unwrap());
    link.send((9, (b"header", &frozen(&pool, &pattern(4, FRAME))))).unwrap();
    let copy = link.recv().unwrap();
    assert_eq!((copy.tag(), copy.header(), copy.is_lent()), (9, &b"header"[..], false));
    assert!(*copy == *pattern(4, FRAME));
    eventually(|| pool.stats().buffers() == 0);
}

#[test]
fn buffers_of_more_pools_than_a_peer_keeps_mapped_arrive() {
    const POOLS: usize = 100;
    let lender = role("lender", |_| {
        let mut link = Link::from_parent().unwrap();
        let pools: Vec<_> = (0..POOLS).map(|_| Pool::new().unwrap()).collect();
        for (number, pool) in (0..1000).zip(pools.iter().cycle()) {
            link.send(&frozen(pool, &pattern(number, 100))).unwrap();
        }
    });
    alone(|| {
        let (mut link, child) = lender.link("");
        let before = holdings();
        (0..1000).for_each(|number| assert!(*link.recv().unwrap() == *pattern(number, 100)));
        // Each mapped chunk keeps its descriptor, so that it can be lent onward.
        assert!(holdings().0 <= before.0 + 64 + 2 && holdings().1 <= before.1 + 64);
        child.succeeds();
    });
}
