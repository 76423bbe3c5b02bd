//! Messages over an async link.

use std::time::Duration;

use fastbox::tokio::Link;
use fastbox::{Config, ErrorKind, Pool};
use futures_util::{SinkExt, StreamExt, stream};
use tokio::runtime::Builder;

use crate::common::*;
use crate::{cancel_after, despite_cancels, message, run, run_on, sleepy};

const COUNT: u64 = 600;

/// Blocking sends stream their fragments, so a receive can be dropped inside a message.
fn blocking_echo(_: &str) {
    let mut link = fastbox::Link::from_parent_with(&sleepy()).unwrap();
    while let Ok(message) = link.recv() {
        link.send(&message).unwrap();
    }
}

async fn spawn(role: &Role, config: &Config) -> (Link, Process) {
    let (link, child) = Link::spawn_with(role.command(""), config).await.unwrap();
    (link, Process(child))
}

/// Returns how many messages it took.
fn fill(link: &mut Link) -> usize {
    (0..).take_while(|_| link.try_send(&[0; 4000]).is_ok()).count()
}

async fn echoes_despite_cancels(echo: Role, config: Config) {
    let (link, child) = spawn(&echo, &config).await;
    let (mut sender, mut receiver) = link.split();
    let sending = tokio::spawn(async move {
        let mut random = Random(1);
        for number in 0..COUNT {
            despite_cancels!(random, sender.send((number as u8, &message(number)))).unwrap();
        }
    });
    let receiving = tokio::spawn(async move {
        let (mut random, mut buffer) = (Random(2), vec![0; 200_000]);
        for number in 0..COUNT {
            let preview = despite_cancels!(random, receiver.peek()).unwrap();
            assert_eq!(preview.tag(), number as u8);
            let bytes = match number % 3 {
                0 => despite_cancels!(random, receiver.recv()).unwrap().to_vec(),
                1 => despite_cancels!(random, receiver.recv_with(|it| it.to_vec())).unwrap(),
                _ => {
                    let len = despite_cancels!(random, receiver.recv_into(&mut buffer)).unwrap();
                    buffer[..len].to_vec()
                }
            };
            assert!(bytes == message(number), "message {number}");
        }
        assert_eq!(kind(receiver.recv().await), ErrorKind::Closed);
    });
    tokio::try_join!(sending, receiving).unwrap();
    child.succeeds();
}

#[test]
fn dropped_futures_lose_and_double_nothing() {
    run(echoes_despite_cancels(role("echo", blocking_echo), sleepy()));
}

#[test]
fn dropped_futures_lose_nothing_on_several_threads() {
    let test = echoes_despite_cancels(role("echo", blocking_echo), sleepy());
    run_on(Builder::new_multi_thread().worker_threads(3), test);
}

#[test]
fn dropped_futures_lose_nothing_while_they_linger() {
    run(echoes_despite_cancels(role("echo", blocking_echo), Config::new().fifo_size(64 << 10)));
}

#[test]
fn a_stream_is_forwarded_into_a_sink() {
    let echo = role("echo", |_| {
        run(async {
            let (sender, receiver) = Link::from_parent_with(&sleepy()).await.unwrap().split();
            receiver.forward(sender).await.unwrap();
        })
    });
    run(async {
        let (link, child) = spawn(&echo, &sleepy()).await;
        let (mut sender, receiver) = link.split();
        let messages = stream::iter(0..COUNT).map(|number| Ok(message(number)));
        let echoes = receiver.map(|echo| echo.unwrap().to_vec()).collect::<Vec<_>>();
        let (sent, echoes) = tokio::join!(messages.forward(&mut sender), echoes);
        sent.unwrap();
        assert!(echoes.into_iter().eq((0..COUNT).map(message)));
        fails(sender.send("more").await, ErrorKind::Closed, &["shut down"]);
        child.succeeds();
    });
}

#[test]
fn a_send_waits_behind_the_item_that_the_sink_keeps() {
    run(async {
        let (mut left, mut right) = Link::pair_with(&sleepy()).unwrap();
        let full = fill(&mut left);
        left.feed(vec![1; 4000]).await.unwrap();
        assert_eq!(kind(left.try_send("short")), ErrorKind::WouldBlock);
        let receiving = (&mut right).skip(full).take(2).map(|it| it.unwrap().to_vec());
        let (sent, last) = tokio::join!(left.send("short"), receiving.collect::<Vec<_>>());
        sent.unwrap();
        assert_eq!(last, [&[1; 4000][..], b"short"]);
    });
}

