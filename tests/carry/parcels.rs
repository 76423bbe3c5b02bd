//! Messages with buffers and descriptors attached.

use std::fs::File;
use std::io::{IoSlice, PipeReader, Read, Write, pipe};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use fastbox::{Attachment, Buf, Config, ErrorKind, Link, Parcel, Pool};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};

use crate::common::system::{holdings, once_asleep, resident, with_spare_descriptors};
use crate::common::{PATIENCE, Random, alone, fails, frozen, kind, park, pattern, role};
use crate::{FRAME, frame, pool_of_one};

/// Sends each parcel back as it came.
fn echo(_: &str) {
    echo_on(Link::from_parent().unwrap());
}

fn echo_on(mut parent: Link) {
    while let Ok(mut message) = parent.recv() {
        let (buffers, fds) = (message.take_bufs(), message.take_fds());
        assert!(message.take_bufs().is_empty() && message.take_fds().is_empty());
        parent.send(Parcel::new(&message, &attach(&buffers, &fds))).unwrap();
    }
}

fn attach<'a>(buffers: &'a [Buf], fds: &'a [OwnedFd]) -> Vec<Attachment<'a>> {
    buffers.iter().map(Into::into).chain(fds.iter().map(|fd| fd.as_fd().into())).collect()
}

/// Returns once every copy of the pipe's other end is closed.
#[track_caller]
fn assert_closed(mut reader: PipeReader) {
    assert_eq!(reader.read(&mut [0]).unwrap(), 0);
}

#[test]
fn parcels_of_all_shapes_arrive_whole_and_in_order() {
    let echoes = role("echoes", echo);
    let small_rings = Config::new().fastbox_size(512).fifo_size(4096);
    for config in [Config::new(), small_rings] {
        let ((mut link, _child), mut random) = (echoes.link_with("", &config), Random(1));
        let pools: Vec<_> = (0..70).map(|_| Pool::new().unwrap()).collect();
        for round in 0..300 {
            let mut pick = |choices: &[usize]| choices[random.below(choices.len())];
            let body =
                pattern(round, if round == 7 { 13 << 20 } else { pick(&[0, 8, 57, 4000, 70_000]) });
            let buffers: Vec<_> = (0..pick(&[0, 1, 2, 5, 31, 32, 100]))
                .map(|index| {
                    let bytes = pattern(round + index as u64, pick(&[1, 56, 57, 5000]));
                    frozen(&pools[(index * 3 + round as usize) % 70], &bytes)
                        .slice(pick(&[0, 0, 1])..)
                })
                .collect();
            let (readers, fds): (Vec<_>, Vec<OwnedFd>) = (0..pick(&[0, 1, 3, 128]))
                .map(|_| pipe().unwrap())
                .map(|(r, w)| (r, w.into()))
                .unzip();
            let (attachments, lent) = (attach(&buffers, &fds), frozen(&pools[0], &body));
            let header = pattern(round, pick(&[0, 3, 3000]));
            match header.len() {
                0 => link.send((5, Parcel::new(&[IoSlice::new(&body)], &attachments))).unwrap(),
                _ => link.send(Parcel::new((5, (&header, &lent)), &attachments)).unwrap(),
            }
            link.send("plain").unwrap();

            assert_eq!(link.peek().unwrap().len(), header.len() + body.len());
            let mut message = link.recv().unwrap();
            assert!(message.tag() == 5 && message.header() == header && message == body);
            let (received, writers) = (message.take_bufs(), message.take_fds());
            assert!(received.iter().map(|it| &**it).eq(buffers.iter().map(|it| &**it)), "{round}");
            assert_eq!(writers.len(), readers.len());
            for ((number, writer), mut reader) in (0..).zip(writers).zip(readers) {
                assert_eq!(fcntl(&writer, FcntlArg::F_GETFD), Ok(FdFlag::FD_CLOEXEC.bits()));
                File::from(writer).write_all(&[number]).unwrap();
                let mut byte = [0];
                reader.read_exact(&mut byte).unwrap();
                assert_eq!(byte, [number]);
            }
            assert_eq!(link.recv().unwrap(), "plain");
        }
    }
}

#[test]
fn attached_buffers_are_lent_and_handed_over() {
    alone(|| {
        let ((mut sender, mut receiver), pool) = (Link::pair().unwrap(), Pool::new().unwrap());
        let (lent, handover) =
            (frame(&pool), pool.alloc_aligned(FRAME, 4096).unwrap().into_handover());
        let inner = [(&lent).into()];
        sender.send(Parcel::new(Parcel::new("both", &inner), &[(&handover).into()])).unwrap();
        assert!(handover.take_back().is_none());
        drop(lent);
        let [lent, handed] = receiver.recv().unwrap().take_bufs().try_into().unwrap();
        assert_eq!((sender.stats().loans_sent(), receiver.stats().loans_received()), (2, 2));
        assert_eq!((pool.stats().buffers(), handed.as_ptr().addr() % 4096), (2, 0));
        assert!(lent.try_into_mut().is_err() && handed.try_into_mut().is_ok());
        assert_eq!(pool.stats().buffers(), 0);
    });
}

