//! The ways in which a half reaches another process.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsRawFd;

use fastbox::mpmc::{self, Receiver, Sender};
use fastbox::{Config, ErrorKind, Link, Listener, Parcel};

use crate::common::system::{Folder, become_nobody, fork, holdings, is_root};
use crate::common::{PATIENCE, alone, fails, kind, pattern, role, unique_name};
use crate::next;

#[test]
fn a_name_keeps_the_channel_open_and_is_free_again_with_its_binder() {
    let sends = role("sends", |name| {
        Sender::connect_timeout(name, PATIENCE).unwrap().send("hello").unwrap()
    });
    // A child that another test is starting would hold the name until its `exec`.
    alone(|| {
        let folder = Folder::new();
        for name in [unique_name(), folder.path("socket")] {
            fails(Sender::connect(&name), ErrorKind::NotFound, &["nobody listens"]);
            let early = sends.start(&name);
            let binder = Receiver::bind(&name).unwrap();
            // The binder makes no call meanwhile.
            early.succeeds();
            assert_eq!(kind(Sender::bind(&name)), ErrorKind::NameInUse);
            let (clone, other) = (binder.clone(), Receiver::connect(&name).unwrap());
            drop(binder);
            assert_eq!(next(&other), "hello");
            assert_eq!(kind(other.try_recv()), ErrorKind::WouldBlock);
            drop(clone);
            assert_eq!(kind(other.try_recv()), ErrorKind::Closed);
            Sender::bind(&name).unwrap();
        }
    });
}

#[test]
fn many_join_at_once_and_those_that_die_while_joining_harm_nobody() {
    let sends = role("sends", |name| Sender::connect(name).unwrap().send("here").unwrap());
    let churns = role("churns", |name| {
        loop {
            Sender::connect(name).unwrap().send("doomed").unwrap();
        }
    });
    let name = unique_name();
    let receiver = Receiver::bind(&name).unwrap();
    let children: Vec<_> = (0..30).map(|_| sends.start(&name)).collect();
    let mut heard = 0;
    for _ in 0..10 {
        let doomed = churns.start(&name);
        heard += (0..).take_while(|_| next(&receiver) == "here").count();
        doomed.kill();
    }
    children.into_iter().for_each(|child| child.succeeds());
    heard += std::iter::from_fn(|| receiver.try_recv().ok()).filter(|it| *it == "here").count();
    assert_eq!(heard, 30);
}

#[test]
fn other_patterns_and_other_limits_are_refused_by_name_and_harm_nobody() {
    let (name, config) = (unique_name(), Config::new().channel_capacity(4096).max_message(100));
    let receiver = Receiver::bind_with(&name, &config).unwrap();
    fails(Link::connect(&name), ErrorKind::InvalidInput, &["mpmc channel"]);
    let refused = |config: Config| Sender::connect_with(&name, &config);
    fails(
        refused(Config::new().channel_capacity(1)),
        ErrorKind::InvalidInput,
        &["channel_capacity", "4096"],
    );
    fails(refused(Config::new().max_message(1)), ErrorKind::InvalidInput, &["max_message", "100"]);
    for sender in [Sender::connect(&name).unwrap(), refused(config).unwrap()] {
        fails(sender.send(&[0; 101]), ErrorKind::TooLarge, &["101", "100", "max_message"]);
        sender.send(&[0; 100]).unwrap();
        assert_eq!((next(&receiver).len(), sender.capacity()), (100, 4096));
    }

    let name = unique_name();
    let listener = Listener::bind(&name).unwrap();
    let accepting = std::thread::spawn(move || kind(listener.accept()));
    fails(Sender::connect(&name), ErrorKind::InvalidInput, &["mpmc channel", "listener"]);
    assert_eq!(accepting.join().unwrap(), ErrorKind::InvalidInput);
    let threadless = Config::new().background_thread(false);
    fails(Sender::bind_with(&unique_name(), &threadless), ErrorKind::InvalidInput, &["thread"]);
}

#[test]
fn another_user_joins_only_if_both_allow_it() {
    let tries = role("tries", |names| {
        let ((closed, open), any) =
            (names.split_once(' ').unwrap(), Config::new().allow_any_user(true));
        become_nobody();
        assert_eq!(kind(Sender::connect_with(closed, &any)), ErrorKind::PermissionDenied);
        Sender::connect_with(open, &any).unwrap().send(&pattern(1, 50_000)).unwrap();
    });
    if is_root() {
        let names = [unique_name(), unique_name()];
        let _closed = Receiver::bind(&names[0]).unwrap();
        let open = Receiver::bind_with(&names[1], &Config::new().allow_any_user(true)).unwrap();
        tries.start(names.join(" ")).succeeds();
        assert!(next(&open) == pattern(1, 50_000));
    }
}

#[test]
fn descriptors_count_as_a_half_and_make_only_the_same_kind() {
    let (sender, receiver) = mpmc::channel().unwrap();
    let wrong = ErrorKind::InvalidInput;
    fails(Receiver::from_fds(sender.to_fds().unwrap()), wrong, &["Receiver"]);
    fails(Sender::from_fds(sender.to_fds().unwrap().into_iter().rev()), wrong, &["order"]);
    fails(
        Sender::from_fds(sender.to_fds().unwrap().into_iter().skip(1)),
        wrong,
        &["2 descriptors"],
    );
    let ([file, _, socket], null) = (sender.to_fds().unwrap(), File::open("/dev/null").unwrap());
    fails(Sender::from_fds([file, null.into(), socket]), wrong, &["wrong kind"]);
    let fds = sender.to_fds().unwrap();
    drop(sender);
    assert_eq!(kind(receiver.try_recv()), ErrorKind::WouldBlock);
    Sender::from_fds(fds).unwrap().send("back").unwrap();
    assert_eq!(next(&receiver), "back");
    assert_eq!(kind(receiver.recv_timeout(PATIENCE)), ErrorKind::Closed);
}

