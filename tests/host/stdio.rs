//! A program that has closed descriptors 0, 1 and 2.

use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};

use fastbox::{ErrorKind, Link, Pool};

use crate::common::system::{Resource, fork, with_limit};
use crate::common::{alone, fails, frozen, kind, role};
use crate::{close, everything, is_open};

/// Runs `body` with the three closed, and checks that they still are. Its panic is printed after.
fn without_stdio(body: impl FnOnce()) {
    // SAFETY: this takes no pointer.
    let stderr = unsafe { libc::fcntl(2, libc::F_DUPFD_CLOEXEC, 3) };
    // SAFETY: this takes no pointer.
    let restore = move || _ = unsafe { libc::dup2(stderr, 2) };
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        restore();
        print(panic);
    }));
    (0..3).for_each(close);
    body();
    assert!(!(0..3).any(is_open));
    restore();
}

#[test]
fn no_descriptor_is_below_3_in_a_process_or_its_forked_child() {
    alone(|| {
        without_stdio(|| {
            let _all = everything();
            assert!(!(0..3).any(is_open));
            fork(|| assert!(!(0..3).any(is_open))).succeeds();
        });
    });
}

#[test]
fn what_another_thread_prints_meanwhile_reaches_nothing() {
    let child = role("child", |_| Link::from_parent().unwrap().send("here").unwrap());
    let (is_done, command) = (AtomicBool::new(false), || child.command(""));
    alone(|| {
        without_stdio(|| {
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    while !is_done.load(Ordering::Relaxed) {
                        for fd in 0..3 {
                            // SAFETY: the text has that length.
                            let written =
                                unsafe { libc::write(fd, c"warning!".as_ptr().cast(), 8) };
                            let cause = std::io::Error::last_os_error().raw_os_error();
                            assert_eq!((written, cause), (-1, Some(libc::EBADF)));
                        }
                    }
                });
                let work = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                    (0..50).for_each(|_| drop(everything()));
                    let (mut link, mut child) = Link::spawn(command()).unwrap();
                    assert_eq!(&*link.recv().unwrap(), b"here");
                    child.wait().unwrap();
                }));
                is_done.store(true, Ordering::Relaxed);
                work.unwrap();
            });
        });
    });
}

#[test]
fn an_adopted_socket_is_moved_or_refused() {
    alone(|| {
        let [(ours, theirs), (spare, _)] = [(); 2].map(|()| UnixStream::pair().unwrap());
        let as_input = |socket: UnixStream| {
            // SAFETY: descriptor 0 is closed, so nothing else owns it.
            unsafe { UnixStream::from_raw_fd(libc::dup2(socket.as_raw_fd(), 0)) }
        };
        without_stdio(|| {
            let input = as_input(ours);
            let peer = std::thread::spawn(|| Link::from_socket(theirs).unwrap());
            let mut link = Link::from_socket(input).unwrap();
            let mut peer = peer.join().unwrap();
            assert!(!is_open(0));
            link.send("moved").unwrap();
            assert_eq!(&*peer.recv().unwrap(), b"moved");

            let input = as_input(spare);
            let refused = with_limit(Resource::RLIMIT_NOFILE, 3, || Link::from_socket(input));
            fails(refused, ErrorKind::LimitReached, &[]);
        });
    });
}

#[test]
fn a_loan_waits_while_only_the_numbers_below_3_are_free() {
    alone(|| {
        let ((mut lender, mut borrower), pool) = (Link::pair().unwrap(), Pool::new().unwrap());
        lender.send(&frozen(&pool, &[7; 100_000])).unwrap();
        without_stdio(|| {
            with_limit(Resource::RLIMIT_NOFILE, 3, || {
                assert_eq!(kind(borrower.try_recv()), ErrorKind::LimitReached);
                assert_eq!(kind(Link::pair()), ErrorKind::LimitReached);
            });
            assert_eq!(*borrower.recv().unwrap(), [7; 100_000]);
        });
    });
}
