//! The capacity, the memory, and the system's limits.

use std::time::Duration;

use fastbox::mpmc;
use fastbox::{Config, ErrorKind};
use nix::sys::resource::Resource;

use crate::common::system::{
    Folder, has_memory, is_root, once_asleep, with_limit, with_spare_descriptors,
};
use crate::common::{PATIENCE, alone, eventually, fails, kind, pattern, role};
use crate::{memory_of, next};

#[test]
fn a_full_channel_pushes_back_and_an_empty_one_admits_any_size() {
    let (sender, receiver) = mpmc::channel_with(&Config::new().channel_capacity(1 << 16)).unwrap();
    let (other, long) = (sender.reopen().unwrap(), pattern(1, 1 << 20));
    let count = (0..).take_while(|_| sender.try_send(&[0; 56]).is_ok()).count();
    assert!((1020..=1024).contains(&count), "{count} records of 64 bytes");
    assert_eq!(kind(other.try_send(&[0; 56])), ErrorKind::WouldBlock);
    assert_eq!(kind(other.reserve_timeout(56, Duration::from_millis(5))), ErrorKind::TimedOut);
    let drain = || (0..count).for_each(|_| assert_eq!(next(&receiver).len(), 56));
    once_asleep(drain, || other.send_timeout(&long, PATIENCE)).unwrap();
    assert_eq!(kind(sender.try_send(&[0; 56])), ErrorKind::WouldBlock);
    let kept = next(&receiver);
    sender.try_send(&long).unwrap();
    assert!(kept == long && next(&receiver) == long);
}

#[test]
fn a_reservation_holds_up_nobody_and_counts_once_it_is_committed() {
    let (sender, receiver) = mpmc::channel_with(&Config::new().channel_capacity(1 << 16)).unwrap();
    let (other, long) = (sender.reopen().unwrap(), pattern(1, 1 << 20));
    let reservation = sender.try_reserve(1 << 20).unwrap();
    other.try_send(&long).unwrap();
    assert!(next(&receiver) == long);
    reservation.commit().unwrap();
    assert_eq!(kind(other.try_send(&long)), ErrorKind::WouldBlock);
}

#[test]
fn the_capacity_comes_from_its_variable() {
    let reads = role("reads", |_| assert_eq!(mpmc::channel().unwrap().1.capacity(), 3 << 20));
    assert!(reads.command("").env("FASTBOX_CHANNEL_CAPACITY", "3M").status().unwrap().success());
    assert_eq!(mpmc::channel().unwrap().0.capacity(), 256 << 20);
}

#[test]
fn without_a_limit_a_burst_never_waits_and_its_memory_goes_back() {
    let (sender, receiver) =
        mpmc::channel_with(&Config::new().channel_capacity(usize::MAX)).unwrap();
    let messages = [pattern(1, 8000), pattern(2, 30_000)];
    let burst = || messages.iter().cycle().take(8000);
    burst().for_each(|message| sender.try_send(message).unwrap());
    assert!(memory_of(&sender) > 140 << 20);
    burst().for_each(|message| assert!(next(&receiver) == *message));
    assert!(memory_of(&sender) < 24 << 20, "{} bytes", memory_of(&sender));
    eventually(|| receiver.try_recv().is_err() && memory_of(&sender) < 2 << 20);
}

#[test]
fn a_message_of_more_than_four_gibibytes_arrives() {
    const LEN: usize = (4 << 30) + 5;
    if has_memory(LEN) {
        let (sender, receiver) = mpmc::channel().unwrap();
        let mut reservation = sender.reserve(LEN).unwrap();
        (reservation[0], reservation[LEN - 1]) = (1, 2);
        reservation.commit().unwrap();
        let message = next(&receiver);
        assert_eq!((message.len(), message[0], message[LEN - 1]), (LEN, 1, 2));
    }
}

#[test]
fn a_limit_of_the_system_is_named_and_the_channel_goes_on() {
    alone(|| {
        let ((sender, receiver), long) = (mpmc::channel().unwrap(), pattern(1, 20 << 20));
        with_limit(Resource::RLIMIT_FSIZE, 10 << 20, || {
            fails(sender.send(&long), ErrorKind::LimitReached, &["RLIMIT_FSIZE"]);
            sender.send("short").unwrap();
        });
        assert_eq!(next(&receiver), "short");
        sender.send(&long).unwrap();
        with_limit(Resource::RLIMIT_AS, crate::common::memory("VmSize") + (4 << 20), || {
            fails(receiver.try_recv(), ErrorKind::LimitReached, &["RLIMIT_AS"]);
        });
        assert!(next(&receiver) == long);
        for spare in 0..7 {
            let made = with_spare_descriptors(spare, mpmc::channel);
            fails(made, ErrorKind::LimitReached, &["RLIMIT_NOFILE"]);
        }
        // A wait that cannot make its poll set still ends.
        let late = std::thread::spawn(move || {
            std::thread::park();
            sender.send("late").unwrap();
        });
        with_spare_descriptors(0, || {
            assert_eq!(kind(receiver.recv_timeout(Duration::from_millis(10))), ErrorKind::TimedOut);
            late.thread().unpark();
            assert_eq!(next(&receiver), "late");
        });
    });
}

#[test]
fn without_proc_the_error_says_so_and_existing_halves_work() {
    let confined = role("confined", |root| {
        let (sender, receiver) = mpmc::channel().unwrap();
        std::os::unix::fs::chroot(root).unwrap();
        fails(mpmc::channel(), ErrorKind::Unavailable, &["/proc"]);
        sender.clone().send(&pattern(1, 50_000)).unwrap();
        assert!(*receiver.take().unwrap() == pattern(1, 50_000));
    });
    if is_root() {
        let folder = Folder::new();
        confined.start(folder.path("")).succeeds();
    }
}

#[test]
fn a_message_that_outlives_its_channel_keeps_only_its_own_memory() {
    use std::os::unix::fs::MetadataExt;
    const LEN: usize = 4 << 20;
    alone(|| {
        let (sender, receiver) = mpmc::channel().unwrap();
        let [file, ..] = sender.to_fds().unwrap();
        let file = std::fs::File::from(file);
        let memory = || file.metadata().unwrap().blocks() as usize * 512;
        let bytes = vec![7; LEN];
        (0..12).for_each(|_| sender.send(&bytes).unwrap());
        let mut kept: Vec<_> = (0..12).map(|_| next(&receiver).into_buf().unwrap()).collect();
        kept.truncate(6);
        drop((sender, receiver));
        assert!(memory() < 7 * LEN, "{} bytes", memory());
        kept.truncate(1);
        assert!(memory() < 2 * LEN, "{} bytes", memory());
        assert!(*kept[0] == *bytes);
    });
}
