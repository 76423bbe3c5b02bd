//! Being a good guest in a runtime: no thread, no starving, no busy loop.

use std::cell::Cell;
use std::future::poll_fn;
use std::io::IoSlice;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::pin::pin;
use std::time::{Duration, Instant};

use fastbox::tokio::{ByteStream, Endpoint, Link, Listener};
use fastbox::{Access, Memory, Op, Pool};
use nix::sys::resource::Resource;
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

use crate::common::*;
use crate::{run, sleepy};

const WHILE: Duration = Duration::from_millis(100);

/// How often a future that does not end is polled in a while.
async fn polls_of<T>(future: impl Future<Output = T>) -> u128 {
    let (mut future, mut polls) = (pin!(future), 0);
    let counted = poll_fn(|context| {
        polls += 1;
        future.as_mut().poll(context)
    });
    assert!(tokio::time::timeout(WHILE, counted).await.is_err(), "it has ended");
    polls
}

#[test]
fn idle_waits_sleep_and_start_no_thread() {
    alone(|| {
        let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
        let before = threads();
        run(async {
            let (name, other_name) = (unique_name(), unique_name());
            let listener = Listener::bind(&name).unwrap();
            let (mut link, _peer) =
                tokio::try_join!(Link::connect(&name), listener.accept()).unwrap();
            let (mut one, mut other) =
                (Endpoint::bind(&other_name).unwrap(), Endpoint::new().unwrap());
            tokio::try_join!(other.connect(&other_name), one.wait(PATIENCE)).unwrap();
            while link.try_send(&[0; 4000]).is_ok() {}
            // A turn takes more than 100 ns, and lingering ends after 100 µs.
            let (sender, receiver) = link.halves();
            assert!(polls_of(receiver.recv()).await < 1100);
            assert!(polls_of(sender.send(&[0; 4000])).await < 1100);
            assert!(polls_of(one.recv()).await < 1100);
            assert!(polls_of(listener.accept()).await < 5);
            assert!(polls_of(Link::connect(&name)).await < 5);
            assert_eq!(threads(), before);
        })
    });
}

/// Checks that a wait for which no event will come tries again, and sleeps in between.
async fn retries_by_the_clock<T>(future: impl Future<Output = T>) {
    let start = Instant::now();
    let polls = polls_of(future).await;
    assert!(polls < 10 + start.elapsed().as_millis(), "{polls} polls");
}

#[test]
fn waiting_for_a_name_is_no_busy_loop() {
    run(async {
        retries_by_the_clock(Link::connect_timeout(&unique_name(), PATIENCE)).await;
        let mut endpoint = Endpoint::new_with(&sleepy()).unwrap();
        retries_by_the_clock(endpoint.connect_timeout(&unique_name(), PATIENCE)).await;
    });
}

/// Until the result is dropped, this user has more descriptors in flight than this process may.
fn jam_descriptors() -> impl Sized {
    let ends = UnixStream::pair().unwrap();
    let file = std::fs::File::open("/").unwrap();
    let rights = [ControlMessage::ScmRights(&[file.as_raw_fd(); 100])];
    let send = || {
        sendmsg::<()>(ends.0.as_raw_fd(), &[IoSlice::new(b".")], &rights, MsgFlags::empty(), None)
    };
    while send().is_ok() {}
    ends
}

#[test]
fn waiting_to_pass_a_descriptor_is_no_busy_loop() {
    alone(|| {
        // Root has no limit. The count is per user, so this is one that no other test has.
        if nix::unistd::geteuid().is_root() {
            system::become_user(system::NOBODY - 7);
        }
        let test = async {
            let buffer = frozen(&Pool::new().unwrap(), &[1; 1000]);
            let (mut link, mut peer) = Link::pair_with(&sleepy()).unwrap();
            let mut endpoint = Endpoint::new_with(&sleepy()).unwrap();
            let mut other = Endpoint::new_with(&sleepy()).unwrap();
            let address = other.address();
            let (id, _) =
                tokio::try_join!(endpoint.connect_address(&address), other.wait(PATIENCE)).unwrap();
            let name = unique_name();
            let listener = Listener::bind(&name).unwrap();
            let mut early = pin!(Link::connect(&name));
            assert!(crate::cancel_after(1, &mut early).await.is_none());

            let jam = jam_descriptors();
            retries_by_the_clock(link.send(&buffer)).await;
            retries_by_the_clock(endpoint.send(id, &buffer)).await;
            retries_by_the_clock(listener.accept()).await;
            retries_by_the_clock(Link::connect(&name)).await;
            let clearing = async {
                tokio::time::sleep(WHILE).await;
                drop(jam);
                Ok(())
            };
            let sends = (link.send(&buffer), endpoint.send(id, &buffer));
            tokio::try_join!(sends.0, sends.1, listener.accept(), early, clearing).unwrap();
            assert!(peer.recv().await.unwrap().is_lent());
            assert!(other.recv().await.unwrap().1.is_lent());
        };
        system::with_limit(Resource::RLIMIT_NOFILE, 256, || run(test));
    });
}

/// Checks that a loop whose calls are always ready lets another future run.
async fn gives_way(mut step: impl AsyncFnMut()) {
    let other_has_run = Cell::new(false);
    let looping = async {
        for _ in 0..1000 {
            step().await;
        }
        assert!(other_has_run.get());
    };
    tokio::join!(biased; looping, async { other_has_run.set(true) });
}

#[test]
fn calls_that_are_always_ready_give_way() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    run(async {
        let (mut left, mut right) = Link::pair().unwrap();
        gives_way(async || left.send("x").await.unwrap()).await;
        gives_way(async || drop(right.recv().await.unwrap())).await;

        let (mut left, mut right) = (ByteStream::from(left), ByteStream::from(right));
        gives_way(async || left.write_u8(1).await.unwrap()).await;
        gives_way(async || assert_eq!(right.read_u8().await.unwrap(), 1)).await;

        let mut endpoint = Endpoint::new().unwrap();
        let me = endpoint.connect_address(&endpoint.address()).await.unwrap();
        let region = endpoint.expose(Memory::shared(8).unwrap(), Access::all()).unwrap();
        let key = region.key();
        gives_way(async || assert_eq!(endpoint.atomic(me, &key, 0, Op::Load).await.unwrap(), 0))
            .await;
    });
}

#[test]
#[should_panic(expected = "enable_time")]
fn a_runtime_without_time_is_refused_at_once() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    let _inside = runtime.enter();
    drop(Link::pair());
}
