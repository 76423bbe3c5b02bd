//! Calls: callers that take turns as the reader, replies that overflow, and servers that go.

use fastbox::rpc::{Client, Server};
use fastbox::{ErrorKind, model};

use crate::support::*;

const NAME: &str = "service";

fn connected() -> (Client, Server) {
    model::unexplored(|| {
        let mut server = Server::bind(NAME).unwrap();
        let connecting = model::spawn(|| {
            let client = Client::connect(NAME).unwrap();
            client.call("first").unwrap();
            client
        });
        server.recv().unwrap().reply("first").unwrap();
        (connecting.join().unwrap(), server)
    })
}

#[test]
fn two_callers_get_their_own_replies_whoever_reads_them() {
    check(2, || {
        let (client, mut server) = connected();
        let pending = model::unexplored(|| [0, 1].map(|n| client.start(&message(n, 8)).unwrap()));
        let requests = model::unexplored(|| [(); 2].map(|()| server.recv().unwrap().into_parts()));
        let callers = pending.map(|pending| model::spawn(move || pending.wait().unwrap().to_vec()));
        for (request, responder) in requests.into_iter().rev() {
            responder.reply(&request).unwrap();
        }
        for (number, caller) in callers.into_iter().enumerate() {
            assert_eq!(caller.join().unwrap(), message(number, 8));
        }
    });
}

#[test]
fn a_reader_that_leaves_hands_its_role_on() {
    check(2, || {
        let (client, mut server) = connected();
        let pending = model::unexplored(|| [0, 1].map(|n| client.start(&message(n, 8)).unwrap()));
        let requests = model::unexplored(|| [(); 2].map(|()| server.recv().unwrap()));
        let callers = pending.map(|pending| model::spawn(move || drop(pending.wait().unwrap())));
        // The second reply comes only when the first caller has gone.
        for (request, caller) in requests.into_iter().zip(callers) {
            request.reply("yes").unwrap();
            caller.join();
        }
    });
}

#[test]
fn the_memory_of_an_overflowed_reply_stays_until_it_is_read() {
    const LEN: usize = 480;
    check(3, || {
        let (client, mut server) = connected();
        let (last, _next) = model::unexplored(|| {
            let [first, second, last] = [(); 3].map(|()| client.start("long").unwrap());
            let requests = [(); 3].map(|()| server.recv().unwrap());
            requests.into_iter().for_each(|request| request.reply(&message(0, LEN)).unwrap());
            let next = client.start("next").unwrap();
            [first, second].into_iter().for_each(|call| drop(call.wait().unwrap()));
            assert_eq!(kind(server.try_recv()), ErrorKind::WouldBlock, "no reply has overflowed");
            (last, next)
        });
        let reading = model::spawn(move || assert_eq!(*last.wait().unwrap(), message(0, LEN)));
        assert_eq!(*server.recv().unwrap(), "next");
        reading.join();
    });
}

#[test]
fn a_call_to_a_server_that_is_killed_says_whether_it_may_have_run() {
    check(3, || {
        let (client, mut server) = connected();
        let (runs, pending) = (Count::default(), client.start("once").unwrap());
        let counted = runs.clone();
        let serving = model::spawn_mortal(move || {
            let request = server.recv().unwrap();
            counted.add();
            request.reply("done").unwrap();
        });
        let outcome = pending.wait();
        let was_killed = serving.join().is_none();
        match outcome {
            Ok(reply) => assert!(reply == "done" && runs.get() == 1),
            Err(error) => {
                assert!(was_killed && error.kind() == ErrorKind::PeerDied, "{error}");
                assert!(error.may_have_reached_server() || runs.get() == 0);
            }
        }
    });
}

#[test]
fn a_call_that_races_with_its_servers_drop_is_answered_or_was_never_seen() {
    check(2, || {
        let (client, mut server) = connected();
        let serving = model::spawn(move || {
            let request = server.try_recv();
            drop(server);
            request.map(|request| request.reply("done").unwrap()).is_ok()
        });
        let outcome = client.call("hello");
        assert_eq!(outcome.is_ok(), serving.join().unwrap());
        assert!(outcome.err().is_none_or(|error| !error.may_have_reached_server()));
    });
}

#[test]
fn a_responder_that_is_paused_wakes_for_a_cancellation() {
    check(3, || {
        let (client, mut server) = connected();
        let (pending, mut responder) = model::unexplored(|| {
            let pending = client.start("parts").unwrap();
            let (_, mut responder) = server.recv().unwrap().into_parts();
            (0..2).for_each(|_| responder.send_part("part").unwrap());
            // This reads the parts, and finds them too many.
            assert!(!client.arm());
            assert_eq!(kind(responder.try_send_part("part")), ErrorKind::WouldBlock);
            (pending, responder)
        });
        let cancelling = model::spawn(move || drop(pending));
        while responder.send_part("part").is_ok() {}
        cancelling.join();
        assert!(responder.is_cancelled());
    });
}
