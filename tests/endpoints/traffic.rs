//! Order and fairness among many senders.

use std::collections::HashMap;
use std::time::Duration;

use fastbox::{Address, Endpoint, Engine, ErrorKind, Event, Link, Pool};

use crate::allocations::allocations;
use crate::common::system::Counter;
use crate::common::{PATIENCE, eventually, fails, frozen, kind, not_tried, park, pattern, role};
use crate::{
    admit, admit_deaf, assert_echoes, deaf, echo, endpoint, fill, join, message, progress_until,
    small_rings,
};

#[test]
fn each_senders_messages_keep_their_order_with_and_without_a_fifo() {
    const MESSAGES: usize = 400;
    let sender = role("sender", |address| {
        let ((mut endpoint, parent), pool) = (join(address), Pool::new().unwrap());
        for (number, bytes) in (0..MESSAGES).map(message).enumerate() {
            let tag = number as u8;
            match number % 5 {
                0 | 1 => endpoint.start_send(parent, (tag, bytes)).map(drop),
                2 => endpoint.send_timeout(parent, (tag, &bytes), PATIENCE),
                3 => endpoint.send(parent, (tag, &frozen(&pool, &bytes))),
                _ => endpoint.send(parent, (tag, &bytes)),
            }
            .unwrap();
        }
    });
    for budget in [0, 16 << 10, 1 << 20] {
        let mut endpoint = Endpoint::new_with(&small_rings().fifo_budget(budget)).unwrap();
        let _children = [(); 3].map(|()| sender.start(endpoint.address()));
        let (mut counts, mut departures) = (HashMap::new(), 0);
        while departures < 3 {
            match endpoint.recv_timeout(PATIENCE) {
                Ok((peer, received)) => {
                    let number: &mut usize = counts.entry(peer).or_default();
                    assert!(received.tag() == *number as u8 && *received == *message(*number));
                    *number += 1;
                }
                Err(end) => {
                    assert_eq!(end.kind(), ErrorKind::Closed, "{end}");
                    assert_eq!(counts[&end.peer().unwrap()], MESSAGES);
                    departures += 1;
                }
            }
            assert!(endpoint.stats().fifo_bytes_granted() <= budget as u64);
        }
    }
}

#[test]
fn a_quiet_peer_is_served_within_a_bounded_number_of_a_floods_messages() {
    const BACKLOG: usize = 30_000;
    let flooder = role("flooder", |address| {
        let mut endpoint = Endpoint::new().unwrap();
        let parent = endpoint.connect(address).unwrap();
        (0..BACKLOG).for_each(|_| endpoint.send(parent, "flood").unwrap());
    });
    let quiet = role("quiet", |address| {
        let mut link = Link::from_parent().unwrap();
        let (mut endpoint, parent) = join(address);
        while link.recv().is_ok() {
            endpoint.send(parent, "quiet").and_then(|()| link.send("sent")).unwrap();
        }
    });
    for (by, bound) in [("recv", 300), ("progress", 10_000)] {
        let mut endpoint = endpoint();
        let (mut link, _quiet) = quiet.link(endpoint.address());
        assert!(endpoint.wait(PATIENCE).unwrap());
        // The quiet peer is asked to ring, and is polled no more.
        while !endpoint.arm() {}
        admit(&mut endpoint, &flooder).1.succeeds();
        endpoint.recv().unwrap();
        link.send("go").and_then(|()| link.recv()).unwrap();
        let (mut ahead, mut is_served) = (0, false);
        let mut count = |message: &[u8]| {
            is_served |= message == b"quiet";
            ahead += usize::from(!is_served);
            is_served
        };
        match by {
            "recv" => while !count(&endpoint.recv().unwrap().1) {},
            _ => progress_until(
                &mut endpoint,
                |_, event| matches!(event, Event::Message(_, message) if count(&message)),
            ),
        }
        assert!(ahead < bound, "{ahead} messages went first in {by}");
    }
}

#[test]
fn busy_peers_take_turns() {
    let sender = role("sender", |address| {
        let (mut endpoint, parent) = join(address);
        (0..100).for_each(|_| endpoint.send(parent, "x").unwrap());
    });
    let mut endpoint = endpoint();
    (0..3).for_each(|_| admit(&mut endpoint, &sender).1.succeeds());
    assert!(!endpoint.arm());
    let order: Vec<_> = (0..300).map(|_| endpoint.recv().unwrap().0).collect();
    assert!(order.windows(3).all(|it| it[0] != it[1] && it[1] != it[2] && it[0] != it[2]));
}

#[test]
fn receiving_from_one_peer_leaves_the_others_messages_and_departures() {
    let echoes = role("echoes", echo);
    let mut endpoint = endpoint();
    let [(one, child), (two, _two)] = [(); 2].map(|()| admit(&mut endpoint, &echoes));
    endpoint.progress(|_, _| {}).and_then(|_| endpoint.send(one, "stays")).unwrap();
    assert!(endpoint.wait(PATIENCE).unwrap());
    child.kill();
    assert_eq!(kind(endpoint.recv_from_timeout(two, Duration::ZERO)), ErrorKind::WouldBlock);
    assert_eq!(
        kind(endpoint.recv_from_timeout(two, Duration::from_millis(30))),
        ErrorKind::TimedOut
    );
    assert_echoes(&mut endpoint, two);
    let (from, message) = endpoint.try_recv().unwrap();
    assert_eq!((from, &*message), (one, &b"stays"[..]));
    assert_eq!(endpoint.try_recv().unwrap_err().peer(), Some(one));
}

