//! Typed links and channels.

use std::collections::BTreeMap;
use std::os::fd::AsRawFd;
use std::time::Duration;

use fastbox::typed::{self, Link, Listener};
use fastbox::{Config, ErrorKind, select};
use serde::{Deserialize, Serialize};

use crate::allocations::allocations;
use crate::common::*;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Job {
    Rest,
    Count { text: String, options: BTreeMap<u8, Option<f64>> },
}

fn count_job(len: usize) -> Job {
    Job::Count { text: "x".repeat(len), options: BTreeMap::from([(1, Some(0.5)), (2, None)]) }
}

#[test]
fn a_child_answers_jobs_of_any_size() {
    let worker = role("worker", |_| {
        let (answers, jobs) = Link::<usize, Job>::from_parent().unwrap().split();
        for job in jobs {
            if let Job::Count { text, .. } = job.unwrap() {
                answers.send(&text.len()).unwrap();
            }
        }
    });
    let (mut link, child) = Link::<Job, usize>::spawn(worker.command("")).unwrap();
    let child = Process(child);
    for len in (0..300).chain([10_000, 5_000_000]) {
        link.send(&Job::Rest).unwrap();
        link.send(&count_job(len)).unwrap();
        assert_eq!(link.recv().unwrap(), len);
    }
    drop(link);
    child.succeeds();
}

#[test]
fn a_death_is_the_last_item() {
    let client = role("client", |name| {
        let link = Link::<u32, ()>::connect(name).unwrap();
        (0..3).for_each(|number| link.send(&number).unwrap());
        std::process::exit(0)
    });
    let name = unique_name();
    let listener = Listener::<(), u32>::bind(&name).unwrap();
    assert_eq!(kind(listener.try_accept()), ErrorKind::WouldBlock);
    let child = client.start(&name);
    let link = listener.accept().unwrap();
    assert_eq!(link.credentials().pid(), Some(child.0.id()));
    let items: Vec<_> = link.split().1.map(|item| item.map_err(|end| end.kind())).collect();
    assert_eq!(items, [Ok(0), Ok(1), Ok(2), Err(ErrorKind::PeerDied)]);
}

#[test]
fn bytes_that_do_not_decode_are_an_error_and_the_channel_goes_on() {
    let (mut raw, link) = fastbox::Link::pair().unwrap();
    let mut receiver = Link::<Job>::from(link).split().1;
    let endless_text = [1, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f];
    for nonsense in [&[][..], &[9], &[0, 0], &[1, 1, 0xff, 0], &endless_text, &[0xff; 100_000]] {
        raw.send(nonsense).unwrap();
        raw.send(&[0]).unwrap();
        fails(receiver.next().unwrap(), ErrorKind::Corrupt, &["links::Job", "same type"]);
        assert_eq!(receiver.next().unwrap().unwrap(), Job::Rest);
    }
    drop(raw);
    assert!(receiver.next().is_none());
    assert_eq!(kind(receiver.recv()), ErrorKind::Closed);
}

#[test]
fn a_value_that_does_not_encode_sends_nothing() {
    #[derive(Serialize)]
    struct Flat {
        #[serde(flatten)]
        rest: BTreeMap<String, u8>,
    }
    let (link, mut raw) = fastbox::Link::pair().unwrap();
    let link = Link::<Flat>::from(link);
    fails(
        link.send(&Flat { rest: BTreeMap::new() }),
        ErrorKind::InvalidInput,
        &["Flat", "flatten"],
    );
    assert_eq!(kind(raw.try_recv()), ErrorKind::WouldBlock);
}

#[test]
fn clones_send_from_many_threads_and_the_last_closes() {
    let (sender, receiver) = typed::channel::<(usize, u32)>().unwrap();
    for (thread, sender) in std::iter::repeat_n(sender, 4).enumerate() {
        let timeout = [PATIENCE, Duration::MAX][thread % 2];
        std::thread::spawn(move || {
            (0..2000).for_each(|number| sender.send_timeout(&(thread, number), timeout).unwrap())
        });
    }
    let mut counts = [0; 4];
    for item in receiver {
        let (thread, number) = item.unwrap();
        assert_eq!(number, counts[thread]);
        counts[thread] += 1;
    }
    assert_eq!(counts, [2000; 4]);
}

