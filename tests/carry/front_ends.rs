//! The same through endpoints, tokio, event loops and threads.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, mpsc};

use fastbox::{Endpoint, ErrorKind, Event, Link, OwnedParcel, Parcel, Pool};
use futures_util::SinkExt;

use crate::common::system::{Watcher, once_asleep, thread_id, until_asleep};
use crate::common::{PATIENCE, Role, alone, kind, pattern, role, unique_name};
use crate::{FRAME, frame, pool_of_one, start_between};

/// Each frame goes out only once the one before has come back through the middle stage.
fn passes_returns_on(middle: &Role) {
    let ((mut to, mut back, _middle), pool) = (start_between(middle), pool_of_one());
    for _ in 0..20 {
        to.send(&frame(&pool)).unwrap();
        let message = back.recv_timeout(PATIENCE).unwrap();
        assert!(message.is_lent() && message == pattern(1, FRAME));
        once_asleep(|| drop(message), || pool.alloc(FRAME)).unwrap();
    }
}

#[test]
fn a_thread_that_was_asleep_already_passes_returns_on() {
    passes_returns_on(&role("middle", |name| {
        let (mut input, mut output) = (Link::from_parent().unwrap(), Link::connect(name).unwrap());
        let ((queue, messages), receiving) = (mpsc::channel::<fastbox::Message>(), thread_id());
        std::thread::spawn(move || {
            for message in messages {
                until_asleep(receiving);
                output.send(&message.into_buf().unwrap()).unwrap();
            }
        });
        while let Ok(message) = input.recv() {
            queue.send(message).unwrap();
        }
    }));
}

#[test]
fn an_event_loop_passes_returns_on() {
    passes_returns_on(&role("middle", |name| {
        let (_, mut input) = Link::from_parent().unwrap().split();
        let (mut output, watcher) =
            (Link::connect(name).unwrap(), Watcher::new(&input, Watcher::TRIGGERS[1]));
        loop {
            match input.try_recv() {
                Ok(message) => output.send(&message.into_buf().unwrap()).unwrap(),
                Err(error) if error.kind() != ErrorKind::WouldBlock => return,
                Err(_) if input.arm() => watcher.sleep(),
                Err(_) => {}
            }
        }
    }));
}

#[test]
fn a_task_passes_returns_on() {
    passes_returns_on(&role("middle", |name| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let mut input = fastbox::tokio::Link::try_from(Link::from_parent().unwrap()).unwrap();
            let mut output = fastbox::tokio::Link::connect(name).await.unwrap();
            while let Ok(message) = input.recv().await {
                output.send(&message.into_buf().unwrap()).await.unwrap();
            }
        });
    }));
}

#[test]
fn a_wait_for_a_pool_passes_returns_on() {
    passes_returns_on(&role("middle", |name| {
        let (mut input, mut output) = (Link::from_parent().unwrap(), Link::connect(name).unwrap());
        let pool = pool_of_one();
        let _all = pool.alloc(FRAME).unwrap();
        for _ in 0..20 {
            output.send(&input.recv().unwrap().into_buf().unwrap()).unwrap();
        }
        pool.alloc(1).unwrap_err();
    }));
}

fn null() -> OwnedFd {
    File::open("/dev/null").unwrap().into()
}

#[test]
fn endpoints_carry_all_three() {
    let middle = role("middle", |name| {
        let mut endpoint = Endpoint::new().unwrap();
        let parent = endpoint.connect(name).unwrap();
        endpoint.send(parent, "here").unwrap();
        while let Ok((_, mut message)) = endpoint.recv() {
            let ([handed], [fd]) =
                (message.take_bufs().try_into().unwrap(), message.take_fds().try_into().unwrap());
            let mut handed = fastbox::Buf::try_into_mut(handed).unwrap();
            handed.fill(message.tag());
            let attachments = vec![handed.into_handover().into(), OwnedFd::into(fd)];
            endpoint
                .start_send(parent, OwnedParcel::new(message.into_buf().unwrap(), attachments))
                .unwrap();
        }
    });
    alone(|| {
        let (name, pools) = (unique_name(), [pool_of_one(), pool_of_one()]);
        let (mut endpoint, _child) = (Endpoint::bind(&name).unwrap(), middle.start(&name));
        let (child, _) = endpoint.recv().unwrap();
        for tag in 0..200 {
            let (lent, handover, fd) =
                (frame(&pools[0]), pools[1].alloc(FRAME).unwrap().into_handover(), null());
            endpoint
                .send(child, (tag, Parcel::new(&lent, &[(&handover).into(), fd.as_fd().into()])))
                .unwrap();
            let (_, mut message) = endpoint.recv_timeout(PATIENCE).unwrap();
            assert!(
                message.is_lent() && message == pattern(1, FRAME) && message.take_fds().len() == 1
            );
            assert!(message.take_bufs().remove(0).try_into_mut().unwrap() == [tag; FRAME]);
        }
    });
}

