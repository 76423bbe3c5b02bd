//! Replies in several parts.

use std::time::Duration;

use fastbox::rpc::Server;
use fastbox::{Config, ErrorKind};

use crate::common::system::once_asleep;
use crate::common::{PATIENCE, fails, kind, pattern, role};
use crate::{connect, pair, sleepy};

#[test]
fn the_parts_of_many_calls_arrive_in_order() {
    const PARTS: u64 = 600;
    let len = |part: u64| [0, 20, 3000, 40_000][part as usize % 4];
    let server = role("server", |name| {
        let mut server = Server::bind(name).unwrap();
        loop {
            let (request, mut responder) = server.recv().unwrap().into_parts();
            std::thread::spawn(move || {
                let part = |number| pattern(u64::from(request.tag()) << 32 | number, len(number));
                (0..PARTS - 1).for_each(|n| responder.send_part((n as u8, &part(n))).unwrap());
                if request.tag() % 2 == 0 {
                    return responder.reply(((PARTS - 1) as u8, &part(PARTS - 1))).unwrap();
                }
                responder.send_part(((PARTS - 1) as u8, &part(PARTS - 1))).unwrap();
                responder.finish().unwrap();
            });
        }
    });
    let (client, _child, _) = connect(&server, &sleepy());
    let calls: Vec<_> = (0..4).map(|tag| client.start((tag, "list")).unwrap()).collect();
    // The later calls are paused until their turn comes.
    for (call, pending) in (0..).zip(calls) {
        let check = |(number, part): (u64, fastbox::Result<fastbox::Message>)| {
            let part = part.unwrap();
            assert!(
                part.tag() == number as u8 && *part == *pattern(call << 32 | number, len(number))
            );
        };
        assert_eq!((0..).zip(pending).map(check).count() as u64, PARTS);
    }
}

#[test]
fn a_caller_that_reads_no_parts_holds_up_only_its_own_responder() {
    let (client, mut server) = pair(&Config::new());
    let mut slow = client.start("stream").unwrap();
    let (_, mut responder) = server.recv().unwrap().into_parts();
    let sent = (0..5000).find(|_| {
        // Each of these calls reads the parts that have come, too.
        let other = client.start("other").unwrap();
        server.recv().unwrap().reply("fine").unwrap();
        assert_eq!(other.wait().unwrap(), "fine");
        responder
            .try_send_part(&[1; 100])
            .map_err(|it| assert_eq!(it.kind(), ErrorKind::WouldBlock))
            .is_err()
    });
    let sent = sent.expect("the parts are kept without bound");
    let read_all = || (0..sent).for_each(|_| assert!(slow.try_next_part().unwrap().is_some()));
    once_asleep(read_all, || responder.send_part_timeout("more", PATIENCE)).unwrap();
    responder.finish().unwrap();
    assert_eq!(slow.next_part().unwrap().unwrap(), "more");
    assert!(slow.next_part().unwrap().is_none() && slow.next_part().unwrap().is_none());
}

#[test]
fn a_reply_that_its_deadline_cuts_short_never_looks_whole() {
    let (client, mut server) = pair(&Config::new());
    let mut pending = client.start("stream").unwrap();
    let _silent = server.recv().unwrap();
    assert_eq!(kind(pending.next_part_timeout(Duration::from_millis(1))), ErrorKind::TimedOut);
    assert!(!pending.is_over());

    let mut pending = client.start_timeout("stream", Duration::from_millis(1)).unwrap();
    for _ in 0..2 {
        assert_eq!(kind(pending.next_part()), ErrorKind::TimedOut);
        assert!(pending.is_over());
    }
}

#[test]
fn a_call_with_no_time_left_sends_nothing() {
    let (client, mut server) = pair(&Config::new());
    let error = client.call_timeout("late", Duration::ZERO).unwrap_err();
    assert!(error.kind() == ErrorKind::TimedOut && !error.may_have_reached_server());
    assert_eq!(kind(server.try_recv()), ErrorKind::WouldBlock);
}

#[test]
fn either_side_can_break_off() {
    let (client, mut server) = pair(&Config::new());
    let pending = client.start("stream").unwrap();
    let (_, mut responder) = server.recv().unwrap().into_parts();
    while responder.try_send_part(&[0; 10_000]).is_ok() {}
    fails(
        once_asleep(|| drop(pending), || responder.send_part(&[0; 10_000])),
        ErrorKind::Closed,
        &["cancelled"],
    );
    drop(responder);

    let mut pending = client.start("stream").unwrap();
    assert_eq!(kind(pending.try_next_part()), ErrorKind::WouldBlock);
    let (_, mut responder) = server.recv().unwrap().into_parts();
    responder.send_part("only one").unwrap();
    drop(responder);
    assert_eq!(pending.next().unwrap().unwrap(), "only one");
    assert_eq!(kind(pending.next().unwrap()), ErrorKind::NoReply);
    assert!(pending.next().is_none());
    assert_eq!(kind(pending.next_part()), ErrorKind::NoReply);

    let pending = client.start("stream").unwrap();
    let (_, mut responder) = server.recv().unwrap().into_parts();
    responder.send_part("first").unwrap();
    fails(pending.wait(), ErrorKind::InvalidInput, &["in parts", "next_part"]);
    assert!(responder.is_cancelled());
}

#[test]
fn a_responder_stops_at_the_deadline_of_a_caller_that_does_not_read() {
    let (client, mut server) = pair(&Config::new());
    let _pending = client.start_timeout("stream", std::time::Duration::from_millis(50)).unwrap();
    let (_, mut responder) = server.recv().unwrap().into_parts();
    let end = std::iter::repeat_with(|| responder.send_part(&[0; 10_000])).find(Result::is_err);
    fails(end.unwrap(), ErrorKind::Closed, &["deadline"]);
}

#[test]
fn a_part_of_any_length_goes_while_many_calls_are_open() {
    let (client, mut server) = pair(&Config::new().fifo_size(256 << 10));
    let mut calls: Vec<_> = (0..900).map(|_| client.start("stream").unwrap()).collect();
    let mut responders: Vec<_> = (0..900).map(|_| server.recv().unwrap().into_parts().1).collect();
    for len in (60..300).step_by(10).map(|kib| kib << 10) {
        responders[0].try_send_part(&vec![1; len]).unwrap();
        assert_eq!(calls[0].next_part().unwrap().unwrap().len(), len);
    }
}