#[test]
fn the_try_and_timeout_forms_hold_even_while_a_clone_waits() {
    let (one, other) = fastbox::Link::pair_with(&Config::new().fifo_size(64 << 10)).unwrap();
    let (sender, mut receiver) =
        (Link::<Job>::from(one).split().0, Link::<Job>::from(other).split().1);
    let (job, moment) = (count_job(1000), Duration::from_millis(5));
    assert_eq!(kind(receiver.try_recv()), ErrorKind::WouldBlock);
    assert_eq!(kind(receiver.recv_timeout(moment)), ErrorKind::TimedOut);
    let full = (0..).take_while(|_| sender.try_send(&job).is_ok()).count();
    assert_eq!(receiver.try_iter().map(Result::unwrap).count(), full);
    while sender.try_send(&job).is_ok() {}
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| sender.clone().send(&job));
        for _ in 0..3 {
            assert_eq!(kind(sender.send_timeout(&job, moment)), ErrorKind::TimedOut);
            assert_eq!(kind(sender.try_send(&job)), ErrorKind::WouldBlock);
        }
        drop(receiver);
        assert_eq!(kind(waiting.join().unwrap()), ErrorKind::Closed);
    });
}

#[test]
fn a_value_of_no_bytes_is_a_message() {
    let (sender, receiver) = typed::channel().unwrap();
    sender.send(&()).unwrap();
    drop(sender);
    assert_eq!(receiver.map(Result::unwrap).count(), 1);
}

#[test]
fn clones_that_try_at_once_all_succeed_while_there_is_room() {
    let (sender, receiver) = typed::channel::<u8>().unwrap();
    let start = std::sync::Barrier::new(4);
    std::thread::scope(|scope| {
        for sender in std::iter::repeat_n(sender, 4) {
            let start = &start;
            scope.spawn(move || {
                start.wait();
                for _ in 0..1000 {
                    sender.try_send(&1).unwrap();
                    sender.send(&2).unwrap();
                }
            });
        }
    });
    assert_eq!(receiver.map(Result::unwrap).count(), 8000);
}

#[test]
fn a_short_value_takes_no_allocation() {
    let (sender, mut receiver) = typed::channel::<[[u64; 5]; 5]>().unwrap();
    let value = [[u64::MAX; 5]; 5];
    let mut pass = || {
        sender.send(&value).unwrap();
        assert_eq!(receiver.recv().unwrap(), value);
    };
    pass();
    assert_eq!(allocations(pass), 0);
}

#[test]
fn select_waits_for_typed_listeners_links_and_receivers() {
    let client = role("client", |name| {
        assert_eq!(kind(Link::<i8, ()>::connect_checked(name)), ErrorKind::TypeMismatch);
        let mut link = Link::<u8, ()>::connect_checked(name).unwrap();
        link.recv().unwrap();
        link.send(&7).unwrap();
    });
    let name = unique_name();
    let mut listener = Listener::<(), u8>::bind_checked(&name).unwrap();
    let (sender, mut receiver) = typed::channel::<String>().unwrap();
    let child = client.start(&name);
    assert_eq!(select(&mut [&mut receiver, &mut listener]).unwrap(), 1);
    assert_eq!(kind(listener.try_accept()), ErrorKind::TypeMismatch);
    assert_eq!(select(&mut [&mut receiver, &mut listener]).unwrap(), 1);
    let mut link = listener.try_accept().unwrap();

    sender.send(&"text".to_owned()).unwrap();
    assert_eq!(select(&mut [&mut listener, &mut link, &mut receiver]).unwrap(), 2);
    assert_eq!(receiver.try_recv().unwrap(), "text");
    link.send(&()).unwrap();
    assert_eq!(select(&mut [&mut listener, &mut link, &mut receiver]).unwrap(), 1);
    assert_eq!(link.try_recv().unwrap(), 7);
    child.succeeds();
}

#[test]
fn a_typed_listener_can_be_driven_from_poll() {
    let client = role("client", |name| drop(Link::<u8>::connect_checked(name).unwrap()));
    let name = unique_name();
    let listener = Listener::<u8>::bind_checked(&name).unwrap();
    let child = client.start(&name);
    while let Err(error) = listener.try_accept() {
        assert_eq!(error.kind(), ErrorKind::WouldBlock);
        let mut entry = libc::pollfd { fd: listener.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: the one entry outlives the call.
        assert!(!listener.arm() || unsafe { libc::poll(&mut entry, 1, -1) } == 1);
    }
    child.succeeds();
}