#[test]
fn a_started_send_that_fails_gives_its_handover_back() {
    let peer = role("peer", |name| {
        let mut endpoint = Endpoint::new().unwrap();
        let parent = endpoint.connect(name).unwrap();
        endpoint.send(parent, "here").unwrap();
        crate::common::park();
    });
    let (name, pool) = (unique_name(), Pool::new().unwrap());
    let (mut endpoint, child) = (Endpoint::bind(&name).unwrap(), peer.start(&name));
    let (peer, _) = endpoint.recv().unwrap();
    while endpoint.try_send(peer, &frame(&pool)).is_ok() {}
    let handover = Arc::new(pool.alloc(FRAME).unwrap().into_handover());
    endpoint.start_send(peer, (b"header".to_vec(), handover.clone())).unwrap();
    child.kill();
    let mut outcome = None;
    while outcome.is_none() {
        endpoint.wait(PATIENCE).unwrap();
        let note = |_: &mut fastbox::Context<'_>, event: Event<'_>| {
            if let Event::Done(done) = event {
                outcome = Some(kind(done.result()));
            }
        };
        endpoint.progress(note).unwrap();
    }
    assert_eq!(outcome, Some(ErrorKind::PeerDied));
    assert!(Arc::into_inner(handover).unwrap().take_back().is_some());
}

#[test]
fn calls_carry_all_three() {
    let server = role("server", |name| {
        let mut server = fastbox::rpc::Server::bind(name).unwrap();
        loop {
            let (mut message, responder) = server.recv().unwrap().into_parts();
            let mut handed = message.take_bufs().remove(0).try_into_mut().unwrap();
            handed.fill(message.tag());
            let (handover, fds) = (handed.into_handover(), message.take_fds());
            let attachments = [(&handover).into(), fds[0].as_fd().into()];
            responder.reply(Parcel::new(&message.into_buf().unwrap(), &attachments)).unwrap();
        }
    });
    alone(|| {
        let (name, pools) = (unique_name(), [pool_of_one(), pool_of_one()]);
        let _server = server.start(&name);
        let client = fastbox::rpc::Client::connect_timeout(&name, PATIENCE).unwrap();
        for tag in [0, 1, 2, 254, 255].repeat(10) {
            let (lent, fd) = (frame(&pools[0]), null());
            let handover = pools[1].alloc(FRAME).unwrap().into_handover();
            let attachments = [(&handover).into(), fd.as_fd().into()];
            let mut reply = client.call((tag, Parcel::new(&lent, &attachments))).unwrap();
            assert!(reply.is_lent() && reply == pattern(1, FRAME) && reply.take_fds().len() == 1);
            assert!(reply.take_bufs().remove(0).try_into_mut().unwrap() == [tag; FRAME]);
        }
    });
}

#[test]
fn tasks_send_parcels_and_sinks_own_them() {
    alone(send_parcels_from_a_task);
}

#[tokio::main(worker_threads = 2)]
async fn send_parcels_from_a_task() {
    let (one, other) = Link::pair().unwrap();
    let mut sender = fastbox::tokio::Sender::try_from(one.split().0).unwrap();
    let mut receiver = fastbox::tokio::Receiver::try_from(other.split().1).unwrap();
    let sending = tokio::spawn(async move {
        let pool = Pool::new().unwrap();
        for _ in 0..500 {
            let (handover, fd) = (pool.alloc(100).unwrap().into_handover(), null());
            sender
                .send(Parcel::new("parcel", &[(&handover).into(), fd.as_fd().into()]))
                .await
                .unwrap();
            let attachments = vec![pool.alloc(100).unwrap().into_handover().into(), fd.into()];
            sender.feed(OwnedParcel::new(b"parcel".to_vec(), attachments)).await.unwrap();
        }
        SinkExt::send(&mut sender, pool.alloc(100).unwrap().into_handover()).await.unwrap();
    });
    for _ in 0..1000 {
        let mut message = receiver.recv().await.unwrap();
        assert!(message == "parcel" && message.take_fds().len() == 1);
        message.take_bufs().remove(0).try_into_mut().unwrap();
    }
    receiver.recv().await.unwrap().into_buf().unwrap().try_into_mut().unwrap();
    sending.await.unwrap();
}
