//! Puts and gets on private memory, under each engine.

use fastbox::{Access, Endpoint, Engine, ErrorKind, Key, PeerId, Region};

use crate::common::{PATIENCE, Random, kind, pattern};
use crate::double::{self, Pages};
use crate::endpoints::completions;
use crate::namespaces::CONTAINER;
use crate::pair::{LARGE, Pair, Side, assert_says};
use crate::seccomp::Filter;

under_each_engine! {
    puts_and_gets_move_exactly_their_bytes,
    an_owner_that_is_killed_mid_copy_is_reported_dead,
    an_owner_drops_its_region_mid_copy,
    an_old_key_does_not_reach_new_memory_at_its_address,
}

const LEN: usize = 4 * LARGE;

fn offer(endpoint: &mut Endpoint, peer: PeerId, memory: Vec<u8>) -> Region {
    let region = endpoint.expose(memory, Access::all()).unwrap();
    endpoint.send(peer, region.key().as_bytes()).unwrap();
    region
}

fn take_key(endpoint: &mut Endpoint, peer: PeerId) -> Key {
    Key::from_bytes(&endpoint.recv_from(peer).unwrap()).unwrap()
}

fn own_until_told(side: &Side) {
    let (mut endpoint, peer) = side.endpoint();
    let _region = offer(&mut endpoint, peer, pattern(0, LEN));
    endpoint.recv_from(peer).unwrap();
}

fn assert_round_trip(endpoint: &mut Endpoint, peer: PeerId, key: &Key, seed: u64) {
    endpoint.put(peer, key, 0, &pattern(seed, key.len())).unwrap();
    let mut back = vec![0; key.len()];
    endpoint.get(peer, key, 0, &mut back).unwrap();
    assert!(back == pattern(seed, key.len()));
}

/// Puts and gets until one fails. `under_way` is called once that is going on.
fn copy_until_error(
    endpoint: &mut Endpoint,
    peer: PeerId,
    key: &Key,
    mut under_way: impl FnMut(&mut Endpoint),
) -> fastbox::Error {
    let (expected, mut back) = (pattern(0, key.len()), vec![0; key.len()]);
    let mut rounds = 0;
    loop {
        rounds += 1;
        if rounds == 2 {
            under_way(endpoint);
        }
        match endpoint
            .put(peer, key, 0, &expected)
            .and_then(|()| endpoint.get(peer, key, 0, &mut back))
        {
            Ok(()) => assert!(back == expected),
            Err(error) => return error,
        }
    }
}

fn puts_and_gets_move_exactly_their_bytes(pair: Pair) {
    const ROUNDS: u64 = 40;
    let puts = || {
        let mut random = Random(2);
        (1..=ROUNDS).map(move |seed| {
            let len = 1 + random.below(1 << (seed % 22));
            (random.below(LEN - len + 1), pattern(seed, len))
        })
    };
    let outcome = || {
        let mut bytes = pattern(0, LEN);
        puts().for_each(|(at, put)| bytes[at..][..put.len()].copy_from_slice(&put));
        bytes
    };
    pair.run_apart(
        |owner| {
            let (mut endpoint, peer) = owner.endpoint();
            let region = offer(&mut endpoint, peer, pattern(0, LEN));
            // A single copy needs nothing of the owner.
            if owner.engine() != Engine::Plain {
                owner.hear();
            }
            endpoint.recv_from(peer).unwrap();
            assert!(region.revoke(PATIENCE).unwrap().into_vec() == outcome());
        },
        |side| {
            let (mut endpoint, peer) = side.endpoint();
            let key = take_key(&mut endpoint, peer);
            for (at, bytes) in puts() {
                let mut back = vec![0; bytes.len()];
                endpoint.put(peer, &key, at, &bytes).unwrap();
                endpoint.get(peer, &key, at, &mut back).unwrap();
                assert!(back == bytes);
            }
            endpoint.start_put(peer, &key, 0, outcome()).unwrap();
            endpoint.start_get(peer, &key, 0, vec![0; LEN]).unwrap();
            for completion in completions(&mut endpoint, 2) {
                completion.result().unwrap();
                assert!(completion.into_buffer().unwrap() == outcome());
            }
            assert_eq!(endpoint.stats().single_copies_made(), side.single_copies(2 * ROUNDS + 2));
            side.tell(b"done");
            endpoint.send(peer, "done").unwrap();
        },
    );
}

