//! The descriptors that links and listeners give to an event loop: they lead to no socket, and a
//! loop over them sleeps at every limit.

use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use fastbox::{ByteReader, ErrorKind, Link, Listener, Pool};

use crate::assert_echoes;
use crate::common::facilities::Facility;
use crate::common::system::{Resource, Watcher, give_up_root, with_limit, with_spare_descriptors};
use crate::common::{
    PATIENCE, alone, fails, frozen, kind, memory, open_descriptors, pattern, role, unique_name,
};

fn shut_down(descriptor: &impl AsFd) -> std::io::Result<()> {
    UnixStream::from(descriptor.as_fd().try_clone_to_owned().unwrap()).shutdown(Shutdown::Both)
}

#[test]
fn safe_code_cannot_end_a_loan_through_a_descriptor() {
    let lender = role("lender", |_| {
        let (mut link, pool) = (Link::from_parent().unwrap(), Pool::new().unwrap());
        link.send(&frozen(&pool, &[b'a'; 5000])).unwrap();
        // A pool that took the receiver for dead would now reuse that buffer.
        let _ = link.recv();
        let _ = link.send(&frozen(&pool, &[b'b'; 5000]));
        pool.trim();
        (0..100).for_each(|_| drop(frozen(&pool, &[0xff; 5000])));
    });
    let (link, child) = lender.link("");
    let (mut sender, mut receiver) = link.split();
    let message = receiver.recv().unwrap();
    assert!(message.is_lent());
    let text = std::str::from_utf8(&message).unwrap();
    let refusals = [shut_down(&sender), shut_down(&receiver)];
    sender.send("go").unwrap();
    child.succeeds();
    assert!(text.bytes().all(|byte| byte == b'a'));
    assert_eq!(receiver.recv().unwrap()[0], b'b');
    for refusal in refusals.into_iter().chain([shut_down(&ByteReader::from(receiver))]) {
        assert_eq!(refusal.unwrap_err().raw_os_error(), Some(libc::ENOTSOCK));
    }
}

/// Checks that a loop which meets a limit can sleep, and is woken for another try. `arm` may refuse
/// a few times, since the timer runs meanwhile and so may other tests.
#[track_caller]
fn assert_sleeps(watcher: &Watcher, mut attempt_and_arm: impl FnMut() -> bool) {
    let sleeps = (0..40).filter(|_| attempt_and_arm() && (watcher.sleep(), true).1).count();
    assert!(sleeps >= 20, "the loop slept {sleeps} times in 40 turns");
}

#[test]
fn a_loop_sleeps_while_a_message_cannot_be_received() {
    const LEN: usize = 64 << 20;
    let lender = role("lender", |_| {
        let mut link = Link::from_parent().unwrap();
        link.send(&Pool::new().unwrap().alloc(LEN).unwrap().freeze()).unwrap();
    });
    alone(|| {
        for trigger in Watcher::TRIGGERS {
            let (link, child) = lender.link("");
            child.succeeds();
            let (_sender, mut receiver) = link.split();
            let watcher = Watcher::new(&receiver, trigger);
            let mut turn = |limit| {
                fails(receiver.try_recv(), ErrorKind::LimitReached, &[limit]);
                receiver.arm()
            };
            with_spare_descriptors(0, || assert_sleeps(&watcher, || turn("RLIMIT_NOFILE")));
            if !Facility::AddressSpaceLimit.is_missing() {
                with_limit(Resource::RLIMIT_AS, memory("VmSize") + LEN / 2, || {
                    assert_sleeps(&watcher, || turn("RLIMIT_AS"));
                });
            }
            assert_eq!(receiver.try_recv().unwrap().len(), LEN);
            assert!(!receiver.arm(), "the end is still to be reported");
        }
    });
}

#[test]
fn a_loop_sleeps_while_too_many_descriptors_are_in_flight() {
    const SENT: u64 = 80;
    let borrower = role("borrower", |_| {
        let mut link = Link::from_parent().unwrap();
        give_up_root(std::os::unix::process::parent_id());
        link.send("ready").unwrap();
        (0..=SENT).for_each(|number| assert!(*link.recv().unwrap() == *pattern(number, 1000)));
    });
    alone(|| {
        let (mut link, child) = borrower.link("");
        link.recv().unwrap();
        child.stop();
        let (mut sender, _receiver) = link.split();
        let watchers = Watcher::TRIGGERS.map(|trigger| Watcher::new(&sender, trigger));
        give_up_root(std::process::id());
        let lent = |number| frozen(&Pool::new().unwrap(), &pattern(number, 1000));
        let limit = open_descriptors() + 20;
        assert!(limit < SENT as usize);
        (0..SENT).for_each(|number| sender.send_timeout(&lent(number), PATIENCE).unwrap());
        with_limit(Resource::RLIMIT_NOFILE, limit, || {
            let last = lent(SENT);
            for watcher in &watchers {
                assert_sleeps(watcher, || {
                    assert_eq!(kind(sender.try_send(&last)), ErrorKind::WouldBlock);
                    sender.arm()
                });
            }
            child.resume();
            sender.send_timeout(&last, PATIENCE).unwrap();
        });
        child.succeeds();
    });
}

#[test]
fn a_loop_sleeps_while_a_listener_has_no_descriptor_for_a_caller() {
    let client = role("client", |name| crate::echo(Link::connect(name).unwrap()));
    alone(|| {
        for trigger in Watcher::TRIGGERS {
            let name = unique_name();
            let listener = Listener::bind(&name).unwrap();
            let (watcher, child) = (Watcher::new(&listener, trigger), client.start(&name));
            watcher.sleep();
            let start = std::time::Instant::now();
            with_spare_descriptors(0, || {
                assert_sleeps(&watcher, || {
                    fails(listener.try_accept(), ErrorKind::LimitReached, &["RLIMIT_NOFILE"]);
                    listener.arm()
                });
            });
            // A descriptor that stayed readable would have ended every sleep at once.
            assert!(start.elapsed().as_millis() >= 20);
            assert_echoes(&mut listener.accept().unwrap());
            child.succeeds();
        }
    });
}

#[test]
fn aborting_a_link_frees_its_pool_and_leaves_the_borrower_its_bytes() {
    const LEN: usize = 4 << 20;
    let borrower = role("borrower", |_| {
        let mut link = Link::from_parent().unwrap();
        let message = link.recv().unwrap();
        link.send("held").unwrap();
        assert_eq!(kind(link.recv()), ErrorKind::Closed);
        assert!(message.is_lent() && *message == *pattern(1, LEN));
    });
    let (mut link, child) = borrower.link("");
    let pool = Pool::new_with(&fastbox::Config::new().pool_limit(LEN)).unwrap();
    link.send(&frozen(&pool, &pattern(1, LEN))).and_then(|()| link.recv()).unwrap();
    child.stop();
    assert_eq!(kind(pool.try_alloc(LEN)), ErrorKind::WouldBlock);
    link.abort();
    pool.try_alloc(LEN).unwrap().fill(0xff);
    pool.trim();
    child.resume();
    child.succeeds();
}
