//! One-sided operations, and revoking a region while a peer is inside it.

use std::time::Duration;

use fastbox::model::{self, Private};
use fastbox::{Access, Config, Endpoint, Engine, ErrorKind, Key, Memory, Op, Region, Result};

use crate::endpoints::{Side, completion, two};
use crate::support::*;

/// Serves the peer's requests until it says that it is done.
fn serve(owner: &mut Endpoint) {
    owner.recv().unwrap();
}

/// A shared region that the peer has mapped.
pub fn mapped(len: usize) -> (Side, Region, Side) {
    let ((mut owner, id), (mut peer, to)) = two(&Config::new());
    model::unexplored(|| {
        let region = owner.expose(Memory::shared(len).unwrap(), Access::all()).unwrap();
        let key = region.key();
        let opening = model::spawn(move || {
            peer.get(to, &key, 0, &mut []).unwrap();
            peer.send(to, "done").unwrap();
            peer
        });
        serve(&mut owner);
        ((owner, id), region, (opening.join().unwrap(), to))
    })
}

pub fn puts((mut peer, to): Side, key: Key) -> model::Process<(Result<()>, Endpoint)> {
    model::spawn(move || (peer.put(to, &key, 0, &[7; 8]), peer))
}

/// What the owner gets back has the put if and only if that said `Ok`.
pub fn assert_agree(put: Result<()>, bytes: &[u8], refusal: ErrorKind) {
    match put {
        Ok(()) => assert_eq!(bytes, [7; 8]),
        Err(error) => assert_eq!((error.kind(), bytes), (refusal, &[0; 8][..])),
    }
}

#[test]
fn revoking_shared_memory_waits_for_a_put() {
    check(3, || {
        let (_owner, region, peer) = mapped(8);
        let putting = puts(peer, region.key());
        let bytes = region.revoke(Duration::MAX).unwrap().into_vec();
        assert_agree(putting.join().unwrap().0, &bytes, ErrorKind::Revoked);
    });
}

#[test]
fn revoking_private_memory_waits_for_a_put() {
    check(3, || {
        let ((mut owner, _), peer) = two(&Config::new().engine(Engine::Cma));
        let bytes = vec![0; 8];
        let memory = Private::watch(&bytes);
        let region = owner.expose(bytes, Access::WRITE).unwrap();
        let putting = puts(peer, region.key());
        let bytes = region.revoke(Duration::MAX).unwrap().into_vec();
        memory.reclaim();
        assert_agree(putting.join().unwrap().0, &bytes, ErrorKind::Revoked);
    });
}

/// Freeing discards the pages, which loom checks against the put.
#[test]
fn a_dropped_region_is_freed_only_once_the_peer_has_left() {
    check(3, || {
        let (owner, region, peer) = mapped(8);
        let putting = puts(peer, region.key());
        drop((region, owner));
        let (put, _open) = putting.join().unwrap();
        assert!(put.is_ok() || [ErrorKind::Revoked, ErrorKind::Closed].contains(&kind(put)));
    });
}

#[test]
fn revoking_waits_for_a_peer_that_was_disconnected_inside() {
    check(3, || {
        let ((mut owner, id), region, peer) = mapped(8);
        let putting = puts(peer, region.key());
        owner.disconnect(id).unwrap();
        let bytes = region.revoke(Duration::MAX).unwrap().into_vec();
        let put = putting.join().unwrap().0;
        assert_eq!(bytes, if put.is_ok() { [7; 8] } else { [0; 8] });
    });
}

#[test]
fn revoking_outlasts_a_peer_that_is_killed_inside() {
    check(2, || {
        let (_owner, region, (mut peer, to)) = mapped(8);
        let key = region.key();
        let putting = model::spawn_mortal(move || peer.put(to, &key, 0, &[7; 8]));
        let bytes = region.revoke(Duration::MAX).unwrap().into_vec();
        if let Some(put) = putting.join() {
            assert_agree(put, &bytes, ErrorKind::Revoked);
        }
    });
}

#[test]
fn a_revocation_that_does_not_wait_gives_the_region_back() {
    check(3, || {
        let (_owner, region, peer) = mapped(8);
        let putting = puts(peer, region.key());
        let early = region.revoke(Duration::ZERO).map(Memory::into_vec);
        let (put, _open) = putting.join().unwrap();
        let bytes =
            early.unwrap_or_else(|region| region.revoke(Duration::ZERO).unwrap().into_vec());
        assert_agree(put, &bytes, ErrorKind::Revoked);
    });
}

