//! What a link takes: allocations, processor time, memory and descriptors.

use std::time::Duration;

use fastbox::{Config, ErrorKind, Link, Listener, Pool};

use crate::allocations::allocations;
use crate::common::facilities::Facility;
use crate::common::system::{cpu_time, resident};
use crate::common::{PATIENCE, alone, eventually, frozen, kind, memory, open_descriptors, park};
use crate::common::{role, unique_name};
use crate::{assert_echoes, echo_parent, fill, small_rings};

#[test]
fn messages_of_up_to_56_bytes_allocate_nothing() {
    let echoes = role("echoes", echo_parent);
    let (mut link, _child) = echoes.link("");
    let (bytes, mut buffer) = ([7; 57], [0; 56]);
    let count = allocations(|| {
        // Bursts of every depth, so that the FIFO and the sleeps have their turn.
        for (len, depth) in (0..=56).zip((0..).step_by(20)) {
            (0..3 * depth + 3).for_each(|_| link.send((1, &bytes[..len])).unwrap());
            for _ in 0..=depth {
                assert_eq!(link.recv().unwrap().len(), len);
                assert_eq!(link.recv_into(&mut buffer).unwrap(), len);
                assert_eq!(link.recv_with(|message| message.len()).unwrap(), len);
            }
        }
    });
    assert_eq!(count, 0);
    link.send(&bytes).unwrap();
    assert_eq!(allocations(|| drop(link.recv())), 1, "the counter counts");
}

#[test]
fn would_block_allocates_nothing() {
    let deaf = role("deaf", |_| {
        let _link = Link::from_parent().unwrap();
        park();
    });
    let (mut link, _child) = deaf.link_with("", &small_rings());
    let listener = Listener::bind(&unique_name()).unwrap();
    let pool = Pool::new_with(&Config::new().pool_limit(1024)).unwrap();
    let (buffer, long) = (frozen(&pool, &[0; 1024]), vec![0; 1 << 20]);
    link.send(&buffer).unwrap();
    fill(&mut link, b"");
    let count = allocations(|| {
        let kinds = [
            kind(link.try_send("x")),
            kind(link.try_send(&long[..9000])),
            kind(link.try_send(&long)),
            kind(link.try_send(&buffer)),
            kind(link.reserve_timeout(1, Duration::ZERO)),
            kind(link.try_recv()),
            kind(link.peek_timeout(Duration::ZERO)),
            kind(listener.try_accept()),
            kind(pool.try_alloc(1)),
        ];
        assert_eq!(kinds, [ErrorKind::WouldBlock; 9]);
        let error = std::io::Error::from(link.try_recv().unwrap_err());
        assert_eq!(error.kind(), std::io::ErrorKind::WouldBlock);
    });
    assert_eq!(count, 0);
}

#[test]
fn every_wait_takes_under_one_percent_of_a_core() {
    if Facility::NativeExecution.is_missing() {
        return;
    }
    const WAIT: Duration = Duration::from_millis(500);
    let deaf = role("deaf", |_| {
        let _link = Link::from_parent().unwrap();
        park();
    });
    alone(|| {
        let (mut link, _child) = deaf.link_with("", &small_rings());
        let listener = Listener::bind(&unique_name()).unwrap();
        let pool = Pool::new_with(&Config::new().pool_limit(1024)).unwrap();
        link.send(&frozen(&pool, &[0; 1024])).unwrap();
        fill(&mut link, b"");
        let (mut sender, mut receiver) = link.split();
        let waits: [&mut dyn FnMut(Duration) -> ErrorKind; 4] = [
            &mut |timeout| kind(receiver.recv_timeout(timeout)),
            &mut |timeout| kind(sender.send_timeout("x", timeout)),
            &mut |timeout| kind(listener.accept_timeout(timeout)),
            &mut |timeout| kind(pool.alloc_timeout(1, timeout)),
        ];
        for (index, wait) in waits.into_iter().enumerate() {
            // The first call pages its code in.
            wait(Duration::from_millis(1));
            let before = cpu_time();
            assert_eq!(wait(WAIT), ErrorKind::TimedOut);
            let used = cpu_time() - before;
            assert!(used < WAIT / 100, "wait {index} took {used:?}");
        }
    });
}