fn an_owner_that_is_killed_mid_copy_is_reported_dead(pair: Pair) {
    pair.run_apart(
        |owner| {
            let (mut endpoint, peer) = owner.endpoint();
            let _region = offer(&mut endpoint, peer, pattern(0, 4 * LEN));
            owner.die_when_told(|| drop(endpoint.recv_from(peer)));
        },
        |side| {
            let (mut endpoint, peer) = side.endpoint();
            let key = take_key(&mut endpoint, peer);
            let error = copy_until_error(&mut endpoint, peer, &key, |_| side.tell(b"die"));
            assert_eq!(error.kind(), ErrorKind::PeerDied, "{error}");
        },
    );
}

fn an_owner_drops_its_region_mid_copy(pair: Pair) {
    pair.run_apart(
        |owner| {
            let (mut endpoint, peer) = owner.endpoint();
            let region = offer(&mut endpoint, peer, pattern(0, LEN));
            endpoint.recv_from(peer).unwrap();
            drop(region);
            endpoint.recv_from(peer).unwrap();
        },
        |side| {
            let (mut endpoint, peer) = side.endpoint();
            let key = take_key(&mut endpoint, peer);
            let error = copy_until_error(&mut endpoint, peer, &key, |endpoint| {
                endpoint.send(peer, "drop").unwrap()
            });
            assert_eq!(error.kind(), ErrorKind::Revoked, "{error}");
            endpoint.send(peer, "done").unwrap();
        },
    );
}

fn an_old_key_does_not_reach_new_memory_at_its_address(pair: Pair) {
    pair.run_apart(
        |owner| {
            let (mut endpoint, peer) = owner.endpoint();
            let pages = Pages::new(LEN);
            for seed in [0, 1] {
                pages.renew(&pattern(seed, LEN));
                let region = pages.offer(&mut endpoint, peer);
                endpoint.recv_from(peer).unwrap();
                region.revoke(PATIENCE).unwrap();
            }
        },
        |side| {
            let (mut endpoint, peer) = side.endpoint();
            let (mut old, mut back) = (None, vec![0; LEN]);
            for seed in [0, 1] {
                let key = take_key(&mut endpoint, peer);
                if let Some(old) = old.replace(key) {
                    assert_eq!(kind(endpoint.put(peer, &old, 0, &back)), ErrorKind::Revoked);
                }
                endpoint.get(peer, &key, 0, &mut back).unwrap();
                assert!(back == pattern(seed, LEN));
                endpoint.send(peer, "read").unwrap();
            }
        },
    );
}

impl Pages {
    fn offer(&self, endpoint: &mut Endpoint, peer: PeerId) -> Region {
        // SAFETY: no reference covers the pages, and this process never frees them for reuse.
        let region = unsafe { endpoint.expose_raw(self.start, self.len, Access::all()) }.unwrap();
        endpoint.send(peer, region.key().as_bytes()).unwrap();
        region
    }
}

/// That owner breaks the contract of `expose_raw`. Its peer must survive all the same.
fn an_owner_unmaps_mid_copy(engine: Engine) {
    Pair::forcing(engine).run_apart(
        |owner| {
            let (mut endpoint, peer) = owner.endpoint();
            let pages = Pages::new(4 * LEN);
            let _doomed = pages.offer(&mut endpoint, peer);
            let _sound = offer(&mut endpoint, peer, vec![0; LEN]);
            owner.hear();
            // SAFETY: with a forced engine, this process never touches the pages for its peer.
            unsafe { pages.unmap() };
            owner.hear();
        },
        |side| {
            let (mut endpoint, peer) = side.endpoint();
            let [doomed, sound] = [(); 2].map(|()| take_key(&mut endpoint, peer));
            let error = copy_until_error(&mut endpoint, peer, &doomed, |_| side.tell(b"unmap"));
            assert_eq!(error.kind(), ErrorKind::Unavailable);
            assert_says(error, "keep it mapped");
            assert_round_trip(&mut endpoint, peer, &sound, 1);
            side.tell(b"done");
        },
    );
}

