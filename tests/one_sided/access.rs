//! What accesses do, and what they are refused.

use std::time::Duration;

use fastbox::{Access, Endpoint, ErrorKind, Event, Key, Memory, Op};

use crate::common::{PATIENCE, Process, Random, kind, pattern, unique_name};
use crate::{Side, WAYS, Way, other_side};

#[test]
fn puts_and_gets_of_any_size_and_place_move_exactly_their_bytes() {
    const LEN: usize = 1 << 20;
    let owner = other_side("owner", |mut side| {
        let region = side.offer(LEN, Access::all());
        let expected = side.endpoint.recv_from(side.peer).unwrap();
        assert!(region.revoke(PATIENCE).unwrap().into_vec() == *expected);
    });
    for way in WAYS {
        let (mut side, child) = Side::meet(&owner, way);
        let (key, mut model, mut random) = (side.take_key(), vec![0; LEN], Random(2));
        for step in 0..200 {
            let mut place = || {
                let len = if step % 4 == 0 { 8 } else { random.below(1 << (step % 21)) };
                let offset = random.below(LEN - len + 1) & !(step % 8 / 4 * 7);
                offset..offset + len
            };
            let (to, from) = (place(), place());
            model[to.clone()].copy_from_slice(&pattern(step as u64, to.len()));
            side.endpoint.put(side.peer, &key, to.start, &model[to]).unwrap();
            let mut bytes = vec![1; from.len()];
            side.endpoint.get(side.peer, &key, from.start, &mut bytes).unwrap();
            assert!(bytes == model[from], "{way:?}");
        }
        side.endpoint.send(side.peer, &model).unwrap();
        child.succeeds();
    }
}

/// Each operation, and what it leaves of the word before it.
fn operations<T: From<u8> + std::ops::Not<Output = T>>() -> [(Op<T>, T); 14] {
    let n = T::from;
    [
        (Op::Store(n(12)), n(12)),
        (Op::Load, n(12)),
        (Op::And(n(6)), n(4)),
        (Op::Or(n(5)), n(5)),
        (Op::Xor(n(12)), n(9)),
        (Op::Min(n(10)), n(9)),
        (Op::Min(n(3)), n(3)),
        (Op::Max(n(2)), n(3)),
        (Op::CompareSwap { expected: n(4), new: n(8) }, n(3)),
        (Op::CompareSwap { expected: n(3), new: n(8) }, n(8)),
        (Op::Max(!n(0)), !n(0)),
        (Op::Add(n(2)), n(1)),
        (Op::Swap(n(7)), n(7)),
        (Op::Swap(n(0)), n(0)),
    ]
}

#[test]
fn every_atomic_works_at_both_widths_on_a_peer_and_on_oneself() {
    fn try_all(endpoint: &mut Endpoint, peer: fastbox::PeerId, key: &Key) {
        let (mut wide, mut narrow) = (0, 0);
        for ((op, after), (op32, after32)) in operations().into_iter().zip(operations()) {
            assert_eq!(endpoint.atomic(peer, key, 0, op).unwrap(), wide, "{op:?}");
            assert_eq!(endpoint.atomic32(peer, key, 8, op32).unwrap(), narrow, "{op32:?}");
            assert_eq!(endpoint.atomic32(peer, key, 12, Op::Load).unwrap(), 0);
            (wide, narrow) = (after, after32);
        }
    }
    let owner = other_side("owner", |mut side| {
        let region = side.offer(16, Access::ATOMIC);
        side.listen();
        let own = side.endpoint.connect_address(&side.endpoint.address()).unwrap();
        try_all(&mut side.endpoint, own, &region.key());
    });
    for way in WAYS {
        let (mut side, child) = Side::meet(&owner, way);
        let key = side.take_key();
        try_all(&mut side.endpoint, side.peer, &key);
        side.tell();
        child.succeeds();
    }
}

