//! Byte streams, blocking and async, each as the other's peer.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::time::Duration;

use fastbox::{ByteStream, Link, Pool};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::common::*;
use crate::{despite_cancels, run, sleepy};

const LEN: usize = 3_000_000;

fn some_length(random: &mut Random) -> usize {
    let longest = [2, 100, 9_000, 400_000][random.below(4)];
    1 + random.below(longest)
}

/// A start of `bytes`, in up to 40 slices of which some are empty.
fn slices<'a>(random: &mut Random, bytes: &'a [u8]) -> Vec<IoSlice<'a>> {
    let start = &bytes[..some_length(random).min(bytes.len())];
    let pieces = start.chunks(start.len().div_ceil(1 + random.below(20)));
    pieces.flat_map(|piece| [IoSlice::new(&[]), IoSlice::new(piece)]).collect()
}

fn async_stream(link: Link) -> fastbox::tokio::ByteStream {
    fastbox::tokio::Link::try_from(link).unwrap().into()
}

#[test]
fn async_reads_and_writes_of_any_size_survive_cancels() {
    let echo = role("echo", |_| {
        let stream = ByteStream::from(Link::from_parent_with(&sleepy()).unwrap());
        let (mut writer, mut reader) = stream.split();
        io::copy(&mut reader, &mut writer).unwrap();
        writer.write_all(b"after the end").unwrap();
    });
    run(async {
        let (link, child) = echo.link_with("", &sleepy());
        let ((mut writer, mut reader), bytes) = (async_stream(link).split(), pattern(1, LEN));
        let writing = async {
            let (mut random, mut rest) = (Random(1), &bytes[..]);
            while !rest.is_empty() {
                let slices = slices(&mut random, rest);
                rest = &rest[despite_cancels!(random, writer.write_vectored(&slices)).unwrap()..];
            }
            writer.shutdown().await.unwrap();
            assert_eq!(writer.write(b"more").await.unwrap_err().kind(), ErrorKind::BrokenPipe);
        };
        let reading = async {
            let (mut random, mut all) = (Random(2), Vec::new());
            loop {
                let mut buffer = vec![0; some_length(&mut random)];
                match despite_cancels!(random, reader.read(&mut buffer)).unwrap() {
                    0 => break all,
                    len => all.extend(&buffer[..len]),
                }
            }
        };
        let ((), echoed) = tokio::join!(writing, reading);
        assert!(echoed.split_at(LEN) == (&bytes, b"after the end"));
        child.succeeds();
    });
}

#[test]
fn blocking_reads_and_writes_of_any_size_arrive_in_order() {
    let reverse = role("reverse", |_| {
        run(async {
            let (mut stream, mut all) = (async_stream(Link::from_parent().unwrap()), Vec::new());
            stream.read_to_end(&mut all).await.unwrap();
            all.reverse();
            stream.write_all(&all).await.unwrap();
        })
    });
    let (link, child) = reverse.link_with("", &sleepy());
    let (mut stream, mut random, bytes) = (ByteStream::from(link), Random(3), pattern(2, LEN));
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        rest = &rest[stream.write_vectored(&slices(&mut random, rest)).unwrap()..];
    }
    stream.shutdown().unwrap();
    let mut expected: Vec<u8> = bytes.into_iter().rev().collect();
    let mut rest = &mut expected[..];
    while !rest.is_empty() {
        let mut buffer = vec![0; some_length(&mut random)];
        let len = stream.read(&mut buffer).unwrap();
        assert!(len > 0 && buffer[..len] == rest[..len]);
        rest = &mut rest[len..];
    }
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    child.succeeds();
}

#[test]
fn a_death_is_a_reset_after_the_last_byte_and_not_an_end() {
    let dying = role("dying", |_| {
        let mut stream = ByteStream::from(Link::from_parent().unwrap());
        stream.write_all(b"last words").unwrap();
        std::process::exit(0)
    });
    let (mut all, (link, _child)) = (Vec::new(), dying.link(""));
    let end = ByteStream::from(link).read_to_end(&mut all).unwrap_err();
    assert_eq!((end.kind(), &all[..]), (ErrorKind::ConnectionReset, &b"last words"[..]));
    run(async {
        let (mut all, (link, _child)) = (Vec::new(), dying.link(""));
        let mut stream = async_stream(link);
        let end = stream.read_to_end(&mut all).await.unwrap_err();
        assert_eq!((end.kind(), &all[..]), (ErrorKind::ConnectionReset, &b"last words"[..]));
        let end = tokio::io::copy(&mut tokio::io::repeat(0), &mut stream).await.unwrap_err();
        assert_eq!(end.kind(), ErrorKind::ConnectionReset);
    });
}

#[test]
fn any_messages_read_as_bytes_and_an_empty_one_is_not_the_end() {
    let (mut link, peer) = Link::pair().unwrap();
    let (mut stream, long) = (ByteStream::from(peer), pattern(3, 100_000));
    link.send("").unwrap();
    link.send((b"head", &frozen(&Pool::new().unwrap(), &long))).unwrap();
    link.send("").unwrap();
    link.send(&long).unwrap();
    drop(link);
    assert_eq!(stream.read(&mut []).unwrap(), 0);
    let mut all = Vec::new();
    stream.read_to_end(&mut all).unwrap();
    assert!(all == [b"head", &long[..], &long].concat());
    assert_eq!(stream.write(b"x").unwrap_err().kind(), ErrorKind::BrokenPipe);
}

#[test]
fn a_timeout_ends_a_read_or_a_write_and_loses_nothing() {
    let (left, right) = Link::pair_with(&sleepy()).unwrap();
    let (mut left, (_, mut reader)) = (ByteStream::from(left), ByteStream::from(right).split());
    let mut written = 0;
    for (millis, end) in [(0, ErrorKind::WouldBlock), (5, ErrorKind::TimedOut)] {
        reader.set_timeout(Duration::from_millis(millis));
        left.set_timeout(Duration::from_millis(millis));
        assert_eq!(reader.read(&mut [0]).unwrap_err().kind(), end);
        assert!(reader.arm());
        let error = loop {
            match left.write(&[7; 20_000]) {
                Ok(len) => written += len,
                Err(error) => break error,
            }
        };
        assert_eq!(error.kind(), end);
        reader.read_exact(&mut vec![0; std::mem::take(&mut written) - 1]).unwrap();
        assert!(!reader.arm(), "a byte is left over");
        reader.read_exact(&mut [0]).unwrap();
    }
}
