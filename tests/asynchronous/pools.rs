//! A pool at its limit holds up a task, and not its thread.

use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use fastbox::tokio::Pool;
use fastbox::{Config, ErrorKind, Link};
use tokio::runtime::Builder;
use tokio::task::{JoinSet, yield_now};

use crate::common::system::holdings;
use crate::common::{PATIENCE, Random, alone, fails, frozen, kind, park, pattern, role};
use crate::{cancel_after, despite_cancels, run, run_on};

const LEN: usize = 4096;

fn pool_of(buffers: usize) -> Pool {
    Pool::new_with(&Config::new().pool_limit(buffers * LEN)).unwrap()
}

/// Runs `wake` on this thread, once `wait` has been pending for long enough to be asleep.
async fn once_pending<T>(wake: impl FnOnce(), wait: impl Future<Output = T>) -> T {
    let mut wait = pin!(wait);
    assert!(tokio::time::timeout(Duration::from_millis(5), &mut wait).await.is_err());
    let (mut wake, mut outcome) = (Some(wake), None);
    // After `wake` only a wake-up leads to another poll.
    poll_fn(|context| {
        let polled = wait.as_mut().poll(context).map(|value| outcome = Some(value));
        if let Some(wake) = wake.take() {
            assert!(polled.is_pending());
            wake();
        }
        polled
    })
    .await;
    outcome.unwrap()
}

#[test]
fn an_alloc_wakes_when_a_buffer_is_dropped_or_returned_or_its_borrower_dies() {
    let borrower = role("borrower", |_| {
        let mut link = Link::from_parent().unwrap();
        let first = link.recv().unwrap();
        link.recv().unwrap();
        drop(first);
        let _second = link.recv().unwrap();
        link.send("kept").unwrap();
        park();
    });
    let (mut link, child) = borrower.link("");
    run(async {
        let pool = pool_of(1);
        let first = pool.alloc(LEN).await.unwrap();
        let lent = once_pending(|| drop(first), pool.alloc(LEN)).await.unwrap();
        link.send(&lent.freeze()).unwrap();
        let give_back = || link.send("give it back").unwrap();
        let lent = once_pending(give_back, pool.alloc_aligned(LEN, LEN)).await.unwrap();
        assert_eq!(lent.as_ptr().addr() % LEN, 0);
        link.send(&lent.freeze()).unwrap();
        link.recv().unwrap();
        once_pending(|| child.kill(), pool.alloc(LEN)).await.unwrap();
    });
}

#[test]
fn a_borrower_that_is_new_since_the_wait_began_is_watched_too() {
    let borrower = role("borrower", |_| {
        let mut link = Link::from_parent().unwrap();
        let _kept = link.recv().unwrap();
        link.send("kept").unwrap();
        park();
    });
    let (mut link, child) = borrower.link("");
    run(async {
        let pool = pool_of(1);
        let (buffer, mut waiting) = (pool.alloc(LEN).await.unwrap(), pin!(pool.alloc(LEN)));
        assert!(cancel_after(1, &mut waiting).await.is_none());
        link.send(&buffer.freeze()).unwrap();
        link.recv().unwrap();
        once_pending(|| child.kill(), waiting).await.unwrap();
    });
}

#[test]
fn limits_and_timeouts_are_those_of_the_blocking_pool() {
    run(async {
        let brief = Duration::from_millis(2);
        let pool = Pool::new_with(&Config::new().pool_limit(2 * LEN).timeout(brief)).unwrap();
        let (mut one, _other) = (pool.alloc(LEN).await.unwrap(), pool.try_alloc(LEN).unwrap());
        fails(pool.alloc(1).await, ErrorKind::TimedOut, &["pool_limit"]);
        fails(pool.alloc_timeout(1, brief).await, ErrorKind::TimedOut, &["pool_limit"]);
        fails(pool.resize(&mut one, LEN + 1).await, ErrorKind::TimedOut, &["pool_limit"]);
        assert_eq!(kind(pool.alloc_timeout(1, Duration::ZERO).await), ErrorKind::WouldBlock);
        assert_eq!(kind(pool.try_alloc(1)), ErrorKind::WouldBlock);
        assert_eq!(kind(pool.alloc(3 * LEN).await), ErrorKind::TooLarge);
        assert_eq!(kind(pool.alloc_aligned(1, 3).await), ErrorKind::InvalidInput);
        let unlimited = Pool::new().unwrap();
        fails(unlimited.resize(&mut one, 1).await, ErrorKind::InvalidInput, &["another pool"]);
        assert_eq!(unlimited.alloc(100 * LEN).await.unwrap().len(), 100 * LEN);
    });
}

