//! `fastbox pub`, `sub` and `call`, with each other and with the library.

mod common;

use std::thread;

use common::{Running, fastbox, start, unique};
use fastbox::rpc::Server;
use fastbox::topic::{Delivery, Publisher, Subscriber};

fn bytes(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

/// Starts `fastbox sub`, and returns once it has joined.
fn subscribe(name: &str, options: &str) -> (Publisher, Running) {
    let (mut publisher, sub) =
        (Publisher::open(name).unwrap(), start(&format!("sub {name} {options}")));
    publisher.wait_for_subscribers(1).unwrap();
    (publisher, sub)
}

fn assert_fails(command: Running, expected: i32, cause: &str) {
    let (status, _, errors) = command.finish();
    assert!(status == Some(expected) && errors.contains(cause), "{status:?}: {errors}");
}

#[test]
fn lines_pass_unchanged_through_a_log_that_they_overflow() {
    let name = unique("lines");
    let mut text: Vec<u8> = (0..20_000).flat_map(|line| format!("{line}\n").into_bytes()).collect();
    text.extend(b"\n\xff\r\nno newline");
    let sub = start(&format!("sub {name} -n 20003"));
    let mut publisher =
        Running::start(fastbox(&format!("pub {name} --wait 1")).env("FASTBOX_FIFO_SIZE", "65536"));
    let reader = thread::spawn(|| sub.output());
    publisher.write(&text);
    assert_eq!(publisher.output(), b"");
    text.push(b'\n');
    assert!(reader.join().unwrap() == text);
}

#[test]
fn a_stopped_subscriber_gets_all_from_publishers_that_have_ended() {
    let (name, long) = (unique("stopped"), bytes(3 << 20));
    let (_witness, sub) = subscribe(&name, "--raw -n 1");
    let mut second = Subscriber::open(&name, Delivery::Every).unwrap();
    sub.stop();
    let mut publisher = start(&format!("pub {name} --raw"));
    publisher.write(&long);
    publisher.output();
    sub.signal(libc::SIGCONT);
    assert!(sub.output() == long);
    assert!(*second.recv().unwrap() == *long);
}

#[test]
fn arguments_and_pieces_of_raw_input_are_messages() {
    let name = unique("pieces");
    let mut subscriber = Subscriber::open(&name, Delivery::Every).unwrap();
    start(&format!("pub {name} one two")).output();
    assert_eq!([(); 2].map(|()| subscriber.recv().unwrap().to_vec()), [b"one", b"two"]);
    let mut publisher = start(&format!("pub {name} --raw --size 3"));
    publisher.write(b"ab\ncdef");
    publisher.output();
    for piece in ["ab\n", "cde", "f"] {
        assert_eq!(subscriber.recv().unwrap(), piece);
    }
    assert!(subscriber.try_recv().is_err());
}

#[test]
fn a_lossy_subscriber_skips_and_only_recent_says_so() {
    for (mode, complaint) in [("latest", ""), ("recent", "missed")] {
        let (mut publisher, mut sub) = subscribe(&unique(mode), &format!("-n 2 -d {mode}"));
        publisher.send("first").unwrap();
        assert_eq!(sub.read_line(), "first\n");
        sub.stop();
        (1..=10_000).for_each(|number| publisher.send(&format!("{number:1000}")).unwrap());
        sub.signal(libc::SIGCONT);
        let (status, output, errors) = sub.finish();
        let number: u32 = str::from_utf8(&output).unwrap().trim().parse().unwrap();
        assert!(status == Some(0) && number > 1 && errors.contains(complaint), "{errors}");
        assert_eq!((number == 10_000, errors.is_empty()), (mode == "latest", mode == "latest"));
    }
}

#[test]
fn a_closed_pipe_ends_sub_quietly() {
    let (mut publisher, mut sub) = subscribe(&unique("pipe"), "");
    drop(sub.0.stdout.take());
    // A child that another test is starting may hold the pipe open for a moment.
    while sub.0.try_wait().unwrap().is_none() {
        let _ = publisher.try_send("anybody there?");
        thread::yield_now();
    }
    assert_eq!(sub.finish(), (None, Vec::new(), String::new()));
}

#[test]
fn replies_and_their_parts_are_printed_in_order() {
    let name = unique("words");
    let mut server = Server::bind(&name).unwrap();
    thread::spawn(move || {
        loop {
            let (request, mut responder) = server.recv().unwrap().into_parts();
            if request != "drop" {
                for word in request.split(|&byte| byte == b' ') {
                    responder.send_part(word).unwrap();
                }
                responder.finish().unwrap();
            }
        }
    });
    assert_eq!(start(&format!("call {name} a b")).output(), b"a\nb\n");
    let mut call = start(&format!("call {name}"));
    call.write(b"c d\n");
    assert_eq!([call.read_line(), call.read_line()], ["c\n", "d\n"]);
    call.write(b"drop\nunsent\n");
    assert_fails(call, 1, "call 2 to");
    let mut call = start(&format!("call {name} --raw"));
    call.write(b"e\n \0f");
    assert_eq!(call.output(), b"e\n\0f");
}

#[test]
fn failures_have_their_cause_and_their_status() {
    let (name, long) = (unique("nobody"), "x".repeat(200));
    let cases = [
        (format!("sub {name}-1 -t 20ms"), 124, "no message came"),
        (format!("pub {name}-2 -w 2 -t 20ms hello"), 124, "0 of 2 subscribers"),
        (format!("call {name} -t 20ms hello"), 124, &*name),
        (format!("call {name} hello"), 1, &*name),
        (format!("sub {long}"), 1, "200 bytes"),
        (format!("sub {name} -d some"), 2, "latest"),
        (format!("pub {name} --size 4"), 2, "--raw"),
        (format!("pub {name} --raw --size 0"), 2, "at least one byte"),
    ];
    for (arguments, status, cause) in cases {
        assert_fails(start(&arguments), status, cause);
    }
}

#[test]
fn a_call_that_gets_no_reply_times_out() {
    let name = unique("silent");
    let mut server = Server::bind(&name).unwrap();
    // The thread's result keeps the request unanswered.
    let _holding = thread::spawn(move || (server.recv(), server));
    assert_fails(start(&format!("call {name} -t 200ms hello")), 124, "allow more time");
}
