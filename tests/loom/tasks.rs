//! The order in which `fastbox::tokio` tries, clears an edge, arms and sleeps.
//!
//! Unlike a plain event loop, a task may have an edge noted by another thread at any time, and may
//! be polled again, or dropped and made anew, when no edge has come.

use fastbox::model::{self, Epoll};
use fastbox::{Config, Endpoint, ErrorKind, Receiver, Result, Sender};

use crate::endpoints::two;
use crate::event_loop::{EventLoop, Trigger};
use crate::support::*;

/// Stands for `Watched::poll`, in a task whose first sleep is ended by something else.
fn await_call<H, T>(
    half: &mut H,
    reactor: &Epoll,
    arm: impl Fn(&mut H) -> bool,
    mut attempt: impl FnMut(&mut H) -> Result<T>,
) -> Result<T> {
    let (mut has_edge, mut is_disturbed) = (false, true);
    loop {
        match attempt(half) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            outcome => return outcome,
        }
        if !reactor.try_wait().is_empty() | std::mem::take(&mut has_edge) {
            continue;
        }
        if arm(half) && !std::mem::take(&mut is_disturbed) {
            has_edge = !reactor.wait().is_empty();
        }
    }
}

#[test]
fn a_receiving_task_is_woken_for_each_fragment() {
    check(2, || {
        let (mut sender, mut receiver) = channel();
        let reactor = EventLoop::new(&receiver, Trigger::Edge).epoll;
        let sending = model::spawn(move || {
            send_all(&mut sender, &[300]);
            sender
        });
        let received = await_call(&mut receiver, &reactor, Receiver::arm, Receiver::try_recv);
        assert_eq!(*received.unwrap(), message(0, 300));
        sending.join();
    });
}

#[test]
fn a_sending_task_is_woken_for_room() {
    check(2, || {
        let (mut sender, mut receiver) = channel();
        let (full, reactor) = (fill(&mut sender), EventLoop::new(&sender, Trigger::Edge).epoll);
        let receiving = model::spawn(move || {
            receive_long(&mut receiver, 0..2);
            receiver
        });
        let bytes = message(full, LONG);
        await_call(&mut sender, &reactor, Sender::arm, |sender| sender.try_send(&bytes)).unwrap();
        let mut receiver = receiving.join().unwrap();
        model::unexplored(|| receive_long(&mut receiver, 2..full + 1));
    });
}

#[test]
fn a_receiving_task_learns_of_a_death() {
    check(2, || {
        let (mut sender, mut receiver) = channel();
        let reactor = EventLoop::new(&receiver, Trigger::Edge).epoll;
        let sending = model::spawn_mortal(move || send_all(&mut sender, &[8]));
        while await_call(&mut receiver, &reactor, Receiver::arm, Receiver::try_recv).is_ok() {}
        let end = sending.join().map_or(ErrorKind::PeerDied, |()| ErrorKind::Closed);
        assert!([end, ErrorKind::Closed].contains(&kind(receiver.try_recv())));
    });
}

#[test]
fn an_endpoints_task_is_woken() {
    check(2, || {
        let ((mut server, _), (mut client, to)) = two(&Config::new());
        let reactor = EventLoop::new(&server, Trigger::Edge).epoll;
        let sending = model::spawn(move || {
            client.send(to, &message(0, 8)).unwrap();
            client
        });
        let received = await_call(&mut server, &reactor, Endpoint::arm, Endpoint::try_recv);
        assert_eq!(*received.unwrap().1, message(0, 8));
        sending.join();
    });
}
