//! Sleeping and waking: in two threads, in epoll, under signals and with timeouts.

use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use fastbox::{Config, ErrorKind, Link, Listener, MessageRef, Pool, Result};

use crate::common::facilities::Facility;
use crate::common::system::{Folder, Watcher, cpu_time, once_asleep, start_signal_storm};
use crate::common::{PATIENCE, alone, eventually, frozen, kind, park, pattern, role, unique_name};
use crate::{assert_echoes, echo, echo_parent, fill, small_rings};

fn sleepy() -> Config {
    small_rings().spin(Duration::ZERO)
}

fn sleepy_echo(_: &str) {
    echo(Link::from_parent_with(&sleepy()).unwrap());
}

fn message(number: usize) -> Vec<u8> {
    pattern(number as u64, [4, 56, 300, 3000, 9000, 40_000][number * 7 % 11 % 6])
}

/// Drives a call that does not block, as an event loop would.
fn drive<H, T>(
    half: &mut H,
    watcher: &Watcher,
    arm: impl Fn(&mut H) -> bool,
    mut call: impl FnMut(&mut H) -> Result<T>,
) -> Result<T> {
    loop {
        match call(half) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            done => return done,
        }
        if arm(half) {
            watcher.sleep();
        }
    }
}

#[test]
fn halves_that_sleep_in_two_threads_are_each_woken() {
    let echoes = role("echoes", sleepy_echo);
    let (link, _child) = echoes.link_with("", &sleepy());
    let (mut sender, mut receiver) = link.split();
    std::thread::scope(|scope| {
        scope.spawn(|| (0..2000).for_each(|number| sender.send(&message(number)).unwrap()));
        for number in 0..2000 {
            assert!(*receiver.recv_timeout(PATIENCE).unwrap() == *message(number));
        }
    });
    assert!(sender.stats().sleeps() > 0 && receiver.stats().sleeps() > 0);
}

#[test]
fn both_halves_can_be_driven_from_epoll() {
    let echoes = role("echoes", sleepy_echo);
    for trigger in Watcher::TRIGGERS {
        let (link, child) = echoes.link_with("", &sleepy());
        let (mut sender, mut receiver) = link.split();
        let (room, news) = (Watcher::new(&sender, trigger), Watcher::new(&receiver, trigger));
        let mut receive = || drive(&mut receiver, &news, |half| half.arm(), |half| half.try_recv());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for bytes in (0..1000).map(message) {
                    drive(&mut sender, &room, |half| half.arm(), |half| half.try_send(&bytes))
                        .unwrap();
                }
            });
            (0..1000).for_each(|number| assert!(*receive().unwrap() == *message(number)));
        });
        assert_eq!(sender.stats().sleeps(), 0);
        assert_eq!(kind(once_asleep(|| child.kill(), receive)), ErrorKind::PeerDied);
    }
}

#[test]
fn arming_is_safe_only_while_there_is_nothing_to_do() {
    let echoes = role("echoes", echo_parent);
    for trigger in Watcher::TRIGGERS {
        let (mut link, child) = echoes.link_with("", &small_rings());
        let news = Watcher::new(link.halves().1, trigger);
        let room = Watcher::new(link.halves().0, trigger);
        assert!(link.halves().1.arm() && !news.is_readable());
        link.send("ping").unwrap();
        news.sleep();
        assert!(!link.halves().1.arm(), "a message waits");
        link.recv().unwrap();
        assert!(link.halves().1.arm() && !news.is_readable(), "an old bell would spin the loop");

        child.stop();
        fill(&mut link, b"x");
        assert!(link.halves().0.arm() && !room.is_readable());
        child.signal(libc::SIGKILL);
        room.sleep();
        assert!(!link.halves().0.arm());
        assert_eq!(kind(link.try_send("x")), ErrorKind::PeerDied);
    }
}

