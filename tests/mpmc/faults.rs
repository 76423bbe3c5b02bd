//! Members that are killed or stopped at random instants, and memory that is overwritten.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use fastbox::mpmc::{self, Receiver, Sender};
use fastbox::{Config, ErrorKind};

use crate::common::system::{Counter, fork, once_asleep};
use crate::common::{PATIENCE, Random, alone, eventually, kind, park, role, unique_name};
use crate::{identify, memory_of, next, numbered};

fn small() -> Config {
    Config::new().channel_capacity(1 << 20)
}

/// Runs in a child: sends until it is killed, and counts the sends that have returned.
fn send_for_ever(argument: &str) {
    let [name, id, counter] = argument.split(' ').collect::<Vec<_>>()[..] else { panic!() };
    let (sender, sent) = (Sender::connect(name).unwrap(), Counter::open(counter));
    for number in 0.. {
        sender.send(&numbered(id.parse().unwrap(), number)).unwrap();
        sent.set(number + 1);
    }
}

#[test]
fn senders_that_are_stopped_or_killed_lose_nothing_that_they_had_sent_and_hold_up_nobody() {
    let sends = role("sends", send_for_ever);
    let (name, mut random) = (unique_name(), Random(1));
    let binder = Sender::bind_with(&name, &small()).unwrap();
    let receiver = Receiver::connect(&name).unwrap();
    let mut received = BTreeMap::<u64, u64>::new();
    let mut count = |message: &[u8]| {
        let (id, number) = identify(message);
        assert_eq!(std::mem::replace(received.entry(id).or_default(), number + 1), number);
        id
    };
    let mut sent = Vec::new();
    for id in 1..=40 {
        let counter = Counter::new();
        let child = sends.start(format!("{name} {id} {}", counter.path()));
        for _ in 0..=random.below(100) {
            while count(&next(&receiver)) != id {}
        }
        child.stop();
        while let Ok(message) = receiver.try_recv() {
            count(&message);
        }
        binder.send(&numbered(0, id - 1)).unwrap();
        while count(&next(&receiver)) != 0 {}
        child.kill();
        sent.push((id, counter.get()));
    }
    drop(binder);
    receiver.iter().for_each(|message| _ = count(&message.unwrap()));
    assert!(sent.iter().all(|(id, sent)| (*sent..=sent + 1).contains(&received[id])));
}

#[test]
fn workers_that_are_stopped_or_killed_lose_no_job_and_share_none() {
    // A worker reports each job that it holds, and then finishes it.
    let works = role("works", |names| {
        let (jobs, reports) = names.split_once(' ').unwrap();
        let (jobs, reports) = (Receiver::connect(jobs).unwrap(), Sender::connect(reports).unwrap());
        for job in jobs.jobs().map(Result::unwrap) {
            let report = [identify(&job).1, job.attempt().into(), std::process::id().into()];
            reports.send(&report.map(u64::to_le_bytes).concat()).unwrap();
            job.done();
        }
    });
    let (names, mut random) = ([unique_name(), unique_name()], Random(2));
    let (jobs, reports) = (Sender::bind(&names[0]).unwrap(), Receiver::bind(&names[1]).unwrap());
    let (watcher, mut holders) = (Receiver::connect(&names[0]).unwrap(), BTreeMap::new());
    let mut note = |report: &[u8]| {
        let word = |at: usize| u64::from_le_bytes(report[at..at + 8].try_into().unwrap());
        assert_eq!(holders.insert((word(0), word(8)), word(16) as i32), None);
        word(16) as i32
    };
    let (steady, mut sent, mut killed) = (works.start(names.join(" ")), 0, BTreeSet::new());
    let mut feed =
        |count| (0..count).for_each(|_| jobs.send(&numbered(0, (sent, sent += 1).0)).unwrap());
    for _ in 0..40 {
        steady.stop();
        let doomed = works.start(names.join(" "));
        feed(200);
        while note(&next(&reports)) != doomed.pid() {}
        steady.resume();
        (0..random.below(50)).for_each(|_| _ = note(&next(&reports)));
        doomed.stop();
        feed(1);
        while note(&next(&reports)) != steady.pid() {}
        killed.insert(doomed.pid());
        doomed.kill();
    }
    drop(jobs);
    steady.succeeds();
    assert_eq!(kind(watcher.try_recv()), ErrorKind::Closed);
    while let Ok(report) = reports.try_recv() {
        note(&report);
    }
    assert_eq!(holders.keys().map(|key| key.0).collect::<BTreeSet<_>>().len() as u64, sent);
    let holders: Vec<_> = holders.into_iter().collect();
    for pair in holders.windows(2).filter(|pair| pair[0].0.0 == pair[1].0.0) {
        assert!(killed.contains(&pair[0].1), "a living worker's job was offered again: {pair:?}");
    }
}