#[test]
fn a_writer_made_from_a_sink_is_not_flushed_while_it_keeps_an_item() {
    run(async {
        let (mut left, _right) = Link::pair_with(&sleepy()).unwrap();
        fill(&mut left);
        left.feed(vec![1; 4000]).await.unwrap();
        let mut stream = fastbox::tokio::ByteStream::from(left);
        let flushing = tokio::io::AsyncWriteExt::flush(&mut stream);
        assert!(crate::cancel_after(1, flushing).await.is_none());
    });
}

#[test]
fn a_death_comes_after_the_last_message_and_ends_the_stream() {
    let flood = role("flood", |_| {
        let mut link = fastbox::Link::from_parent_with(&sleepy()).unwrap();
        for number in 0.. {
            link.send(&message(number)).unwrap();
        }
    });
    run(async {
        for round in 0..8 {
            let (mut link, child) = spawn(&flood, &sleepy()).await;
            let (mut child, mut number) = (Some(child), 0);
            let end = loop {
                if let Some(child) = child.take_if(|_| number == round * 7) {
                    child.kill();
                }
                match link.next().await.unwrap() {
                    Ok(received) => assert!(*received == message(number)),
                    Err(end) => break end,
                }
                number += 1;
            };
            assert_eq!(end.kind(), ErrorKind::PeerDied);
            assert!(link.next().await.is_none());
            assert_eq!(kind(link.recv().await), ErrorKind::PeerDied);
        }
    });
}

#[test]
fn a_death_wakes_both_sleeping_halves() {
    let idle = role("idle", |_| {
        let _link = fastbox::Link::from_parent().unwrap();
        park()
    });
    run(async {
        let (mut link, child) = spawn(&idle, &sleepy()).await;
        fill(&mut link);
        let (mut sender, mut receiver) = link.split();
        let sending = tokio::spawn(async move { kind(sender.send(&[0; 4000]).await) });
        let receiving = tokio::spawn(async move { kind(receiver.recv().await) });
        tokio::task::yield_now().await;
        child.kill();
        let ends = tokio::try_join!(sending, receiving).unwrap();
        assert_eq!(ends, (ErrorKind::PeerDied, ErrorKind::PeerDied));
    });
}

/// The two are one edge, and one read of the socket finds only the bell.
#[test]
fn a_death_right_behind_a_bell_is_noticed() {
    let last_words = role("last words", |_| {
        let mut link = fastbox::Link::from_parent().unwrap();
        link.recv().unwrap();
        link.send("bye").unwrap();
        std::process::exit(0)
    });
    run(async {
        let (mut link, child) = spawn(&last_words, &sleepy()).await;
        assert!(cancel_after(1, link.recv()).await.is_none());
        link.send("go").await.unwrap();
        child.succeeds();
        tokio::task::yield_now().await;
        assert_eq!(&*link.recv().await.unwrap(), b"bye");
        assert_eq!(kind(link.recv().await), ErrorKind::PeerDied);
    });
}

#[test]
fn timeouts_end_waits_and_send_nothing() {
    run(async {
        let (mut left, mut right) = Link::pair().unwrap();
        let full = fill(&mut left);
        let moment = Duration::from_millis(5);
        for (timeout, end) in
            [(Duration::ZERO, ErrorKind::WouldBlock), (moment, ErrorKind::TimedOut)]
        {
            assert_eq!(kind(left.recv_timeout(timeout).await), end);
            assert_eq!(kind(left.send_timeout(&[1; 4000], timeout).await), end);
        }
        drop(left);
        assert_eq!((&mut right).count().await, full);
    });
}

#[test]
fn reservations_and_loans_wait_for_room() {
    run(async {
        let (mut left, mut right) = Link::pair_with(&sleepy()).unwrap();
        let buffer = frozen(&Pool::new().unwrap(), &pattern(1, 100_000));
        let full = fill(&mut left);
        let sending = async {
            let mut place = left.reserve(4000).await?;
            place.fill(7);
            place.commit()?;
            left.send(&buffer).await
        };
        let receiving = (&mut right).skip(full).take(2).map(Result::unwrap).collect::<Vec<_>>();
        let (sent, last) = tokio::join!(sending, receiving);
        sent.unwrap();
        assert!(*last[0] == [7; 4000] && last[1].is_lent() && *last[1] == *buffer);
    });
}

#[test]
fn halves_leave_one_runtime_and_join_another() {
    let (sender, receiver) = run(async {
        let (left, right) = Link::pair().unwrap();
        (left.split().0.into_blocking(), right.split().1.into_blocking())
    });
    run(async {
        let mut sender = fastbox::tokio::Sender::try_from(sender).unwrap();
        let mut receiver = fastbox::tokio::Receiver::try_from(receiver).unwrap();
        let (received, sent) = tokio::join!(receiver.recv(), sender.send("moved"));
        sent.unwrap();
        assert_eq!(&*received.unwrap(), b"moved");
    });
}