#[test]
fn halves_travel_in_a_message() {
    let doubles = role("doubles", |_| {
        let mut fds = Link::from_parent().unwrap().recv().unwrap().take_fds().into_iter();
        let jobs = Receiver::from_fds(fds.by_ref().take(3)).unwrap();
        let results = Sender::from_fds(fds).unwrap();
        jobs.iter().for_each(|job| results.send(&job.unwrap().repeat(2)).unwrap());
    });
    let ((jobs, their_jobs), (their_results, results)) =
        (mpmc::channel().unwrap(), mpmc::channel().unwrap());
    let (mut link, child) = doubles.link("");
    let both = [their_jobs.attachments(), their_results.attachments()].concat();
    link.send(Parcel::new("work", &both)).unwrap();
    fails(jobs.send(Parcel::new("work", &both)), ErrorKind::InvalidInput, &["attachments"]);
    drop(both);
    drop((their_jobs, their_results));
    jobs.send(Parcel::new("ab", &[])).unwrap();
    drop(jobs);
    assert_eq!(next(&results), "abab");
    assert_eq!(kind(results.recv_timeout(PATIENCE)), ErrorKind::Closed);
    child.succeeds();
}

#[test]
fn a_forked_child_reopens_what_it_inherits_and_leaves_its_parents_jobs_alone() {
    alone(|| {
        let name = unique_name();
        let (sender, receiver) = (Sender::bind(&name).unwrap(), Receiver::connect(&name).unwrap());
        sender.send(&pattern(1, 50_000)).unwrap();
        let job = receiver.take().unwrap();
        let mut all = Some((sender, receiver, job));
        fork(|| {
            let (mut sender, mut receiver, job) = all.take().unwrap();
            fails(sender.send("x"), ErrorKind::Forked, &["reopen"]);
            assert_eq!(kind(sender.reserve(1)), ErrorKind::Forked);
            assert_eq!(kind(receiver.recv()), ErrorKind::Forked);
            assert_eq!(kind(receiver.clone().take()), ErrorKind::Forked);
            assert_eq!(fastbox::select(&mut [&mut receiver]).unwrap(), 0);
            assert!(!sender.arm() && !receiver.arm());
            let (own, other) = (sender.reopen().unwrap(), receiver.reopen().unwrap());
            assert_eq!(kind(own.send(&*job)), ErrorKind::Forked);
            drop((sender, receiver, job));
            assert_eq!(kind(other.try_recv()), ErrorKind::WouldBlock);
            own.send("child").unwrap();
            fork(|| own.reopen().unwrap().send("grandchild").unwrap()).succeeds();
        })
        .succeeds();
        let (sender, receiver, job) = all.unwrap();
        let both = [next(&receiver), next(&receiver)];
        assert!(both.iter().any(|it| *it == "child") && both.iter().any(|it| *it == "grandchild"));
        assert!(*job == pattern(1, 50_000));
        Sender::connect(&name).unwrap();
        job.done();
        drop(sender);
        assert_eq!(kind(receiver.try_recv()), ErrorKind::Closed);
    });
}

#[test]
fn a_child_that_lives_on_does_not_hide_the_death_of_a_jobs_holder() {
    alone(|| {
        let ((sender, receiver), (hold, release)) =
            (mpmc::channel().unwrap(), mpmc::channel().unwrap());
        let mut hold = Some(hold);
        sender.send("job").unwrap();
        fork(|| {
            drop(hold.take());
            std::mem::forget(receiver.reopen().unwrap().take().unwrap());
            // This one ends when the test drops its sender.
            let _grandchild = fork(|| drop(release.reopen().unwrap().recv()));
        })
        .succeeds();
        assert_eq!(receiver.take_timeout(PATIENCE).unwrap().attempt(), 2);
    });
}

#[test]
fn a_child_that_closes_all_descriptors_keeps_its_own_when_it_drops_a_half() {
    alone(|| {
        let mut halves = Some(mpmc::channel().unwrap());
        fork(|| {
            // SAFETY: this is what a daemon does, and the library must bear it.
            (3..100).for_each(|fd| _ = unsafe { libc::close(fd) });
            let files: Vec<_> = (0..30).map(|_| File::open("/dev/zero").unwrap()).collect();
            assert!(files[0].as_raw_fd() == 3 && halves.as_ref().unwrap().0.reopen().is_err());
            drop(halves.take());
            files.iter().for_each(|mut file| file.read_exact(&mut [0]).unwrap());
        })
        .succeeds();
    });
}

#[test]
fn a_channel_leaves_no_descriptor_mapping_or_thread_behind() {
    alone(|| {
        let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
        let before = (holdings(), threads());
        for _ in 0..10 {
            let name = unique_name();
            let (sender, receiver) =
                (Sender::bind(&name).unwrap(), Receiver::connect(&name).unwrap());
            sender.send(&pattern(1, 50_000)).unwrap();
            receiver.take().unwrap().done();
        }
        crate::common::eventually(|| (holdings(), threads()) == before);
    });
}

#[test]
fn copies_of_the_borrowed_descriptors_make_a_half() {
    let (sender, receiver) = mpmc::channel().unwrap();
    let copy = |fd: std::os::fd::BorrowedFd<'_>| fd.try_clone_to_owned().unwrap();
    Sender::from_fds(sender.as_fds().map(copy)).unwrap().send("hello").unwrap();
    assert_eq!(next(&Receiver::from_fds(receiver.as_fds().map(copy)).unwrap()), "hello");
}