#[test]
fn a_listener_can_be_driven_from_epoll() {
    let client = role("client", |name| echo(Link::connect(name).unwrap()));
    for trigger in Watcher::TRIGGERS {
        let name = unique_name();
        let mut listener = Listener::bind(&name).unwrap();
        let watcher = Watcher::new(&listener, trigger);
        assert!(listener.arm() && !watcher.is_readable());
        let _children = [(); 8].map(|()| client.start(&name));
        for _ in 0..8 {
            let link = drive(&mut listener, &watcher, |it| it.arm(), |it| it.try_accept());
            assert_echoes(&mut link.unwrap());
        }
        assert_eq!(kind(listener.try_accept()), ErrorKind::WouldBlock);
        assert!(listener.arm() && !watcher.is_readable());
    }
}

#[test]
fn a_crowd_of_silent_callers_hides_no_client_from_epoll() {
    let client = role("client", |path| {
        let _silent: Vec<_> = (0..600).map(|_| UnixStream::connect(path).unwrap()).collect();
        let parent = || drop(Link::from_parent().unwrap());
        echo(once_asleep(parent, || Link::connect(path).unwrap()));
    });
    for trigger in Watcher::TRIGGERS {
        let folder = Folder::new();
        let mut listener = Listener::bind(&folder.path("socket")).unwrap();
        let watcher = Watcher::new(&listener, trigger);
        let _child = client.link(folder.path("socket"));
        let link = drive(&mut listener, &watcher, |it| it.arm(), |it| it.try_accept());
        assert_echoes(&mut link.unwrap());
    }
}

#[test]
fn signals_cause_no_error_stretch_no_timeout_and_kill_nobody() {
    let client = role("client", |name| {
        start_signal_storm();
        echo(Link::connect_with(name, &sleepy().timeout(PATIENCE)).unwrap());
    });
    alone(|| {
        let (name, signals) = (unique_name(), start_signal_storm());
        let child = client.start(&name);
        let listener = Listener::bind_with(&name, &sleepy()).unwrap();
        let mut link = listener.accept().unwrap();
        let pool = Pool::new_with(&Config::new().pool_limit(40_000)).unwrap();
        for (number, bytes) in (0..500).map(message).enumerate() {
            if number % 2 == 0 { link.send(&bytes) } else { link.send(&frozen(&pool, &bytes)) }
                .unwrap();
            assert!(*link.recv().unwrap() == *bytes);
        }

        // A timeout that began again with each signal would never end.
        let (timeout, _all) = (Duration::from_millis(30), pool.alloc(40_000).unwrap());
        child.stop();
        fill(&mut link, b"");
        let (start, before) = (Instant::now(), signals.load(Ordering::Relaxed));
        let kinds = [
            kind(link.recv_timeout(timeout)),
            kind(link.send_timeout("x", timeout)),
            kind(listener.accept_timeout(timeout)),
            kind(pool.alloc_timeout(1, timeout)),
            kind(Link::connect_timeout(&name, timeout)),
        ];
        assert_eq!(kinds, [ErrorKind::TimedOut; 5]);
        assert!(start.elapsed() >= 5 * timeout && signals.load(Ordering::Relaxed) > before);

        // Each of these writes to a socket that has hung up.
        child.kill();
        assert_eq!(kind(link.send("x")), ErrorKind::PeerDied);
        assert_eq!(kind(listener.try_accept()), ErrorKind::WouldBlock);
        drop(link);
    });
}

#[test]
fn a_timeout_of_zero_does_not_block_and_the_longest_does() {
    let client = role("client", |name| {
        let mut link = Link::connect_timeout(name, Duration::MAX).unwrap();
        link.recv().unwrap();
        link.send("awake").unwrap();
        while link.recv().is_ok() {}
        park();
    });
    for longest in [Duration::MAX, Duration::from_secs(u64::MAX / 2), Duration::from_secs(1 << 33)]
    {
        let name = unique_name();
        assert_eq!(kind(Link::connect_timeout(&name, Duration::ZERO)), ErrorKind::NotFound);
        let listener = Listener::bind_with(&name, &small_rings()).unwrap();
        assert_eq!(kind(listener.accept_timeout(Duration::ZERO)), ErrorKind::WouldBlock);
        let child = client.start(&name);
        let mut link = listener.accept_timeout(longest).unwrap();

        child.stop();
        assert_eq!(kind(link.recv_timeout(Duration::ZERO)), ErrorKind::WouldBlock);
        link.send_timeout("go", Duration::ZERO).unwrap();
        assert_eq!(
            &*once_asleep(|| child.resume(), || link.recv_timeout(longest)).unwrap(),
            b"awake"
        );

        child.stop();
        fill(&mut link, b"x");
        assert_eq!(kind(link.send_timeout("x", Duration::ZERO)), ErrorKind::WouldBlock);
        once_asleep(|| child.resume(), || link.send_timeout("x", longest)).unwrap();

        let pool = Pool::new_with(&Config::new().pool_limit(64)).unwrap();
        let all = pool.alloc_timeout(64, Duration::ZERO).unwrap();
        assert_eq!(kind(pool.alloc_timeout(64, Duration::ZERO)), ErrorKind::WouldBlock);
        once_asleep(|| drop(all), || pool.alloc_timeout(64, longest)).unwrap();
    }
}

