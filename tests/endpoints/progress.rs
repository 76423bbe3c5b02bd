//! Handlers, and sends that end in an event.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use fastbox::{ErrorKind, Event, Pool};

use crate::common::{PATIENCE, eventually, frozen, kind, pattern, role};
use crate::{admit, assert_echoes, echo, endpoint, fill, join, message, progress_until};

#[test]
fn a_handler_that_always_panics_sees_each_event_once() {
    let sender = role("sender", |address| {
        let (mut endpoint, parent) = join(address);
        (0..200).for_each(|number| endpoint.send(parent, &message(number)).unwrap());
    });
    let echoes = role("echoes", echo);
    let mut endpoint = endpoint();
    let (peer, child) = admit(&mut endpoint, &sender);
    endpoint.start_send(peer, vec![]).unwrap();
    let (mut others, mut messages) = (String::new(), 0);
    while !others.ends_with("left") {
        let mut note = |event: Event<'_>| match event {
            Event::Message(_, bytes) if *bytes == *message(messages) => messages += 1,
            Event::Joined(_) => others += "joined ",
            Event::Done(_) => others += "done ",
            Event::Left(..) => others += "left",
            _ => others += "wrong ",
        };
        eventually(|| {
            let poll = || {
                endpoint.progress(|_, event| {
                    note(event);
                    resume_unwind(Box::new("the handler gives up"))
                })
            };
            catch_unwind(AssertUnwindSafe(poll)).is_err()
        });
    }
    assert_eq!((others.as_str(), messages), ("joined done left", 200));
    child.succeeds();
    let (peer, _child) = admit(&mut endpoint, &echoes);
    assert_echoes(&mut endpoint, peer);
}

#[test]
fn a_handler_that_sends_into_a_full_ring_neither_waits_nor_loses_order() {
    let echoes = role("echoes", echo);
    let mut endpoint = endpoint();
    let me = endpoint.connect_address(&endpoint.address()).unwrap();
    let (peer, child) = admit(&mut endpoint, &echoes);
    child.stop();
    let fillers = fill(&mut endpoint, peer, b"filler");
    endpoint.send(me, "go").unwrap();
    progress_until(&mut endpoint, |context, event| {
        let Event::Message(_, trigger) = event else { return false };
        assert_eq!(kind(context.try_send(peer, trigger)), ErrorKind::WouldBlock);
        (0..50).for_each(|number| _ = context.start_send(peer, message(number)).unwrap());
        assert_eq!(&*trigger, b"go");
        true
    });
    child.resume();
    (0..fillers).for_each(|_| assert_eq!(&*endpoint.recv_from(peer).unwrap(), b"filler"));
    (0..50).for_each(|number| assert!(*endpoint.recv_from(peer).unwrap() == *message(number)));
}

#[test]
fn progress_returns_even_if_its_handler_makes_work_for_ever() {
    let mut endpoint = endpoint();
    let me = endpoint.connect_address(&endpoint.address()).unwrap();
    let mut calls = 0;
    for _ in 0..8 {
        let mut events = 0;
        let count = endpoint.progress(|context, _| {
            events += 1;
            context.start_send(me, vec![0; 8]).unwrap();
        });
        assert_eq!(count.unwrap(), events);
        calls += usize::from(events > 0);
    }
    assert_eq!(calls, 8);
}

#[test]
fn started_sends_complete_in_order_and_give_their_vectors_back() {
    let echoes = role("echoes", echo);
    let (mut endpoint, pool) = (endpoint(), Pool::new().unwrap());
    let (peer, child) = admit(&mut endpoint, &echoes);
    endpoint.send(peer, (5, "passed on")).unwrap();
    let (passed_on, long) = (endpoint.recv().unwrap().1, pattern(1, 1 << 20));
    child.stop();
    let ids = [
        endpoint.start_send(peer, (1, long.clone())),
        endpoint.start_send(peer, (2, frozen(&pool, &long))),
        endpoint.start_send(peer, (3, (b"header".to_vec(), frozen(&pool, &long)))),
        endpoint.start_send(peer, (4, vec![])),
        endpoint.start_send(peer, passed_on),
    ];
    assert_eq!(kind(endpoint.try_send(peer, "overtakes")), ErrorKind::WouldBlock);
    child.resume();
    let (mut echoes, mut completions) = (Vec::new(), Vec::new());
    progress_until(&mut endpoint, |_, event| {
        match event {
            Event::Message(_, echo) => {
                echoes.push((echo.tag(), echo.header().len(), echo.to_vec()))
            }
            Event::Done(done) => completions.push(done),
            _ => {}
        }
        echoes.len() == 5 && completions.len() == 5
    });
    let with_long = |tag, header| (tag, header, long.clone());
    let short = [(4, 0, vec![]), (5, 0, b"passed on".to_vec())];
    assert!(
        echoes[..3] == [with_long(1, 0), with_long(2, 0), with_long(3, 6)] && echoes[3..] == short
    );
    for (done, id) in completions.iter().zip(ids) {
        assert!(done.id() == id.unwrap() && done.peer() == peer && done.result().is_ok());
    }
    assert!(completions.remove(0).into_buffer() == Some(long));
}

#[test]
fn completions_and_joins_wait_for_progress_while_recv_takes_the_messages() {
    let echoes = role("echoes", echo);
    let mut endpoint = endpoint();
    let (peer, _child) = admit(&mut endpoint, &echoes);
    let id = endpoint.start_send(peer, pattern(1, 100_000)).unwrap();
    assert_eq!(endpoint.recv_timeout(PATIENCE).unwrap().1.len(), 100_000);
    let mut events = Vec::new();
    progress_until(&mut endpoint, |_, event| {
        events.push(match event {
            Event::Joined(joined) => joined == peer && events.is_empty(),
            Event::Done(done) => done.id() == id,
            _ => false,
        });
        events.len() == 2
    });
    assert_eq!(events, [true, true]);
}

#[test]
fn a_started_send_that_its_endpoint_abandons_delivers_nothing() {
    let quitter = role("quitter", |address| {
        let (mut endpoint, parent) = join(address);
        endpoint.send(parent, "whole").unwrap();
        endpoint.start_send(parent, vec![1; 1 << 20]).unwrap();
    });
    let mut endpoint = endpoint();
    admit(&mut endpoint, &quitter).1.succeeds();
    assert_eq!(&*endpoint.recv().unwrap().1, b"whole");
    assert_eq!(kind(endpoint.recv()), ErrorKind::Closed);
}
