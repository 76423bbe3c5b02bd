//! Channels of serde types, and halves as fields.

use fastbox::typed::mpmc::{self, Receiver, Sender};
use fastbox::{ErrorKind, typed};
use serde::{Deserialize, Serialize};

use crate::common::{PATIENCE, fails, kind, role, unique_name};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Task {
    id: u32,
    text: String,
}

#[test]
fn a_half_of_another_type_is_refused_and_those_that_agree_are_unharmed() {
    let sends = role("sends", |name| {
        fails(
            Sender::<(u32, u32)>::connect(name),
            ErrorKind::TypeMismatch,
            &["the channel carries", "Task", "String"],
        );
        let sender = Sender::connect(name).unwrap();
        sender.send(&Task { id: 1, text: "long ".repeat(5000) }).unwrap();
        sender.into_untyped().send(&[0xff]).unwrap();
    });
    let name = unique_name();
    let receiver = Receiver::<Task>::bind(&name).unwrap();
    sends.start(&name).succeeds();
    assert_eq!(
        kind(Receiver::<u32>::from_fds(receiver.to_fds().unwrap())),
        ErrorKind::TypeMismatch
    );
    drop(receiver.try_take().unwrap());
    let job = receiver.reopen().unwrap().try_take().unwrap();
    assert_eq!((job.id, job.text.len(), job.attempt()), (1, 25_000, 2));
    job.done();
    assert_eq!(kind(receiver.try_take()), ErrorKind::Corrupt);
    assert_eq!(kind(receiver.try_recv()), ErrorKind::WouldBlock);
}

#[test]
fn iterators_go_on_after_a_message_that_does_not_decode() {
    let filled = || {
        let (sender, receiver) = mpmc::channel::<bool>().unwrap();
        let sender = sender.into_untyped();
        sender.send("junk").and_then(|()| sender.send(&[1])).unwrap();
        (sender, receiver)
    };
    let kinds = |items: &mut dyn Iterator<Item = fastbox::Result<bool>>| {
        items.map(|item| item.map_err(|error| error.kind())).collect::<Vec<_>>()
    };
    let expected = [Err(ErrorKind::Corrupt), Ok(true)];
    let (_open, receiver) = filled();
    assert_eq!(kinds(&mut receiver.try_iter()), expected);
    let (_, receiver) = filled();
    assert_eq!(kinds(&mut receiver.iter()), expected);
    let (_, receiver) = filled();
    let finish = |job: mpmc::Job<bool>| {
        let value = *job;
        job.done();
        value
    };
    assert_eq!(kinds(&mut receiver.jobs().map(|job| job.map(finish))), expected);
}

#[test]
fn halves_are_fields_of_a_typed_message() {
    #[derive(Serialize, Deserialize)]
    struct Setup {
        tasks: Receiver<Task>,
        lengths: Sender<(u32, usize)>,
    }
    let works = role("works", |_| {
        let setup = typed::Link::<(), Setup>::from_parent().unwrap().recv().unwrap();
        for job in setup.tasks.jobs().map(Result::unwrap) {
            setup.lengths.send(&(job.id, job.text.len())).unwrap();
            job.done();
        }
    });
    let ((sender, tasks), (lengths, receiver)) =
        (mpmc::channel().unwrap(), mpmc::channel().unwrap());
    let (link, mut child) = typed::Link::<Setup, ()>::spawn(works.command("")).unwrap();
    link.send(&Setup { tasks, lengths }).unwrap();
    sender.send(&Task { id: 4, text: "four".into() }).unwrap();
    drop(sender);
    assert_eq!(receiver.iter().map(Result::unwrap).collect::<Vec<_>>(), [(4, 4)]);
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_type_may_contain_a_half_of_itself_but_a_channel_carries_no_half() {
    #[derive(Serialize, Deserialize)]
    struct Node(Option<Sender<Node>>);
    let ((sender, receiver), (link, mut peer)) =
        (mpmc::channel().unwrap(), typed::channel().unwrap());
    let node = Node(Some(sender.clone()));
    fails(sender.send(&node), ErrorKind::InvalidInput, &["mpmc::Sender", "links"]);
    link.send(&node).unwrap();
    peer.recv().unwrap().0.unwrap().send(&Node(None)).unwrap();
    assert!(receiver.recv_timeout(PATIENCE).unwrap().0.is_none());
}

#[tokio::test]
async fn tasks_have_the_same_checks() {
    use fastbox::tokio::typed::mpmc::{Receiver, Sender};
    let name = unique_name();
    let receiver = Receiver::<u64>::bind(&name).unwrap();
    assert_eq!(kind(Sender::<String>::connect(&name).await), ErrorKind::TypeMismatch);
    let worker = receiver.clone();
    let taking = tokio::spawn(async move { worker.take().await.map(|job| *job) });
    tokio::spawn(async move { Sender::connect(&name).await?.send(&7_u64).await })
        .await
        .unwrap()
        .unwrap();
    assert_eq!(taking.await.unwrap().unwrap(), 7);
    assert_eq!(receiver.recv().await.unwrap(), 7);
}