#[test]
fn two_sides_that_both_send_much_first_finish_with_the_forms_that_do_not_block() {
    fn exchange(mut link: Link) {
        let (mut sent, mut received) = (0, 0);
        while sent < 500 || received < 500 {
            while sent < 500 && link.try_send(&message(sent)).is_ok() {
                sent += 1;
            }
            while let Ok(next) = link.recv_timeout(Duration::from_micros(100)) {
                assert!(*next == *message(received));
                received += 1;
            }
        }
    }
    let peer = role("peer", |_| exchange(Link::from_parent_with(&small_rings()).unwrap()));
    let (link, child) = peer.link_with("", &small_rings());
    exchange(link);
    child.succeeds();
}

#[test]
fn a_reader_that_panics_and_only_polls_still_makes_room() {
    let sender = role("sender", |_| {
        let mut link = Link::from_parent_with(&small_rings()).unwrap();
        (0..100).for_each(|number| link.send(&[number; 1000]).unwrap());
    });
    let (mut link, child) = sender.link("");
    for number in 0..100 {
        eventually(|| {
            let read = |message: MessageRef<'_>| resume_unwind(Box::new(message[0]));
            let poll = || link.recv_with_timeout::<()>(Duration::ZERO, read);
            let panic = catch_unwind(AssertUnwindSafe(poll)).err();
            panic.map(|seen| assert_eq!(seen.downcast_ref::<u8>(), Some(&number))).is_some()
        });
    }
    child.succeeds();
}

#[test]
fn processes_that_share_one_core_take_turns() {
    if Facility::NativeExecution.is_missing() {
        return;
    }
    let echoes = role("echoes", echo_parent);
    alone(|| {
        // SAFETY: zero is a valid set, and it outlives the call.
        unsafe {
            let mut cores: libc::cpu_set_t = std::mem::zeroed();
            libc::CPU_SET(libc::sched_getcpu() as usize, &mut cores);
            assert_eq!(libc::sched_setaffinity(0, size_of_val(&cores), &cores), 0);
        }
        // A waiter that kept the core would spend the whole of this spin on every turn.
        let spin = Duration::from_millis(10);
        let (mut link, _child) = echoes.link_with("", &Config::new().spin(spin));
        let before = cpu_time();
        (0..200).for_each(|_| assert_echoes(&mut link));
        assert!(cpu_time() - before < 200 * spin / 10);
    });
}

#[test]
fn an_interruption_never_stops_a_long_message_halfway() {
    let ((mut link, mut peer), long) = (Link::pair().unwrap(), crate::common::pattern(1, 20 << 20));
    let is_interrupted = |_: &usize| fastbox::interruptible(|| true, || link.send(&long)).is_err();
    let sent = (0..).find(is_interrupted).unwrap();
    let mut buffer = vec![0; long.len()];
    for _ in 0..sent {
        assert!(peer.recv().unwrap() == long);
    }
    std::thread::scope(|scope| {
        let sending = scope.spawn(|| link.send(&long));
        while let Err(error) = fastbox::interruptible(|| true, || peer.recv_into(&mut buffer)) {
            assert_eq!(error.kind(), ErrorKind::Woken);
        }
        sending.join().unwrap().unwrap();
    });
    assert!(sent > 0 && buffer == long);
}
