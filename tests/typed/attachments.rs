//! Buffers and descriptors as fields of values.

use std::collections::BTreeMap;
use std::io::{PipeWriter, Write, pipe, read_to_string};
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastbox::ErrorKind::{Closed, Corrupt, InvalidInput, TooLarge, WouldBlock};
use fastbox::tokio::typed as async_typed;
use fastbox::typed::{self, Fd, Link, Receiver, Sender, rpc};
use fastbox::{Buf, Config, Parcel, Pool};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize, Serializer};

use crate::block_on;
use crate::common::*;

#[derive(Debug, Serialize, Deserialize)]
struct Frame {
    number: u64,
    planes: Vec<Buf>,
    extras: BTreeMap<String, Option<Buf>>,
    /// The files in which the sender has made the planes.
    inodes: Vec<u64>,
    /// The last holder writes the frame's number here.
    receipt: Fd,
}

const PLANE: usize = 100_000;

fn frame(pool: &Pool, number: u64, receipt: &PipeWriter) -> Frame {
    let planes = [0, 1, 2].map(|seed| frozen(pool, &pattern(number + seed, PLANE)));
    let inodes = planes.iter().map(|plane| inode_of(plane)).collect();
    let [first, second, third] = planes;
    let extras = [("none".to_owned(), None), ("x".repeat(300), Some(third))].into();
    let receipt = Fd::new(receipt.try_clone().unwrap());
    Frame { number, planes: vec![first, second], extras, inodes, receipt }
}

fn acknowledge(frame: Frame) {
    let planes: Vec<_> = frame.planes.iter().chain(frame.extras.values().flatten()).collect();
    assert!(planes.iter().map(|plane| inode_of(plane)).eq(frame.inodes), "a plane is a copy");
    for (plane, seed) in planes.into_iter().zip(frame.number..) {
        assert!(**plane == pattern(seed, PLANE));
    }
    write!(PipeWriter::from(frame.receipt.into_inner()), "{} ", frame.number).unwrap();
}

/// The file that is mapped where these bytes lie. The heap has the number 0.
fn inode_of(bytes: &[u8]) -> u64 {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let inode = maps.lines().find_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let (start, end) = fields[0].split_once('-').unwrap();
        let [start, end] = [start, end].map(|it| usize::from_str_radix(it, 16).unwrap());
        (start..end).contains(&bytes.as_ptr().addr()).then(|| fields[4].parse().unwrap())
    });
    inode.unwrap()
}

#[test]
fn a_frame_goes_through_two_stages_without_a_copy_and_returns_to_its_pool() {
    let last = role("last", |_| {
        let frames = Link::<(), Frame>::from_parent_checked().unwrap().split().1;
        frames.for_each(|frame| acknowledge(frame.unwrap()));
    });
    let middle = role("middle", |_| {
        let frames = Link::<(), Frame>::from_parent_checked().unwrap().split().1;
        let (onward, child) = Link::<Frame, ()>::spawn_checked(last.command("")).unwrap();
        frames.for_each(|frame| onward.send(&frame.unwrap()).unwrap());
        drop(onward);
        Process(child).succeeds();
    });
    let (link, child) = Link::<Frame, ()>::spawn_checked(middle.command("")).unwrap();
    // There is room for few frames, so most must reuse the memory of earlier ones.
    let pool = Pool::new_with(&Config::new().pool_limit(2 << 20)).unwrap();
    let (receipts, writer) = pipe().unwrap();
    (0..40).for_each(|number| link.send(&frame(&pool, number, &writer)).unwrap());
    drop((link, writer));
    let expected: String = (0..40).map(|number| format!("{number} ")).collect();
    assert_eq!(read_to_string(receipts).unwrap(), expected);
    Process(child).succeeds();
}

#[test]
fn an_async_link_carries_them_also_when_its_sink_must_keep_a_value() {
    let viewer = role("viewer", |_| {
        block_on(async {
            let mut link = async_typed::Link::<(), Option<Frame>>::from_parent().await.unwrap();
            // The end of its input says that the parent's sink holds a frame.
            read_to_string(std::io::stdin()).unwrap();
            while let Some(frame) = link.next().await {
                frame.unwrap().into_iter().for_each(acknowledge);
            }
        })
    });
    let (mut command, pool) = (viewer.command(""), Pool::new().unwrap());
    command.stdin(std::process::Stdio::piped());
    let (receipts, writer) = pipe().unwrap();
    let child = block_on(async {
        let config = Config::new().fifo_size(16 << 10);
        let spawning = async_typed::Link::<Option<Frame>, ()>::spawn_with(command, &config);
        let (mut link, mut child) = spawning.await.unwrap();
        link.send(&Some(frame(&pool, 0, &writer))).await.unwrap();
        while link.try_send(&None).is_ok() {}
        let frames = stream::iter(1..4).map(|number| Ok(Some(frame(&pool, number, &writer))));
        let mut sending = frames.forward(link);
        assert!(futures_util::FutureExt::now_or_never(&mut sending).is_none());
        child.stdin = None;
        sending.await.unwrap();
        child
    });
    drop(writer);
    assert_eq!(read_to_string(receipts).unwrap(), "0 1 2 3 ");
    Process(child).succeeds();
}

