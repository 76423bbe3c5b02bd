//! Regions that end, and owners that do.

use std::time::Duration;

use fastbox::{Access, Endpoint, ErrorKind, Op};

use crate::common::{PATIENCE, alone, eventually, kind, park, system};
use crate::{Side, WAYS, Way, other_side};

#[test]
fn an_old_key_fails_at_once_and_never_reaches_what_is_exposed_next() {
    let user = other_side("user", |mut side| {
        let (old, peer) = (side.take_key(), side.peer);
        side.endpoint.put(peer, &old, 0, &[1]).unwrap();
        side.tell();
        let new = side.take_key();
        for _ in 0..2 {
            assert_eq!(kind(side.endpoint.put(peer, &old, 0, &[9])), ErrorKind::Revoked);
            assert_eq!(kind(side.endpoint.get(peer, &old, 0, &mut [0])), ErrorKind::Revoked);
            assert_eq!(kind(side.endpoint.atomic(peer, &old, 0, Op::Add(9))), ErrorKind::Revoked);
            side.endpoint.put(peer, &new, 1, &[2]).unwrap();
        }
        side.tell();
    });
    for way in WAYS {
        let (mut side, child) = Side::meet(&user, way);
        let region = side.offer(8, Access::all());
        side.listen();
        let (address, memory) = (region.as_ptr(), region.revoke(PATIENCE).unwrap());
        let region = side.endpoint.expose(memory, Access::all()).unwrap();
        assert_eq!(region.as_ptr(), address);
        side.endpoint.send(side.peer, region.key().as_bytes()).unwrap();
        side.listen();
        assert_eq!(region.revoke(PATIENCE).unwrap().into_vec(), [1, 2, 0, 0, 0, 0, 0, 0]);
        child.succeeds();
    }
}

#[test]
fn a_peer_that_is_stopped_inside_delays_the_revocation_and_never_the_drop() {
    const LEN: usize = 16 << 20;
    let writer = other_side("writer", |mut side| {
        let bytes = vec![1; LEN];
        loop {
            let key = side.take_key();
            side.endpoint.put(side.peer, &key, 0, &[]).unwrap();
            side.tell();
            while side.endpoint.put(side.peer, &key, 0, &bytes).is_ok() {}
        }
    });
    let (mut side, child) = Side::meet(&writer, Way::Shared);
    let mut catch_inside = || loop {
        let region = side.offer(LEN, Access::all());
        side.listen();
        eventually(|| region.atomic(LEN / 2, Op::Load).unwrap() != 0);
        child.stop();
        match region.revoke(Duration::from_millis(5)) {
            Err(region) => break region,
            Ok(_) => child.resume(),
        }
    };
    let region = catch_inside();
    child.resume();
    assert!(region.revoke(PATIENCE).unwrap().into_vec() == vec![1; LEN]);
    drop(catch_inside());
    child.resume();
    let region = catch_inside();
    child.kill();
    region.revoke(PATIENCE).unwrap();
}

#[test]
fn an_owner_that_closes_is_an_error_at_once_and_a_dead_one_within_100_ms() {
    let owner = other_side("owner", |mut side| {
        let _region = side.offer(8, Access::all());
        side.listen();
        drop(side);
        // SAFETY: this takes no pointer.
        unsafe { libc::raise(libc::SIGSTOP) };
        park();
    });
    for (way, end) in
        WAYS.map(|way| [(way, ErrorKind::Closed), (way, ErrorKind::PeerDied)]).concat()
    {
        let (mut side, child) = Side::meet(&owner, way);
        let (key, peer) = (side.take_key(), side.peer);
        side.endpoint.put(peer, &key, 0, &[1]).unwrap();
        if end == ErrorKind::Closed {
            side.tell();
            // SAFETY: a null pointer is allowed for the status.
            unsafe { libc::waitpid(child.pid(), std::ptr::null_mut(), libc::WUNTRACED) };
        } else {
            child.kill();
            std::thread::sleep(Duration::from_millis(100));
        }
        let error = side.endpoint.put(peer, &key, 0, &[1]).unwrap_err();
        assert_eq!((error.kind(), error.peer()), (end, Some(peer)), "{way:?}");
        assert_eq!(kind(side.endpoint.atomic(peer, &key, 0, Op::Load)), end);
    }
}

#[test]
fn regions_that_come_and_go_leave_nothing_on_either_side() {
    let user = other_side("user", |mut side| {
        let before = system::holdings();
        for _ in 0..200 {
            let key = side.take_key();
            side.endpoint.put(side.peer, &key, 0, &[1]).unwrap();
            side.tell();
        }
        let after = system::holdings();
        assert!(after.0 == before.0 && after.1 <= before.1 + 2, "{before:?}, then {after:?}");
    });
    alone(|| {
        let (mut side, child) = Side::meet(&user, Way::Shared);
        let before = system::holdings();
        for _ in 0..200 {
            let _region = side.offer(8, Access::all());
            side.listen();
        }
        child.succeeds();
        assert_eq!(system::holdings(), before);
    });
}

#[test]
fn a_raw_range_may_be_unaligned_and_does_not_come_back_to_safe_code() {
    let mut words = [0_u64; 3];
    let mut endpoint = Endpoint::new().unwrap();
    let own = endpoint.connect_address(&endpoint.address()).unwrap();
    let start = words.as_mut_ptr().cast::<u8>().wrapping_add(3);
    // SAFETY: the words outlast the revocation, and are not used until then.
    let region = unsafe { endpoint.expose_raw(start, 13, Access::all()) }.unwrap();
    assert_eq!(kind(endpoint.atomic(own, &region.key(), 0, Op::Add(1))), ErrorKind::InvalidInput);
    endpoint.atomic(own, &region.key(), 5, Op::Add(1)).unwrap();
    assert!(region.revoke(PATIENCE).unwrap().is_empty());
    assert_eq!(words, [0, 1, 0]);
}