#[test]
fn a_buffer_grows_once_there_is_room() {
    run(async {
        let pool = pool_of(2);
        let (other, mut buffer) = (pool.try_alloc(LEN).unwrap(), pool.try_alloc(LEN).unwrap());
        buffer.copy_from_slice(&pattern(1, LEN));
        once_pending(|| drop(other), pool.resize(&mut buffer, 2 * LEN)).await.unwrap();
        assert!(buffer[..LEN] == *pattern(1, LEN) && buffer.len() == 2 * LEN);
    });
}

#[test]
fn a_large_request_holds_up_no_small_one_and_a_cancelled_one_passes_its_turn_on() {
    run(async {
        let pool = pool_of(2);
        let (one, other) = (pool.try_alloc(LEN).unwrap(), pool.try_alloc(LEN).unwrap());
        let large = tokio::spawn({
            let pool = pool.clone();
            async move { pool.alloc(2 * LEN).await.unwrap().len() }
        });
        yield_now().await;
        let small = once_pending(|| drop(one), pool.alloc(LEN)).await.unwrap();
        assert!(cancel_after(1, pool.alloc(1)).await.is_none());
        assert!(!large.is_finished());
        drop((small, other));
        assert_eq!(large.await.unwrap(), 2 * LEN);
    });
}

#[test]
fn a_wait_sleeps_and_a_cancelled_one_keeps_nothing_of_its_borrowers() {
    let borrower = role("borrower", |_| {
        let mut link = Link::from_parent().unwrap();
        let _kept = link.recv().unwrap();
        link.send("kept").unwrap();
        park();
    });
    alone(|| {
        run(async {
            let (pool, mut polls) = (pool_of(1), 0);
            let before = holdings();
            let (mut link, child) = borrower.link("");
            link.send(&frozen(pool.as_blocking(), &[1; LEN])).unwrap();
            link.recv().unwrap();
            let mut waiting = Box::pin(pool.alloc(LEN));
            let counted = poll_fn(|context| {
                polls += 1;
                waiting.as_mut().poll(context)
            });
            assert!(tokio::time::timeout(Duration::from_millis(100), counted).await.is_err());
            assert!(polls < 10, "{polls} polls");
            drop((waiting, link));
            child.kill();
            pool.trim();
            assert_eq!(holdings(), before);
        });
    });
}

/// Each of them can take the pool's one wake-up from the others.
#[test]
fn tasks_of_two_runtimes_and_threads_share_a_pool_that_has_room_for_few() {
    const ROUNDS: usize = 150;
    let sink = role("sink", |_| {
        let mut link = Link::from_parent().unwrap();
        while let Ok(message) = link.recv() {
            assert!(message.is_lent() && message.iter().all(|&byte| byte == message[0]));
        }
    });
    let pool = fastbox::Pool::new_with(&Config::new().pool_limit(2 * LEN)).unwrap();
    let tasks = async || {
        let (pool, mut tasks) = (Pool::try_from(pool.clone()).unwrap(), JoinSet::new());
        let (buffers, received) = std::sync::mpsc::channel();
        for seed in 0..3 {
            let (pool, buffers, mut random) = (pool.clone(), buffers.clone(), Random(seed));
            tasks.spawn(async move {
                for round in 0..ROUNDS {
                    let len = LEN * (1 + random.below(2));
                    let mut buffer = despite_cancels!(random, pool.alloc(len)).unwrap();
                    buffer.fill(round as u8);
                    buffers.send(buffer.freeze()).unwrap();
                }
            });
        }
        (tasks, received)
    };
    let mut links = [(); 4].map(|()| sink.link(""));
    let [(first, _), (second, _), threads @ ..] = &mut links;
    let mut builders = [Builder::new_current_thread(), Builder::new_multi_thread()];
    std::thread::scope(|scope| {
        for (link, builder) in [first, second].into_iter().zip(&mut builders) {
            scope.spawn(|| {
                run_on(builder, async {
                    let (tasks, buffers) = tasks().await;
                    scope.spawn(move || {
                        buffers.iter().for_each(|buffer| link.send(&buffer).unwrap())
                    });
                    tasks.join_all().await;
                });
            });
        }
        for (link, _) in threads {
            scope.spawn(|| {
                for round in 0..ROUNDS {
                    let began = std::time::Instant::now();
                    let mut buffer = pool.alloc_timeout(LEN, PATIENCE).unwrap();
                    assert!(began.elapsed() < PATIENCE, "a wake-up was lost");
                    buffer.fill(round as u8);
                    link.send(&buffer.freeze()).unwrap();
                }
            });
        }
    });
    for (link, child) in links {
        drop(link);
        child.succeeds();
    }
    assert_eq!(pool.stats().buffers(), 0);
}