#[test]
fn ranks_that_all_send_much_before_any_receives_finish_with_the_forms_that_do_not_block() {
    const RANKS: usize = 4;
    const MESSAGES: usize = 150;
    let rank = role("rank", |form| {
        let mut parent = Link::from_parent().unwrap();
        let mut endpoint = Endpoint::new_with(&small_rings().fifo_budget(32 << 10)).unwrap();
        parent.send(endpoint.address().as_bytes()).unwrap();
        let connect = |bytes| endpoint.connect_address(&Address::from_bytes(bytes)?);
        let addresses = parent.recv().unwrap();
        let peers: fastbox::Result<Vec<_>> = addresses.chunks(Address::LEN).map(connect).collect();
        let mut unsent: Vec<_> =
            peers.unwrap().into_iter().map(|peer| (peer, 0..MESSAGES)).collect();
        let (mut received, mut pending) = (HashMap::new(), 0);
        while received.values().sum::<usize>() < RANKS * MESSAGES
            || pending > 0
            || !unsent.is_empty()
        {
            for (peer, numbers) in &mut unsent {
                while numbers.start < numbers.end {
                    if form == "start_send" {
                        endpoint.start_send(*peer, message(numbers.start)).unwrap();
                        pending += 1;
                    } else if let Err(full) = endpoint.try_send(*peer, &message(numbers.start)) {
                        assert_eq!(full.kind(), ErrorKind::WouldBlock);
                        break;
                    }
                    numbers.next();
                }
            }
            unsent.retain(|(_, numbers)| !numbers.is_empty());
            endpoint.wait(Duration::from_millis(1)).unwrap();
            let mut handle = |event: Event<'_>| match event {
                Event::Message(from, bytes) => {
                    let number = received.entry(from).or_default();
                    assert!(*bytes == *message(*number));
                    *number += 1;
                }
                Event::Done(done) => pending -= done.result().map(|()| 1).unwrap(),
                _ => {}
            };
            endpoint.progress(|_, event| handle(event)).unwrap();
        }
    });
    for form in ["try_send", "start_send"] {
        let mut ranks = [(); RANKS].map(|()| rank.link(form));
        let addresses: Vec<u8> =
            ranks.iter_mut().flat_map(|(link, _)| link.recv().unwrap().to_vec()).collect();
        ranks.iter_mut().for_each(|(link, _)| link.send(&addresses).unwrap());
        ranks.into_iter().for_each(|(_link, child)| child.succeeds());
    }
}

#[test]
fn a_started_send_of_64_mib_arrives_while_its_sender_makes_no_call() {
    const LEN: usize = 64 << 20;
    let sender = role("sender", |argument| {
        let (address, has_started) = argument.split_once(' ').unwrap();
        let (mut endpoint, parent) = join(address);
        endpoint.start_send(parent, pattern(1, LEN)).unwrap();
        Counter::open(has_started).set(1);
        park();
    });
    let (mut endpoint, has_started) = (endpoint(), Counter::new());
    let _child = sender.start(format!("{} {}", endpoint.address(), has_started.path()));
    assert!(endpoint.wait(PATIENCE).unwrap());
    eventually(|| has_started.get() == 1);
    let peer = endpoint.peers().next().unwrap();
    let choice = endpoint.pull_engine(peer).unwrap();
    if choice.engine() == Engine::Plain {
        return not_tried(choice.reason());
    }
    assert!(*endpoint.recv_timeout(PATIENCE).unwrap().1 == *pattern(1, LEN));
}

#[test]
fn a_runtime_can_ask_what_each_path_takes() {
    let picky = role("picky", |address| {
        let mut endpoint = Endpoint::new_with(&small_rings().max_message(100_000)).unwrap();
        endpoint.connect(address).unwrap();
        park();
    });
    let mut endpoint = endpoint();
    let (peer, _child) = admit(&mut endpoint, &picky);
    let limits = endpoint.limits(peer).unwrap();
    let paths =
        [limits.inline(), limits.fastbox(), limits.in_place(), limits.fifo(), limits.message()];
    assert!(paths.is_sorted() && paths[0] == 56 && paths[4] == 100_000, "{limits:?}");
    fails(endpoint.send(peer, &vec![0; 100_001]), ErrorKind::TooLarge, &["100000"]);
    endpoint.try_send(peer, &vec![0; limits.fastbox()]).unwrap();
    assert_eq!(endpoint.stats().fifo_bytes(), 0);
}

#[test]
fn short_messages_and_would_block_allocate_nothing() {
    let (echoes, deaf) = (role("echoes", echo), role("deaf", deaf));
    let mut endpoint = endpoint();
    let (peer, _peer) = admit(&mut endpoint, &echoes);
    let (full, _full) = admit_deaf(&mut endpoint, &deaf);
    fill(&mut endpoint, full, b"");
    let mut talk = || {
        for len in 0..=56 {
            endpoint.send(peer, &[1; 56][..len]).unwrap();
            assert_eq!(endpoint.recv().unwrap().1.len(), len);
            endpoint.send(peer, &[1; 56][..len]).unwrap();
            progress_until(&mut endpoint, |_, event| matches!(event, Event::Message(..)));
            assert_eq!(kind(endpoint.try_recv()), ErrorKind::WouldBlock);
            assert_eq!(kind(endpoint.try_send(full, "x")), ErrorKind::WouldBlock);
        }
    };
    // The endpoint's lists grow to their size.
    talk();
    assert_eq!(allocations(talk), 0);
}
