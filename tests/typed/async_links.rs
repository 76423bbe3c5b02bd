//! Typed links under tokio.

use std::time::Duration;

use fastbox::ErrorKind::{Closed, Corrupt, PeerDied, TimedOut, TypeMismatch, WouldBlock};
use fastbox::tokio::typed::{Link, Listener, channel};
use fastbox::{Config, typed};
use futures_util::{FutureExt, SinkExt, StreamExt, stream};

use crate::allocations::allocations;
use crate::block_on;
use crate::common::*;

#[test]
fn a_sink_feeds_a_childs_stream_through_full_rings() {
    let worker = role("worker", |_| {
        block_on(async {
            let (lens, texts) = Link::<usize, String>::from_parent().await.unwrap().split();
            texts.map(|text| Ok(text?.len())).forward(lens).await.unwrap();
        })
    });
    let (command, config) = (worker.command(""), Config::new().fifo_size(16 << 10));
    let lens = || (0..2000).chain([5_000_000, 0]);
    block_on(async {
        let (link, child) = Link::<String, usize>::spawn_with(command, &config).await.unwrap();
        let (texts, answers) = link.split();
        let sending =
            tokio::spawn(stream::iter(lens()).map(|len| Ok("x".repeat(len))).forward(texts));
        let answers: Vec<_> = answers.map(Result::unwrap).collect().await;
        assert!(answers.into_iter().eq(lens()));
        sending.await.unwrap().unwrap();
        Process(child).succeeds();
    });
}

#[test]
fn types_are_checked_by_default_and_a_death_is_the_last_item() {
    let client = role("client", |name| {
        fails(block_on(Link::<i64, ()>::connect(name)), TypeMismatch, &["i64", "u64"]);
        let link = typed::Link::<u64, ()>::connect_checked(name).unwrap();
        link.send(&21).unwrap();
        std::process::exit(0)
    });
    let name = unique_name();
    block_on(async {
        let mut listener = Listener::<(), u64>::bind(&name).unwrap();
        assert_eq!(kind(listener.try_accept()), WouldBlock);
        assert_eq!(kind(listener.accept_timeout(Duration::from_millis(1)).await), TimedOut);
        let child = client.start(&name);
        fails(listener.accept().await, TypeMismatch, &["i64", "u64"]);
        let link = listener.next().await.unwrap().unwrap();
        assert_eq!(link.credentials().pid(), Some(child.0.id()));
        let items: Vec<_> = link.map(|item| item.map_err(|end| end.kind())).collect().await;
        assert_eq!(items, [Ok(21), Err(PeerDied)]);
    });
}

#[test]
fn a_child_and_a_socket_are_checked() {
    let child = role("child", |_| assert!(block_on(Link::<u8>::from_parent()).is_err()));
    let command = child.command("");
    block_on(async {
        assert_eq!(kind(Link::<i8>::spawn(command).await), TypeMismatch);
        let (one, other) = tokio::net::UnixStream::pair().unwrap();
        let met = tokio::join!(Link::<u8>::from_socket(one), Link::<i8>::from_socket(other));
        assert_eq!((kind(met.0), kind(met.1)), (TypeMismatch, TypeMismatch));
    });
}

#[test]
fn a_send_that_is_dropped_or_times_out_has_sent_nothing() {
    block_on(async {
        let config = Config::new().fifo_size(16 << 10);
        let (mut link, mut peer) = Link::<[u64; 20]>::pair_with(&config).unwrap();
        let moment = Duration::from_millis(1);
        assert_eq!(kind(peer.recv_timeout(moment).await), TimedOut);
        let full = (0..).take_while(|_| link.try_send(&[1; 20]).is_ok()).count();
        assert_eq!(kind(link.send_timeout(&[2; 20], moment).await), TimedOut);
        assert!(link.send(&[3; 20]).now_or_never().is_none());
        for _ in 0..full {
            assert_eq!(peer.recv().await.unwrap(), [1; 20]);
        }
        assert_eq!(kind(peer.try_recv()), WouldBlock);
        link.into_blocking().send(&[4; 20]).unwrap();
        let mut peer = peer.split().1.into_blocking();
        assert_eq!(peer.recv().unwrap(), [4; 20]);
        assert_eq!(kind(peer.recv()), Closed);
    });
}

#[test]
fn a_stream_goes_on_after_bytes_that_do_not_decode() {
    block_on(async {
        let (mut plain, link) = fastbox::tokio::Link::pair().unwrap();
        plain.send("no bool").await.unwrap();
        plain.send(&[1]).await.unwrap();
        drop(plain);
        let items = Link::<bool>::from(link).map(|item| item.map_err(|error| error.kind()));
        assert_eq!(items.collect::<Vec<_>>().await, [Err(Corrupt), Ok(true)]);
    });
}

#[test]
fn a_short_value_takes_no_allocation() {
    block_on(async {
        let (mut sender, mut receiver) = channel::<u64>().unwrap();
        let mut pass = || {
            sender.send(&1).now_or_never().unwrap().unwrap();
            sender.feed(2).now_or_never().unwrap().unwrap();
            assert_eq!(receiver.recv().now_or_never().unwrap().unwrap(), 1);
            assert_eq!(receiver.next().now_or_never().unwrap().unwrap().unwrap(), 2);
        };
        pass();
        assert_eq!(allocations(pass), 0);
    });
}