#[test]
fn a_get_never_returns_bytes_from_after_its_owners_death() {
    check(2, || {
        let ((mut owner, _), (mut peer, to)) = two(&Config::new().engine(Engine::Cma));
        let bytes = message(0, 8);
        let memory = Private::watch(&bytes);
        let region = owner.expose(bytes, Access::READ).unwrap();
        let key = region.key();
        let owning = model::spawn_mortal(move || drop((owner, region)));
        let getting = model::spawn(move || {
            let mut bytes = [0; 8];
            peer.get(to, &key, 0, &mut bytes).map(|()| bytes)
        });
        if owning.join().is_none() {
            memory.abandon();
        }
        if let Ok(bytes) = getting.join().unwrap() {
            assert_eq!(bytes[..], message(0, 8));
        }
    });
}

#[test]
fn an_old_key_never_reaches_the_next_region_in_its_slot() {
    check(2, || {
        let ((mut owner, _), peer) = two(&Config::new().engine(Engine::Cma));
        let old = owner.expose(vec![0; 8], Access::WRITE).unwrap();
        let putting = puts(peer, old.key());
        let new = owner.expose(old.revoke(Duration::MAX).unwrap(), Access::WRITE).unwrap();
        new.write(0, &[1; 8]).unwrap();
        let _open = putting.join();
        assert_eq!(new.revoke(Duration::MAX).unwrap().into_vec(), [1; 8]);
    });
}

