//! An endpoint's fast paths: calls that skip the poll set, and loops that never sleep.

use fastbox::model;
use fastbox::{Access, Config, Endpoint, Engine, ErrorKind, Event, Op};

use crate::endpoints::{Side, join, receives, sends, two};
use crate::support::*;

/// The model's `CALLS_PER_LOOK`, from `src/tuning.rs`.
const CALLS_PER_LOOK: usize = 8;

/// Calls `progress` until `is_last` accepts an event. The clock stands still meanwhile.
fn poll_until(endpoint: &mut Endpoint, mut is_last: impl FnMut(Event<'_>) -> bool) {
    let mut is_done = false;
    while !is_done {
        if endpoint.progress(|_, event| is_done |= is_last(event)).unwrap() == 0 {
            model::yield_now();
        }
    }
}

/// This also shows that the models run the fast path: only that lets the busy peer go first twice.
#[test]
fn a_busy_peer_delays_a_quiet_one_by_a_bounded_number_of_calls() {
    let delayed = Count::default();
    let counted = delayed.clone();
    check(2, move || {
        let mut server = Endpoint::new().unwrap();
        let [((mut busy, to), busy_id), (quiet, quiet_id)] = join(&mut server, &Config::new());
        model::unexplored(|| {
            assert!(server.arm());
            (0..2 * CALLS_PER_LOOK + 2).for_each(|_| busy.send(to, &message(0, 8)).unwrap());
            receives(&mut server, busy_id, &[8]);
        });
        let sending = sends(quiet, &[8]);
        let is_heard_early = (0..CALLS_PER_LOOK).any(|_| server.recv().unwrap().0 == quiet_id);
        let _open = sending.join();
        if !is_heard_early {
            let delay = (0..=CALLS_PER_LOOK).position(|_| server.recv().unwrap().0 == quiet_id);
            if delay.expect("the quiet peer is heard in time") > 1 {
                counted.add();
            }
        }
    });
    assert!(delayed.get() > 0, "no call skipped the poll set");
}

#[test]
fn the_fast_path_and_the_slow_one_keep_the_order() {
    check(1, || {
        let ((mut server, id), client) = two(&Config::new().engine(Engine::Plain));
        let sending = sends(client, &[8, 300, 8]);
        receives(&mut server, id, &[8, 300, 8]);
        sending.join();
    });
}

#[test]
fn progress_alone_hears_a_cold_peer() {
    check(3, || {
        let ((mut server, _), client) = two(&Config::new());
        model::unexplored(|| {
            assert!(server.arm());
            server.progress(|_, _| ()).unwrap();
        });
        let sending = sends(client, &[8]);
        poll_until(&mut server, |event| matches!(event, Event::Message(..)));
        sending.join();
    });
}

#[test]
fn progress_alone_reports_a_kill_after_the_last_message() {
    check(3, || {
        let ((mut server, _), (mut client, to)) = two(&Config::new());
        let sent = Count::default();
        let counted = sent.clone();
        let sending = model::spawn_mortal(move || {
            client.send(to, &message(0, 8)).unwrap();
            counted.add();
        });
        let mut received = 0;
        poll_until(&mut server, |event| {
            received += usize::from(matches!(event, Event::Message(..)));
            matches!(event, Event::Left(..))
        });
        sending.join();
        assert!((sent.get()..=1).contains(&received));
    });
}

#[test]
fn progress_alone_serves_a_request() {
    check(3, || {
        let ((mut owner, _), (mut peer, to)) = two(&Config::new());
        let region = owner.expose(vec![0; 16], Access::ATOMIC).unwrap();
        let (key, offset) = (region.key(), region.as_ptr().align_offset(8));
        let adding = model::spawn(move || {
            assert_eq!(peer.atomic(to, &key, offset, Op::Add(1)).unwrap(), 0);
            peer.send(to, "done").unwrap();
            peer
        });
        poll_until(&mut owner, |event| matches!(event, Event::Message(..)));
        assert_eq!(region.atomic(offset, Op::Load).unwrap(), 1);
        adding.join();
    });
}

#[test]
fn an_answer_from_a_handler_wakes_the_caller() {
    check(2, || {
        let ((mut server, _), (mut client, to)) = two(&Config::new());
        let calling = model::spawn(move || {
            client.send(to, "ping").unwrap();
            assert_eq!(&*client.recv().unwrap().1, b"pong");
            client
        });
        let mut is_answered = false;
        while !is_answered {
            server.wait(std::time::Duration::MAX).unwrap();
            let answered = server.progress(|context, event| {
                if let Event::Message(from, _) = event {
                    context.try_send(from, "pong").unwrap();
                    is_answered = true;
                }
            });
            answered.unwrap();
        }
        calling.join();
    });
}

#[test]
fn a_waker_is_noticed_between_two_looks_at_the_poll_set() {
    check(2, || {
        let ((mut server, id), client) = two(&Config::new());
        let waker = server.waker().unwrap();
        let (sending, waking) = (sends(client, &[8]), model::spawn(move || waker.wake()));
        let mut outcomes =
            [(); 2].map(|()| server.recv().map(|(peer, _)| peer).map_err(|error| error.kind()));
        outcomes.sort_by_key(Result::is_err);
        assert_eq!(outcomes, [Ok(id), Err(ErrorKind::Woken)]);
        let _open = (sending.join(), waking.join());
    });
}

/// A server with three peers, which it has all asked for hints. It returns the last of those.
fn asking_for_hints() -> (Endpoint, Side, impl Sized) {
    let mut server = model::unexplored(|| Endpoint::new().unwrap());
    let mut clients = join(&mut server, &Config::new()).map(|(client, _)| client);
    model::unexplored(|| {
        clients.iter_mut().for_each(|(client, to)| client.send(*to, &message(0, 8)).unwrap());
        (0..3).for_each(|_| drop(server.try_recv().unwrap()));
        (0..2 * CALLS_PER_LOOK + 1).for_each(|_| _ = server.progress(|_, _| ()).unwrap());
    });
    let [first, second, last] = clients;
    (server, last, (first, second))
}

#[test]
fn progress_alone_misses_no_hint() {
    check(2, || {
        let (mut server, client, _others) = asking_for_hints();
        let (sending, mut count) = (sends(client, &[8, 8]), 0);
        poll_until(&mut server, |event| {
            count += usize::from(matches!(event, Event::Message(..)));
            count == 2
        });
        sending.join();
    });
}

#[test]
fn a_hint_wakes_an_endpoint_that_sleeps() {
    check(2, || {
        let (mut server, client, _others) = asking_for_hints();
        let sending = sends(client, &[8]);
        server.recv().unwrap();
        sending.join();
    });
}