#[test]
fn atomics_of_the_owner_and_of_several_peers_are_atomic_together() {
    const EACH: u64 = 2000;
    let adder = other_side("adder", |mut side| {
        let key = side.take_key();
        for _ in 0..EACH {
            side.endpoint.atomic(side.peer, &key, 0, Op::Add(1)).unwrap();
        }
    });
    for way in [Way::Shared, Way::Private] {
        let name = unique_name();
        let mut endpoint = Endpoint::bind(&name).unwrap();
        let region = endpoint.expose(way.memory(8), Access::ATOMIC).unwrap();
        let adders = [0; 3].map(|_| adder.start(format!("{name} {}", way as usize)));
        let own = std::thread::scope(|scope| {
            let server = scope.spawn(|| {
                // A hello and a departure of each.
                for _ in 0..6 {
                    if let Ok((peer, _)) = endpoint.recv_timeout(PATIENCE) {
                        endpoint.send(peer, region.key().as_bytes()).unwrap();
                    }
                }
            });
            let add = || (!server.is_finished()).then(|| region.atomic(0, Op::Add(1)).unwrap());
            std::iter::from_fn(add).count() as u64
        });
        adders.into_iter().for_each(Process::succeeds);
        assert_eq!(region.atomic(0, Op::Load).unwrap(), own + 3 * EACH);
    }
}

#[test]
fn a_bad_access_is_an_error_that_changes_no_byte() {
    const RIGHTS: [Access; 4] = [Access::all(), Access::READ, Access::WRITE, Access::ATOMIC];
    let owner = other_side("owner", |mut side| {
        let regions = RIGHTS.map(|access| side.offer(60, access));
        side.listen();
        for region in regions {
            assert_eq!(kind(region.write(57, &[1; 4])), ErrorKind::OutOfBounds);
            assert_eq!(kind(region.atomic(4, Op::Add(1))), ErrorKind::InvalidInput);
            assert_eq!(region.revoke(PATIENCE).unwrap().into_vec(), [0; 60]);
        }
    });
    for way in WAYS {
        let (mut side, child) = Side::meet(&owner, way);
        let [all, read, write, atomic] = RIGHTS.map(|_| side.take_key());
        let foreign = side.endpoint.expose(way.memory(60), Access::all()).unwrap();
        let Side { endpoint, peer, .. } = &mut side;
        let mut into = [7; 8];
        // Before the keys' first good use, and after it.
        for _ in 0..2 {
            for (key, offset, expected) in [
                (all, 56, [Some(ErrorKind::OutOfBounds); 3]),
                (all, usize::MAX - 7, [Some(ErrorKind::OutOfBounds); 3]),
                (foreign.key(), 0, [Some(ErrorKind::Revoked); 3]),
                (all, 4, [None, None, Some(ErrorKind::InvalidInput)]),
                (read, 0, [true, false, true].map(|no| no.then_some(ErrorKind::PermissionDenied))),
                (write, 0, [false, true, true].map(|no| no.then_some(ErrorKind::PermissionDenied))),
                (
                    atomic,
                    0,
                    [true, true, false].map(|no| no.then_some(ErrorKind::PermissionDenied)),
                ),
            ] {
                // What is to succeed leaves zeros.
                let [put, _, add] = expected.map(|kind| u8::from(kind.is_some()));
                let results = [
                    endpoint.put(*peer, &key, offset, &[put; 8]),
                    endpoint.get(*peer, &key, offset, &mut into),
                    endpoint.atomic(*peer, &key, offset, Op::Add(add.into())).map(drop),
                ];
                assert_eq!(results.map(|result| Some(result.err()?.kind())), expected, "{way:?}");
                assert_eq!(into, [if expected[1].is_some() { 7 } else { 0 }; 8]);
                into = [7; 8];
            }
        }
        side.tell();
        child.succeeds();
    }
}

#[test]
fn random_or_altered_bytes_are_not_a_key() {
    let region = Endpoint::new().unwrap().expose(vec![0; 8], Access::READ).unwrap();
    let (key, mut random) = (region.key(), Random(3));
    assert_eq!(Key::from_bytes(key.as_bytes()).unwrap(), key);
    for bit in 0..Key::LEN * 8 {
        let mut altered = key.as_bytes().to_vec();
        altered[bit / 8] ^= 1 << (bit % 8);
        let noise: Vec<u8> = (0..Key::LEN).map(|_| random.below(256) as u8).collect();
        for bytes in [&altered, &noise, &key.as_bytes()[..bit / 8]] {
            assert_eq!(kind(Key::from_bytes(bytes)), ErrorKind::InvalidInput);
        }
    }
}