#[test]
fn requests_replies_and_parts_carry_them() {
    let server = role("server", |name| {
        let mut server = rpc::Server::<Frame, Frame>::bind(name).unwrap();
        loop {
            let (frame, mut responder) = server.recv().unwrap().into_parts();
            if frame.number % 2 == 1 {
                responder.send_part(&frame).unwrap();
            }
            responder.reply(&frame).unwrap();
        }
    });
    let (name, pool) = (unique_name(), Pool::new().unwrap());
    let server = server.start(&name);
    let (receipts, writer) = pipe().unwrap();
    let client = rpc::Client::<Frame, Frame>::connect_timeout(&name, PATIENCE).unwrap();
    acknowledge(client.call(&frame(&pool, 0, &writer)).unwrap());
    client.start(&frame(&pool, 1, &writer)).unwrap().for_each(|part| acknowledge(part.unwrap()));
    block_on(async {
        let client = async_typed::rpc::Client::<Frame, Frame>::connect(&name).await.unwrap();
        let request = frame(&pool, 2, &writer);
        let call = tokio::spawn(async move { client.call(&request).await });
        acknowledge(call.await.unwrap().unwrap());
    });
    drop((server, writer));
    assert_eq!(read_to_string(receipts).unwrap(), "0 1 1 2 ");
}

#[test]
fn another_format_gets_an_error_that_says_why() {
    let buffer = frozen(&Pool::new().unwrap(), b"bytes");
    let fd = Fd::new(pipe().unwrap().0);
    for (error, name) in [
        (serde_json::to_string(&[buffer]).unwrap_err(), "type Buf"),
        (serde_json::to_string(&fd).unwrap_err(), "type Fd"),
        (serde_json::from_str::<Buf>("\"bytes\"").unwrap_err(), "type Buf"),
        (serde_json::from_str::<Fd>("[0, 1]").unwrap_err(), "type Fd"),
    ] {
        let text = error.to_string();
        assert!(text.contains(name) && text.contains("typed links"), "{text}");
    }
}

#[test]
fn a_topic_refuses_them_and_goes_on() {
    use typed::topic::{Delivery, Publisher, Subscriber};

    let (name, buffer) = (unique_name(), frozen(&Pool::new().unwrap(), b"bytes"));
    let mut subscriber = Subscriber::<Option<Buf>>::open(&name, Delivery::Every).unwrap();
    let mut publisher = Publisher::<Option<Buf>>::open(&name).unwrap();
    fails(publisher.send(&Some(buffer)), InvalidInput, &["type Buf", "typed links and calls"]);
    publisher.send(&None).unwrap();
    assert!(subscriber.recv().unwrap().is_none());
}

#[test]
fn a_field_without_its_attachment_is_corrupt_and_the_channel_goes_on() {
    let (mut plain, link) = fastbox::Link::pair().unwrap();
    let mut link = Link::<(Buf, Buf)>::from(link);
    let (buffer, fd) = (frozen(&Pool::new().unwrap(), b"bytes"), pipe().unwrap().0);
    let both = [(&buffer).into(), (&buffer).into()];
    plain.send(&[0, 1, 1, 1]).unwrap();
    plain.send(Parcel::new(&[0, 1, 1, 1], &[both[0], fd.as_fd().into()])).unwrap();
    let nonsense = [[0, 1, 0, 1], [0, 1, 2, 1], [0, 2, 0, 0], [0, 1, 1, 9]];
    nonsense.iter().for_each(|places| plain.send(Parcel::new(places, &both)).unwrap());
    plain.send(Parcel::new(&[1, 1, 0, 1], &both)).unwrap();
    for _ in 0..2 + nonsense.len() {
        fails(link.recv(), Corrupt, &["lacks the buffer or descriptor", "goes on"]);
    }
    assert_eq!(&*link.recv().unwrap().1, b"bytes");
}

/// A field whose `Serialize` does something else first.
struct Meddler<'a>(&'a dyn Fn() -> Result<(), &'static str>);

impl Serialize for Meddler<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0().map_err(serde::ser::Error::custom)?;
        serializer.serialize_unit()
    }
}

fn unchecked_channel<S, R>() -> (Sender<S>, Receiver<R>) {
    let (one, other) = fastbox::Link::pair().unwrap();
    (one.split().0.into(), other.split().1.into())
}

#[test]
fn a_send_that_fails_or_panics_keeps_no_descriptor() {
    let (refuse, panic) = (|| Err("no"), || panic!("this is expected"));
    let (sender, mut receiver) = unchecked_channel::<(Vec<Fd>, Meddler<'_>), ()>();
    let (reader, writer) = pipe().unwrap();
    let fds = |count| (0..count).map(|_| Fd::new(writer.try_clone().unwrap())).collect();
    assert_eq!(kind(sender.send(&(fds(1), Meddler(&refuse)))), InvalidInput);
    catch_unwind(AssertUnwindSafe(|| sender.send(&(fds(1), Meddler(&panic))))).unwrap_err();
    assert!(serde_json::to_string(&fds(1)).is_err());
    fails(sender.send(&(fds(129), Meddler(&|| Ok(())))), TooLarge, &["128"]);
    assert_eq!(kind(receiver.try_recv()), WouldBlock);
    drop(receiver);
    assert_eq!(kind(sender.send(&(fds(1), Meddler(&|| Ok(()))))), Closed);
    drop(writer);
    assert_eq!(read_to_string(reader).unwrap(), "");
}

#[test]
fn a_send_from_within_a_serialize_has_attachments_of_its_own() {
    let pool = Pool::new().unwrap();
    let (inner, mut inner_receiver) = typed::channel::<Buf>().unwrap();
    let send = || inner.send(&frozen(&pool, b"inner")).map_err(|_| "it failed");
    let (outer, mut receiver) = unchecked_channel::<(Buf, Meddler<'_>, Buf), (Buf, Buf)>();
    outer.send(&(frozen(&pool, b"first"), Meddler(&send), frozen(&pool, b"last"))).unwrap();
    let (first, last) = receiver.recv().unwrap();
    assert_eq!(
        [&*first, &*last, &*inner_receiver.recv().unwrap()],
        [&b"first"[..], b"last", b"inner"]
    );
}