#[test]
fn a_quiet_link_takes_64_kib_and_3_descriptors_at_most() {
    if Facility::NativeExecution.is_missing() {
        return;
    }
    const LINKS: usize = 16;
    /// Enough to go round the fastbox.
    const ROUNDS: usize = 300;
    fn measure(meet: impl Fn() -> Link, talk: impl Fn(&mut Link)) {
        let mut links = vec![meet()];
        talk(&mut links[0]);
        let before = (resident(), open_descriptors());
        links.extend((0..LINKS).map(|_| meet()));
        (0..ROUNDS).for_each(|_| links.iter_mut().for_each(&talk));
        let bytes = (resident() - before.0) / LINKS;
        assert!((1..=64 << 10).contains(&bytes), "{bytes} bytes a link");
        assert!(open_descriptors() - before.1 <= 3 * LINKS);
    }
    let client = role("client", |name| {
        let answer = |link: &mut Link| link.recv().and_then(|message| link.send(&message)).unwrap();
        measure(|| Link::connect(name).unwrap(), answer);
    });
    alone(|| {
        let name = unique_name();
        let listener = Listener::bind(&name).unwrap();
        let child = client.start(&name);
        let ask =
            |link: &mut Link| link.send(&[0; 56]).and_then(|()| link.recv().map(drop)).unwrap();
        measure(|| listener.accept().unwrap(), ask);
        child.succeeds();
    });
}

#[test]
fn long_records_that_come_slowly_stay_in_the_fastbox() {
    let (mut link, mut peer) = Link::pair().unwrap();
    for len in [1000, link.limits().fastbox()].repeat(20) {
        link.send(&vec![7; len]).unwrap();
        assert_eq!(peer.recv().unwrap().len(), len);
        std::thread::sleep(Duration::from_millis(1));
    }
    assert_eq!(link.stats().fifo_bytes(), 0);
}

#[test]
fn a_flood_into_a_slow_receiver_leaves_memory_flat() {
    if Facility::NativeExecution.is_missing() {
        return;
    }
    const LENGTHS: [usize; 4] = [8, 1000, 100_000, 3 << 20];
    /// Of some 3 MiB each.
    const ROUNDS: usize = 60;
    /// The FIFO, and the copies and loans that are on their way.
    const BOUND: usize = 40 << 20;
    let config = Config::new().fifo_size(1 << 20).max_lent_bytes(8 << 20);
    let flooder = role("flooder", |_| {
        let mut link = Link::from_parent_with(&config).unwrap();
        let (pool, bytes, before) = (Pool::new().unwrap(), vec![1; 3 << 20], resident());
        for round in 0..ROUNDS {
            for message in LENGTHS.map(|len| &bytes[..len]) {
                match round % 3 {
                    0 => link.send(message),
                    1 => link.send_timeout(message, PATIENCE),
                    _ => link.send(&frozen(&pool, message)),
                }
                .unwrap();
            }
            assert!(resident() < before + BOUND);
        }
    });
    alone(|| {
        let ((mut link, child), before) = (flooder.link(""), resident());
        for _ in 0..ROUNDS {
            std::thread::sleep(Duration::from_millis(3));
            LENGTHS.iter().for_each(|&len| assert_eq!(link.recv().unwrap().to_vec().len(), len));
            assert!(resident() < before + BOUND);
        }
        child.succeeds();
    });
}

#[test]
fn the_pages_of_a_burst_are_given_back() {
    if Facility::MemoryAdvice.is_missing() {
        return;
    }
    let sink = role("sink", |_| {
        let mut link = Link::from_parent().unwrap();
        while let Ok(len) = link.recv_with(|message| message.len()) {
            link.send(if len == 4 { "ping" } else { "" }).unwrap();
        }
    });
    alone(|| {
        let (mut link, _child) = sink.link("");
        let long = vec![1; 2 * link.limits().fifo()];
        for _ in 0..2 {
            link.send(&long).unwrap();
            link.send_timeout(&long, PATIENCE).unwrap();
            (0..2).for_each(|_| drop(link.recv().unwrap()));
            assert!(memory("RssShmem") > long.len() && link.stats().fifo_bytes() > 0);
            eventually(|| {
                assert_echoes(&mut link);
                memory("RssShmem") <= 64 << 10
            });
            assert_eq!(link.stats().fifo_bytes(), 0);
        }
    });
}