#[test]
fn an_owner_unmaps_mid_copy_under_xpmem() {
    an_owner_unmaps_mid_copy(Engine::Xpmem);
}

#[test]
fn an_owner_unmaps_mid_copy_under_cma() {
    an_owner_unmaps_mid_copy(Engine::Cma);
}

#[test]
fn cma_finishes_a_copy_that_xpmem_began() {
    Pair::automatic().on_double().run_apart(
        |owner| {
            let (mut endpoint, peer) = owner.endpoint();
            let pages = double::half_attachable(LEN);
            let region = pages.offer(&mut endpoint, peer);
            owner.hear();
            let mut bytes = vec![0; LEN];
            region.read(0, &mut bytes).unwrap();
            assert!(bytes == pattern(1, LEN));
        },
        |side| {
            let (mut endpoint, peer) = side.endpoint();
            let key = take_key(&mut endpoint, peer);
            assert_round_trip(&mut endpoint, peer, &key, 1);
            assert_eq!(endpoint.pull_engine(peer).unwrap().engine(), Engine::Xpmem);
            side.tell(b"done");
        },
    );
}

/// The CPU reads a page that is mapped only for writing, and CMA does not.
#[test]
fn the_owner_finishes_a_copy_that_cma_began() {
    Pair::automatic().without_xpmem().run_apart(
        |owner| {
            let (mut endpoint, peer) = owner.endpoint();
            let pages = Pages::new(LEN);
            // SAFETY: the pages are this test's, and stay accessible.
            let result =
                unsafe { libc::mprotect(pages.start.add(1 << 20).cast(), 1, libc::PROT_WRITE) };
            assert_eq!(result, 0);
            let _region = pages.offer(&mut endpoint, peer);
            endpoint.recv_from(peer).unwrap();
        },
        |side| {
            let (mut endpoint, peer) = side.endpoint();
            let key = take_key(&mut endpoint, peer);
            assert_round_trip(&mut endpoint, peer, &key, 1);
            assert_eq!(endpoint.stats().single_copies_made(), 1);
            assert_eq!(endpoint.pull_engine(peer).unwrap().engine(), Engine::Cma);
            endpoint.send(peer, "done").unwrap();
        },
    );
}

fn the_owner_serves_once(filter: Filter) {
    Pair::automatic().without_xpmem().run_apart(own_until_told, |side| {
        let (mut endpoint, peer) = side.endpoint();
        let key = take_key(&mut endpoint, peer);
        assert_round_trip(&mut endpoint, peer, &key, 1);
        filter.install().unwrap();
        assert_round_trip(&mut endpoint, peer, &key, 2);
        assert_eq!(endpoint.stats().single_copies_made(), 2);
        assert_says(endpoint.pull_engine(peer).unwrap(), "seccomp");
        endpoint.send(peer, "done").unwrap();
    });
}

#[test]
fn the_owner_serves_once_a_filter_forbids_only_writes() {
    the_owner_serves_once(Filter::failing(&[libc::SYS_process_vm_writev], libc::EPERM));
}

#[test]
fn the_owner_serves_once_dockers_filter_is_on() {
    the_owner_serves_once(Filter::old_docker());
}

#[test]
fn the_owner_serves_a_peer_in_another_container() {
    Pair::automatic().without_xpmem().in_namespaces([CONTAINER; 2]).run_apart(
        own_until_told,
        |side| {
            Filter::old_docker().install().unwrap();
            let (mut endpoint, peer) = side.endpoint();
            let key = take_key(&mut endpoint, peer);
            assert_round_trip(&mut endpoint, peer, &key, 1);
            assert_says(endpoint.pull_engine(peer).unwrap(), "pid namespace");
            endpoint.send(peer, "done").unwrap();
        },
    );
}
