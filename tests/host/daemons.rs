//! A forked child that closes all descriptors, opens its own, and drops what it inherited.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;

use fastbox::Link;

use crate::common::system::fork;
use crate::common::{PATIENCE, alone, open_descriptors};
use crate::{close, everything, is_open};

/// More than a test here has open.
const DESCRIPTORS: i32 = 200;

/// Closes all, and gives every number to a socket of its own. `body` must leave those alone.
fn as_daemon(body: impl FnOnce()) {
    (3..DESCRIPTORS).for_each(close);
    let own: Vec<_> = (0..DESCRIPTORS / 2).map(|_| UnixStream::pair().unwrap()).collect();
    body();
    for mut socket in own.iter().flat_map(|(left, right)| [left, right]) {
        socket.set_nonblocking(true).unwrap();
        assert_eq!(socket.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    }
    for (left, right) in &own {
        (&*left).write_all(b"x").unwrap();
        (&*right).read_exact(&mut [0]).unwrap();
    }
}

#[test]
fn its_own_files_stay_open_and_untouched_in_it_and_in_its_children() {
    alone(|| {
        let mut all = Some(everything());
        let mut wake_and_drop = || all.take().unwrap().0.wake();
        fork(|| as_daemon(&mut wake_and_drop)).succeeds();
        fork(|| fork(|| as_daemon(&mut wake_and_drop)).succeeds()).succeeds();
        let in_grandchild = || {
            wake_and_drop();
            assert!((3..DESCRIPTORS).all(is_open));
        };
        fork(|| as_daemon(|| fork(in_grandchild).succeeds())).succeeds();
    });
}

#[test]
fn its_own_links_with_the_same_numbers_work_and_are_kept_from_its_children() {
    alone(|| {
        let inherited = everything();
        fork(|| {
            (3..DESCRIPTORS).for_each(close);
            let mut own: Vec<_> = (0..40).map(|_| Link::pair().unwrap()).collect();
            let before = open_descriptors();
            drop(inherited);
            assert_eq!(open_descriptors(), before);
            for (left, right) in &mut own {
                left.send("its own").unwrap();
                assert_eq!(&*right.recv().unwrap(), b"its own");
            }
            fork(|| {
                let name = |fd| std::fs::read_link(format!("/proc/self/fd/{fd}")).ok();
                let mut files: Vec<_> = (3..DESCRIPTORS).filter_map(name).collect();
                files.dedup();
                assert_eq!(files.len(), 1, "only the stand-in is left");
            })
            .succeeds();
        })
        .succeeds();
    });
}

#[test]
fn generations_that_drop_what_they_inherit_keep_no_descriptor() {
    fn descend(generations: usize, baseline: usize) {
        let all = everything();
        fork(|| {
            drop(all);
            assert_eq!(open_descriptors(), baseline);
            if generations > 0 {
                descend(generations - 1, baseline);
            }
        })
        .succeeds();
    }
    alone(|| descend(10, open_descriptors()));
}

#[test]
fn its_own_runtime_still_wakes_after_it_drops_inherited_async_objects() {
    use fastbox::tokio::{Endpoint, Link, Listener};
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let make = || {
        let listener = Listener::bind(&crate::common::unique_name()).unwrap();
        (Link::pair().unwrap(), listener, Endpoint::new().unwrap())
    };
    alone(|| {
        let parents = runtime();
        let inherited = parents.block_on(async { make() });
        fork(|| {
            (3..DESCRIPTORS).for_each(close);
            // The same steps give the same numbers, to the reactor too.
            runtime().block_on(async {
                let ((mut left, mut right), _listener, _endpoint) = make();
                drop(inherited);
                let receiver = tokio::spawn(async move { right.recv().await.unwrap().len() });
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
                left.send("wake").await.unwrap();
                assert_eq!(tokio::time::timeout(PATIENCE, receiver).await.unwrap().unwrap(), 4);
            });
        })
        .succeeds();
    });
}