/// The next generation is easy to guess. The checksum is as in `src/wire/key.rs`.
fn forge_successor(key: Key) -> Key {
    let mut words: [u64; 6] = bytemuck::pod_read_unaligned(key.as_bytes());
    words[0] += 1;
    words[5] = words[..5].iter().fold(u64::from_le_bytes(*b"fbox-key"), |sum, &word| {
        (sum ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
    });
    Key::from_bytes(bytemuck::bytes_of(&words)).unwrap()
}

#[test]
fn a_new_generation_never_vouches_for_an_old_address() {
    check(2, || {
        let ((mut owner, _), peer) = two(&Config::new().engine(Engine::Cma));
        let old = owner.expose(vec![0; 8], Access::WRITE).unwrap();
        let key = forge_successor(old.key());
        let _old_memory = old.revoke(Duration::MAX).unwrap();
        let putting = puts(peer, key);
        let _new = owner.expose(vec![0; 8], Access::WRITE).unwrap();
        assert_eq!(kind(putting.join().unwrap().0), ErrorKind::Revoked);
    });
}

#[test]
fn the_first_use_of_a_key_fetches_the_memory_from_a_sleeping_owner() {
    check(2, || {
        let ((mut owner, _), (mut peer, to)) = two(&Config::new());
        let region = owner.expose(Memory::shared(8).unwrap(), Access::WRITE).unwrap();
        let key = region.key();
        let putting = model::spawn(move || {
            peer.put(to, &key, 0, &[7; 8]).unwrap();
            peer.send(to, "done").unwrap();
            peer
        });
        serve(&mut owner);
        let mut bytes = [0; 8];
        region.read(0, &mut bytes).unwrap();
        assert_eq!(bytes, [7; 8]);
        putting.join();
    });
}

#[test]
fn an_owner_serves_a_get_in_pieces() {
    check(1, || {
        let ((mut owner, _), (mut peer, to)) = two(&Config::new().engine(Engine::Plain));
        let region = owner.expose(message(0, 100), Access::READ).unwrap();
        let key = region.key();
        let getting = model::spawn(move || {
            peer.start_get(to, &key, 0, vec![0; 100]).unwrap();
            assert_eq!(completion(&mut peer).into_buffer().unwrap(), message(0, 100));
        });
        assert_eq!(kind(owner.recv()), ErrorKind::Closed);
        getting.join();
    });
}

#[test]
fn a_request_ends_when_its_owner_is_killed() {
    check(1, || {
        let ((mut owner, _), (mut peer, to)) = two(&Config::new());
        let region = owner.expose(vec![0; 16], Access::ATOMIC).unwrap();
        let (key, offset) = (region.key(), region.as_ptr().align_offset(8));
        let owning = model::spawn_mortal(move || drop((owner.recv(), region)));
        let added = peer.atomic(to, &key, offset, Op::Add(1));
        drop(peer);
        let was_killed = owning.join().is_none();
        assert!(matches!(added, Ok(0)) || was_killed && kind(added) == ErrorKind::PeerDied);
    });
}

#[test]
fn atomics_are_atomic_and_publish_the_puts_before_them() {
    check(3, || {
        let (_owner, region, (mut peer, to)) = mapped(16);
        let key = region.key();
        let signalling = model::spawn(move || {
            peer.put(to, &key, 0, &[7; 8]).unwrap();
            (peer.atomic(to, &key, 8, Op::Add(1)).unwrap(), peer)
        });
        let (seen, mut bytes) = (region.atomic(8, Op::Add(2)).unwrap(), [0; 8]);
        region.read(0, &mut bytes).unwrap();
        assert!(seen == 0 || bytes == [7; 8]);
        assert!([(0, 2), (1, 0)].contains(&(seen, signalling.join().unwrap().0)));
    });
}

/// The owner adds 1 to a word that holds 6, while the peer applies each operation with 12.
#[test]
fn every_atomic_operation_takes_effect_before_or_after_the_owners() {
    type Effect = fn(u64) -> u64;
    let operations: [(Op, Effect); 10] = [
        (Op::Load, |old| old),
        (Op::Store(12), |_| 12),
        (Op::Swap(12), |_| 12),
        (Op::Add(12), |old| old + 12),
        (Op::And(12), |old| old & 12),
        (Op::Or(12), |old| old | 12),
        (Op::Xor(12), |old| old ^ 12),
        (Op::Min(12), |old| old.min(12)),
        (Op::Max(12), |old| old.max(12)),
        (Op::CompareSwap { expected: 6, new: 12 }, |old| if old == 6 { 12 } else { old }),
    ];
    for (op, effect) in operations {
        check(2, move || {
            let (_owner, region, (mut peer, to)) = mapped(8);
            let key = region.key();
            region.atomic(0, Op::Store(6)).unwrap();
            let applying = model::spawn(move || (peer.atomic(to, &key, 0, op).unwrap(), peer));
            let owner_saw = region.atomic(0, Op::Add(1)).unwrap();
            let (peer_saw, _open) = applying.join().unwrap();
            let outcome = (owner_saw, peer_saw, region.atomic(0, Op::Load).unwrap());
            let returned = |old| if matches!(op, Op::Store(_)) { 0 } else { old };
            let owner_first = (6, returned(7), effect(7));
            let peer_first = (effect(6), returned(6), effect(6) + 1);
            assert!([owner_first, peer_first].contains(&outcome), "{op:?} gave {outcome:?}");
        });
    }
}

#[test]
fn atomics_on_the_halves_of_a_word_leave_each_other_alone() {
    check(2, || {
        let (_owner, region, (mut peer, to)) = mapped(8);
        let key = region.key();
        let adding = model::spawn(move || (peer.atomic32(to, &key, 0, Op::Add(1)).unwrap(), peer));
        region.atomic32(4, Op::Add(2)).unwrap();
        let _open = adding.join();
        assert_eq!([0, 4].map(|offset| region.atomic32(offset, Op::Load).unwrap()), [1, 2]);
    });
}

/// Mapping a region makes the peer look for revoked ones among those that it has mapped.
#[test]
fn a_peer_that_maps_a_new_region_unmaps_only_revoked_ones() {
    check(1, || {
        let ((mut owner, _), old, (mut peer, to)) = mapped(8);
        let new = owner.expose(Memory::shared(8).unwrap(), Access::WRITE).unwrap();
        let keys = [new.key(), old.key()];
        let putting = model::spawn(move || {
            let outcomes = keys.map(|key| peer.put(to, &key, 0, &[7; 8]));
            peer.send(to, "done").unwrap();
            (outcomes, peer)
        });
        let early = old.revoke(Duration::ZERO);
        serve(&mut owner);
        let ([to_new, to_old], _open) = putting.join().unwrap();
        let old = early.unwrap_or_else(|old| old.revoke(Duration::ZERO).unwrap());
        assert_agree(to_old, &old.into_vec(), ErrorKind::Revoked);
        to_new.unwrap();
        assert_eq!(new.revoke(Duration::ZERO).unwrap().into_vec(), [7; 8]);
    });
}