#[test]
fn attachments_that_are_not_taken_are_released() {
    let ((mut sender, mut receiver), pool) = (Link::pair().unwrap(), pool_of_one());
    let ways: [fn(&mut Link); 4] = [
        |link| assert_eq!(link.recv().unwrap(), "body"),
        |link| assert_eq!(link.recv().unwrap().into_buf().unwrap(), "body"),
        |link| assert_eq!(link.recv_into(&mut [0; 4]).unwrap(), 4),
        |link| link.recv_with(|message| assert_eq!(message, "body")).unwrap(),
    ];
    for receive in ways {
        let (reader, writer) = pipe().unwrap();
        sender.send(Parcel::new("body", &attach(&[frame(&pool)], &[writer.into()]))).unwrap();
        receive(&mut receiver);
        assert_closed(reader);
        assert_eq!(pool.stats().buffers(), 0);
    }
}

#[test]
fn a_receiver_that_dies_releases_all() {
    let holds = role("holds", |count| {
        let mut parent = Link::from_parent().unwrap();
        let _held: Vec<_> =
            (0..count.parse().unwrap()).map(|_: u8| parent.recv().unwrap()).collect();
        parent.send("held").unwrap();
        park();
    });
    for count in [0, 1] {
        let ((mut link, child), pool, (reader, writer)) =
            (holds.link(count), pool_of_one(), pipe().unwrap());
        link.send(Parcel::new("", &attach(&[frame(&pool)], &[writer.into()]))).unwrap();
        link.recv().unwrap();
        once_asleep(|| child.kill(), || pool.alloc(FRAME)).unwrap();
        assert_closed(reader);
    }
}

#[test]
fn a_close_wakes_the_pool_of_an_unread_parcel() {
    let ((mut sender, mut receiver), pool) = (Link::pair().unwrap(), pool_of_one());
    // This keeps the keeper open.
    sender.send(&frame(&Pool::new().unwrap())).unwrap();
    let _held = receiver.recv().unwrap();
    let buffers = [frame(&Pool::new().unwrap()), frame(&pool)];
    sender.send(Parcel::new("", &attach(&buffers, &[]))).unwrap();
    drop(buffers);
    once_asleep(|| drop(receiver), || pool.alloc(FRAME)).unwrap();
}

#[test]
fn a_parcel_outlives_its_sender() {
    let sends = role("sends", |_| {
        let (mut parent, (reader, mut writer)) = (Link::from_parent().unwrap(), pipe().unwrap());
        writer.write_all(b"piped").unwrap();
        let (buffers, fds) = ([frame(&pool_of_one())], [reader.into()]);
        parent.send(Parcel::new(&pattern(2, 1 << 20), &attach(&buffers, &fds))).unwrap();
        // SAFETY: this takes no pointer.
        unsafe { libc::raise(libc::SIGKILL) };
    });
    let (mut link, child) = sends.link("");
    assert!(!child.status().success());
    let mut message = link.recv().unwrap();
    assert_eq!(kind(link.recv()), ErrorKind::PeerDied);
    assert!(message == pattern(2, 1 << 20) && message.take_bufs()[0] == pattern(1, FRAME));
    assert_eq!(std::io::read_to_string(File::from(message.take_fds().remove(0))).unwrap(), "piped");
}

#[test]
fn a_send_that_fails_delivers_and_keeps_nothing() {
    let pool = Pool::new().unwrap();
    let (mut sender, mut receiver) = Link::pair_with(&Config::new().max_message(FRAME)).unwrap();
    let ((reader, writer), null) = (pipe().unwrap(), File::open("/dev/null").unwrap());
    let (handover, long) =
        (pool.alloc(FRAME).unwrap().into_handover(), frozen(&pool, &[0; FRAME + 1]));
    let attached = [(&handover).into(), writer.as_fd().into()];
    let too_long = [attached[0], attached[1], (&long).into()];
    fails(sender.send(Parcel::new("", &too_long)), ErrorKind::TooLarge, &["max_message"]);
    let too_many = [&attached[..], &[null.as_fd().into(); 128]].concat();
    fails(sender.send(Parcel::new("", &too_many)), ErrorKind::TooLarge, &["129", "128"]);

    let filler = [null.as_fd().into()];
    let sent =
        (0..).take_while(|_| sender.try_send(Parcel::new("filler", &filler)).is_ok()).count();
    assert!((1..=64).contains(&sent), "{sent} descriptors are in flight");
    assert_eq!(kind(sender.try_send(Parcel::new("", &attached))), ErrorKind::WouldBlock);
    let timeout = Duration::from_millis(5);
    assert_eq!(kind(sender.send_timeout(Parcel::new("", &attached), timeout)), ErrorKind::TimedOut);
    drop((writer, long));
    assert_closed(reader);
    drop(handover.take_back().unwrap());
    assert_eq!(pool.stats().buffers(), 0);
    (0..sent).for_each(|_| assert_eq!(receiver.recv().unwrap().take_fds().len(), 1));
    assert_eq!(kind(receiver.try_recv()), ErrorKind::WouldBlock);
}

