//! Messages between endpoints, under each engine.

use fastbox::{Completion, Endpoint, Engine, Event};

use crate::common::{PATIENCE, pattern};
use crate::pair::{LARGE, Pair, assert_says};
use crate::seccomp::Filter;

under_each_engine! {
    started_and_blocking_sends_keep_their_order,
    a_started_send_of_64_mib_needs_its_sender_only_for_the_plain_copy,
    an_endpoint_sends_to_itself,
}

pub fn completions(endpoint: &mut Endpoint, count: usize) -> Vec<Completion> {
    let mut done = Vec::new();
    while done.len() < count {
        assert!(endpoint.wait(PATIENCE).unwrap());
        let collect = |_: &mut fastbox::Context<'_>, event: Event<'_>| match event {
            Event::Done(completion) => done.push(completion),
            Event::Message(..) => panic!("an unexpected message"),
            _ => {}
        };
        endpoint.progress(collect).unwrap();
    }
    done
}

/// Both sides start theirs at once, so each has to pull while it waits.
fn started_and_blocking_sends_keep_their_order(pair: Pair) {
    const LENS: [usize; 6] = [LARGE, 0, 3 * LARGE, 100, 5000, LARGE];
    pair.run(|side| {
        let (mut endpoint, peer) = side.endpoint();
        for (seed, len) in (0..).zip(LENS) {
            endpoint.start_send(peer, pattern(seed, len)).unwrap();
        }
        for (seed, len) in (0..).zip(LENS) {
            assert!(*endpoint.recv_from(peer).unwrap() == pattern(seed, len));
        }
        for (completion, len) in completions(&mut endpoint, LENS.len()).into_iter().zip(LENS) {
            completion.result().unwrap();
            assert_eq!(completion.into_buffer().unwrap().len(), len);
        }
        side.meet();
        if side.is_first {
            endpoint.start_send(peer, pattern(7, LARGE)).unwrap();
            endpoint.send(peer, &pattern(8, LARGE)).unwrap();
        } else {
            for seed in [7, 8] {
                assert!(*endpoint.recv_from(peer).unwrap() == pattern(seed, LARGE));
            }
            assert_eq!(endpoint.stats().single_copies_made(), side.single_copies(5));
        }
        side.meet();
    });
}

fn a_started_send_of_64_mib_needs_its_sender_only_for_the_plain_copy(pair: Pair) {
    let bytes = || pattern(3, 64 << 20);
    pair.run_apart(
        |side| {
            let (mut endpoint, peer) = side.endpoint_with(&side.untuned_config());
            endpoint.start_send(peer, bytes()).unwrap();
            if side.engine() != Engine::Plain {
                side.hear();
            }
            completions(&mut endpoint, 1)[0].result().unwrap();
            assert_eq!(endpoint.stats().single_copies_sent(), side.single_copies(1));
        },
        |side| {
            let (mut endpoint, peer) = side.endpoint_with(&side.untuned_config());
            assert!(*endpoint.recv_from(peer).unwrap() == bytes());
            if side.engine() != Engine::Plain {
                side.tell(b"it has arrived");
            }
        },
    );
}

fn an_endpoint_sends_to_itself(pair: Pair) {
    pair.run(|side| {
        let mut endpoint = Endpoint::new_with(&side.config()).unwrap();
        let itself = endpoint.connect_address(&endpoint.address()).unwrap();
        endpoint.start_send(itself, pattern(0, LARGE)).unwrap();
        assert!(*endpoint.recv_from(itself).unwrap() == pattern(0, LARGE));
        completions(&mut endpoint, 1)[0].result().unwrap();
    });
}

#[test]
fn a_started_send_completes_though_a_filter_comes_between() {
    Pair::automatic().without_xpmem().run_apart(
        |side| {
            let (mut endpoint, peer) = side.endpoint();
            side.hear();
            endpoint.start_send(peer, pattern(0, LARGE)).unwrap();
            side.meet();
            completions(&mut endpoint, 1)[0].result().unwrap();
            assert_says(endpoint.start_send_engine(peer, LARGE).unwrap(), "seccomp");
            side.meet();
        },
        |side| {
            let (mut endpoint, peer) = side.endpoint();
            assert_eq!(endpoint.pull_engine(peer).unwrap().engine(), Engine::Cma);
            side.tell(b"CMA works");
            side.meet();
            Filter::no_cma(libc::EPERM).install().unwrap();
            assert!(*endpoint.recv_from(peer).unwrap() == pattern(0, LARGE));
            side.meet();
        },
    );
}