#[test]
fn receivers_that_are_killed_take_only_what_they_had_claimed_and_leave_no_memory_behind() {
    let receives = role("receives", |argument| {
        let (name, counter) = argument.split_once(' ').unwrap();
        let (receiver, count) = (Receiver::connect(name).unwrap(), Counter::open(counter));
        let mut kept = Vec::new();
        for message in receiver.iter().map(Result::unwrap) {
            count.set(identify(&message).1 + 1);
            kept.push(message);
        }
    });
    let name = unique_name();
    let (sender, receiver) = (Sender::bind(&name).unwrap(), Receiver::connect(&name).unwrap());
    for _ in 0..10 {
        (0..500).for_each(|number| sender.send(&numbered(0, number)).unwrap());
        let count = Counter::new();
        let child = receives.start(format!("{name} {}", count.path()));
        eventually(|| count.get() > 0);
        child.kill();
        let rest: Vec<_> =
            std::iter::from_fn(|| Some(identify(&receiver.try_recv().ok()?).1)).collect();
        let first = 500 - rest.len() as u64;
        assert!(
            rest.into_iter().eq(first..500) && (count.get()..=count.get() + 1).contains(&first)
        );
    }
    eventually(|| receiver.try_recv().is_err() && memory_of(&sender) < 1 << 20);
}

#[test]
fn thousands_of_short_lived_senders_are_all_heard_and_use_the_same_lanes() {
    alone(|| {
        let (sender, receiver) = mpmc::channel().unwrap();
        for id in 0..5000_u64 {
            let send =
                || sender.reopen().inspect(|it| it.send(&id.to_le_bytes()).unwrap()).unwrap();
            // Some end without a word, as a process does that calls `_exit`.
            if id % 25 == 0 { fork(|| std::mem::forget(send())).succeeds() } else { drop(send()) }
        }
        assert!(memory_of(&sender) < 2 << 20, "{} bytes", memory_of(&sender));
        drop(sender);
        let id = |message: fastbox::Message| u64::from_le_bytes(message[..].try_into().unwrap());
        let mut all: Vec<_> = receiver.iter().map(|message| id(message.unwrap())).collect();
        all.sort_unstable();
        assert!(all.into_iter().eq(0..5000));
    });
}

#[test]
fn when_the_last_sender_is_killed_sleeping_receivers_get_what_is_left_and_then_the_end() {
    let sends = role("sends", |name| {
        let sender = Sender::connect(name).unwrap();
        (0..100).for_each(|number| sender.send(&numbered(0, number)).unwrap());
        Sender::connect(&format!("{name}-done")).unwrap().send("").unwrap();
        park();
    });
    let name = unique_name();
    let (binder, done) =
        (Sender::bind(&name).unwrap(), Receiver::bind(&format!("{name}-done")).unwrap());
    let (receiver, child) = (Receiver::connect(&name).unwrap(), sends.start(&name));
    let drain = |receiver: Receiver| {
        receiver.iter().inspect(|it| _ = identify(it.as_ref().unwrap())).count()
    };
    let others = [(); 3]
        .map(|()| receiver.reopen().unwrap())
        .map(|it| std::thread::spawn(move || drain(it)));
    next(&done);
    drop(binder);
    let own = once_asleep(|| child.kill(), || drain(receiver));
    assert_eq!(own + others.into_iter().map(|it| it.join().unwrap()).sum::<usize>(), 100);
}

#[test]
fn when_the_last_receiver_is_killed_a_sender_that_waits_and_one_that_does_not_both_learn_of_it() {
    let waits = role("waits", |argument| {
        let (name, counter) = argument.split_once(' ').unwrap();
        let _receiver = Receiver::connect(name).unwrap();
        Counter::open(counter).set(1);
        park();
    });
    let (name, joined) = (unique_name(), Counter::new());
    let binder = Sender::bind_with(&name, &small()).unwrap();
    let (sender, polling) = (binder.reopen().unwrap(), binder.reopen().unwrap());
    let child = waits.start(format!("{name} {}", joined.path()));
    eventually(|| joined.get() == 1);
    drop(binder);
    polling.send("fits").unwrap();
    let end = once_asleep(|| child.kill(), || sender.send_timeout(&vec![0; 2 << 20], PATIENCE));
    assert_eq!(kind(end), ErrorKind::Closed);
    eventually(|| polling.try_send("fits").is_err_and(|it| it.kind() == ErrorKind::Closed));
}

#[test]
fn random_words_in_the_channels_memory_give_errors_and_no_crash() {
    let mut corrupt = 0;
    for seed in 0..150 {
        let ((sender, receiver), mut random) = (mpmc::channel().unwrap(), Random(seed));
        (0..24).for_each(|number| sender.send(&numbered(0, number)).unwrap());
        drop(receiver.take().unwrap());
        let [file, ..] = sender.to_fds().unwrap().map(std::fs::File::from);
        // The header, the classes, the first members, the first lane, and the first extent.
        let places = [(128, 200), (512, 2048), (9728, 128), (534_016, 256), (1_582_592, 70_000)];
        for (start, len) in places {
            let mut bytes = vec![0; len];
            file.read_exact_at(&mut bytes, start).unwrap();
            let used: Vec<_> =
                (0..len).step_by(8).filter(|&at| bytes[at..at + 8] != [0; 8]).collect();
            if !used.is_empty() && random.below(2) == 0 {
                let word = (random.below(usize::MAX) >> random.below(64)).to_ne_bytes();
                file.write_all_at(&word, start + used[random.below(used.len())] as u64).unwrap();
            }
        }
        for number in 0..30 {
            let results = [
                receiver.try_take().map(|job| job.done()),
                receiver.recv_timeout(Duration::from_nanos(1)).map(drop),
                sender.try_send(&numbered(1, number)),
            ];
            corrupt += results
                .iter()
                .flat_map(|it| it.as_ref().err())
                .filter(|it| it.kind() == ErrorKind::Corrupt)
                .count();
        }
    }
    assert!(corrupt > 0);
}