#[test]
fn a_parcel_stays_while_descriptors_are_short() {
    alone(|| {
        let (mut sender, mut receiver) = Link::pair().unwrap();
        let buffers = [frame(&pool_of_one()), frame(&pool_of_one())];
        let fds = [(); 5].map(|()| File::open("/dev/null").unwrap().into());
        sender.send(Parcel::new(&pattern(2, 100_000), &attach(&buffers, &fds))).unwrap();
        let attempt = |spare| match with_spare_descriptors(spare, || receiver.try_recv()) {
            Ok(message) => Some((spare, message)),
            failure => {
                fails(failure, ErrorKind::LimitReached, &["RLIMIT_NOFILE"]);
                None
            }
        };
        let (spare, mut message) = (0..30).find_map(attempt).unwrap();
        assert!(spare >= 5 && message == pattern(2, 100_000) && message.take_fds().len() == 5);
        assert!(message.take_bufs().iter().map(|it| &**it).eq(buffers.iter().map(|it| &**it)));
    });
}

#[test]
fn a_flood_of_parcels_keeps_descriptors_and_memory_flat() {
    let floods = role("floods", |_| {
        let (mut parent, pool) = (Link::from_parent().unwrap(), Pool::new().unwrap());
        let (buffers, fds) =
            ([frame(&pool), frame(&pool)], [File::open("/dev/null").unwrap().into()]);
        let attachments = attach(&buffers, &fds);
        (0..5000u64)
            .for_each(|n| parent.send(Parcel::new(&n.to_le_bytes(), &attachments)).unwrap());
    });
    alone(|| {
        let ((mut link, _child), mut kept) = (floods.link(""), Vec::new());
        let (descriptors, mut memory) = (holdings().0, 0);
        for number in 0..5000u64 {
            let mut message = link.recv_timeout(PATIENCE).unwrap();
            assert!(message == number.to_le_bytes() && message.take_fds().len() == 1);
            // Past the limit on what is held, the rest arrive as copies.
            kept.extend(message.take_bufs().into_iter().filter(|_| number < 200));
            memory = if number == 1000 { resident() } else { memory };
            assert!(number % 1000 > 0 || holdings().0 < descriptors + 80);
        }
        assert!(resident() < memory + (8 << 20));
        assert!(kept.len() == 400 && kept.iter().all(|buffer| *buffer == pattern(1, FRAME)));
    });
}

#[test]
fn messages_and_buffers_become_bytes_without_a_copy() {
    let ((mut sender, mut receiver), pool) = (Link::pair().unwrap(), pool_of_one());
    let buffer = frame(&pool);
    sender.send(&buffer).unwrap();
    sender.send("short").unwrap();
    let message = receiver.recv().unwrap();
    let addresses = [buffer.as_ptr(), message.as_ptr()];
    let both = [bytes::Bytes::from(buffer), bytes::Bytes::from(message)];
    assert_eq!(both.each_ref().map(|bytes| bytes.as_ptr()), addresses);
    assert_eq!(bytes::Bytes::from(receiver.recv().unwrap()), "short");
    let slice = both[1].slice(5..);
    drop(both);
    assert!(pool.stats().buffers() == 1 && slice == pattern(1, FRAME)[5..]);
    drop(slice);
    assert_eq!(pool.stats().buffers(), 0);
}

#[test]
fn a_parcel_as_a_whole_is_bounded_by_max_message() {
    let config = Config::new().max_message(1 << 20);
    let echoes = role("echoes", |_| echo_on(Link::from_parent_with(&config).unwrap()));
    let ((mut link, _child), pool) = (echoes.link_with("", &config), Pool::new().unwrap());
    let long = frozen(&pool, &pattern(1, 1 << 20));
    let empty = pool.alloc_aligned(8, 4096).unwrap().freeze().slice(..0);
    // They are lent, copied, and nothing but padding.
    for (buffer, fitting, too_many) in
        [(&long, 4, 5), (&long.slice(1..), 4, 5), (&empty, 1000, 100_000)]
    {
        let attachments = vec![Attachment::from(buffer); too_many];
        let refused = link.send(Parcel::new("", &attachments));
        fails(refused, ErrorKind::TooLarge, &["together", "max_message"]);
        link.send(Parcel::new("", &attachments[..fitting])).unwrap();
        let echoed = link.recv_timeout(PATIENCE).unwrap().take_bufs();
        assert!(echoed.len() == fitting && echoed.iter().all(|it| **it == **buffer));
    }
}