#[test]
fn started_operations_never_wait_take_effect_in_order_and_give_their_buffers_back() {
    const LEN: usize = 600_000;
    let owner = other_side("owner", |mut side| {
        let _region = side.offer(LEN, Access::all());
        side.listen();
    });
    for way in WAYS {
        let (mut side, child) = Side::meet(&owner, way);
        let (key, peer) = (side.take_key(), side.peer);
        child.stop();
        let ids = [
            side.endpoint.start_put(peer, &key, 0, pattern(1, LEN)),
            side.endpoint.start_get(peer, &key, 0, vec![0; LEN]),
            side.endpoint.start_put(peer, &key, 1, pattern(2, LEN)),
            side.endpoint.start_put(peer, &key, 0, pattern(3, LEN)),
            side.endpoint.start_get(peer, &key, 0, vec![0; LEN]),
        ];
        child.resume();
        let mut done = Vec::new();
        while done.len() < ids.len() {
            assert!(side.endpoint.wait(PATIENCE).unwrap());
            let handled = side.endpoint.progress(|_, event| {
                if let Event::Done(completion) = event {
                    done.push(completion);
                }
            });
            handled.unwrap();
        }
        for ((completion, id), seed) in done.into_iter().zip(ids).zip([1, 1, 2, 3, 3]) {
            assert_eq!((completion.id(), completion.result().is_ok()), (id.unwrap(), seed != 2));
            assert!(completion.into_buffer().unwrap() == pattern(seed, LEN));
        }
        side.tell();
        child.succeeds();
    }
}

#[test]
fn a_stopped_owner_times_requests_out_and_its_mapped_region_is_still_reached() {
    let owner = other_side("owner", |mut side| {
        let _regions = [0; 2].map(|_| side.offer(8, Access::all()));
        side.listen();
    });
    let hasty = Way::Shared.config().timeout(Duration::from_secs(2));
    let (mut side, child) = Side::meet_with(&owner, Way::Shared, &hasty);
    let (used, fresh, peer) = (side.take_key(), side.take_key(), side.peer);
    side.endpoint.put(peer, &used, 0, &[]).unwrap();
    child.stop();
    side.endpoint.put(peer, &used, 0, &4u64.to_ne_bytes()).unwrap();
    assert_eq!(side.endpoint.atomic(peer, &used, 0, Op::Add(1)).unwrap(), 4);
    assert_eq!(kind(side.endpoint.put(peer, &fresh, 0, &[1])), ErrorKind::TimedOut);
    child.resume();
    assert_eq!(side.endpoint.atomic(peer, &fresh, 0, Op::Load).unwrap(), 0);
    side.tell();
    child.succeeds();
}

#[test]
fn two_sides_that_ask_each_other_at_once_both_finish_behind_unread_messages() {
    fn trade(mut side: Side) {
        const LEN: usize = 4 << 20;
        let (_region, key) = (side.offer(LEN, Access::all()), side.take_key());
        while side.endpoint.try_send(side.peer, &[0; 1000]).is_ok() {}
        let mut bytes = vec![0; LEN];
        side.endpoint.put(side.peer, &key, 0, &pattern(5, LEN)).unwrap();
        side.endpoint.get(side.peer, &key, 0, &mut bytes).unwrap();
        assert!(bytes == pattern(5, LEN));
        side.endpoint.start_send(side.peer, Vec::new()).unwrap();
        while !side.endpoint.recv_from(side.peer).unwrap().is_empty() {}
        // It queues behind the started one, so that is out once this returns.
        let _ = side.endpoint.send(side.peer, "bye");
    }
    let (side, child) = Side::meet(&other_side("trader", trade), Way::Served);
    trade(side);
    child.succeeds();
}

#[test]
fn empty_regions_work() {
    let mut endpoint = Endpoint::new().unwrap();
    let own = endpoint.connect_address(&endpoint.address()).unwrap();
    for memory in [Memory::shared(0).unwrap(), Vec::new().into()] {
        let region = endpoint.expose(memory, Access::all()).unwrap();
        endpoint.put(own, &region.key(), 0, &[]).unwrap();
        assert_eq!(kind(endpoint.put(own, &region.key(), 0, &[1])), ErrorKind::OutOfBounds);
    }
}
