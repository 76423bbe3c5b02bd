//! One wait over receivers, listeners, endpoints and descriptors.
#![cfg(not(fastbox_loom))]

mod common;

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use common::system::{cpu_time, fork, once_asleep, with_spare_descriptors};
use common::{PATIENCE, alone, fails, frozen, kind, park, pattern, role, unique_name};
use fastbox::{
    Config, Endpoint, Engine, ErrorKind, Link, Listener, Pool, Selectable, select, select_timeout,
    try_select,
};

#[test]
fn each_kind_of_source_wakes_a_sleeping_select() {
    let peer = role("peer", |name| {
        let mut parent = Link::from_parent().unwrap();
        parent.recv().unwrap();
        parent.send("link").unwrap();
        parent.recv().unwrap();
        let _link = Link::connect(name).unwrap();
        let address = String::from_utf8(parent.recv().unwrap().into()).unwrap();
        let mut endpoint = Endpoint::new().unwrap();
        let id = endpoint.connect(&address).unwrap();
        endpoint.send(id, "endpoint").unwrap();
        park();
    });
    let name = unique_name();
    let (mut listener, mut endpoint) = (Listener::bind(&name).unwrap(), Endpoint::new().unwrap());
    let (link, child) = peer.link(&name);
    let (mut sender, mut receiver) = link.split();
    let (mut writer, reader) = UnixStream::pair().unwrap();
    let address = endpoint.address().to_string();
    macro_rules! woken_by {
        ($wake:expr) => {{
            let sources: &mut [&mut dyn Selectable] =
                &mut [&mut receiver, &mut listener, &mut endpoint, &mut reader.as_fd()];
            assert_eq!(kind(try_select(sources)), ErrorKind::WouldBlock);
            once_asleep(|| $wake, || select_timeout(sources, PATIENCE)).unwrap()
        }};
    }
    assert_eq!(woken_by!(sender.send("go").unwrap()), 0);
    assert_eq!(receiver.try_recv().unwrap(), "link");
    assert_eq!(woken_by!(sender.send("go").unwrap()), 1);
    let _accepted = listener.try_accept().unwrap();
    // The endpoint answers its caller during the wait.
    assert_eq!(woken_by!(sender.send(&address).unwrap()), 2);
    assert_eq!(endpoint.try_recv().unwrap().1, "endpoint");
    assert_eq!(woken_by!(writer.write_all(b"x").unwrap()), 3);
    (&reader).read_exact(&mut [0]).unwrap();
    let waker = endpoint.waker().unwrap();
    assert_eq!(woken_by!(waker.wake()), 2);
    assert_eq!(kind(endpoint.try_recv()), ErrorKind::Woken);

    once_asleep(|| child.kill(), || select(&mut [&mut receiver])).unwrap();
    assert_eq!(kind(receiver.try_recv()), ErrorKind::PeerDied);
    assert_eq!(select(&mut [&mut listener, &mut endpoint]).unwrap(), 1);
    assert_eq!(kind(endpoint.try_recv()), ErrorKind::PeerDied);
    assert_eq!(try_select(&mut [&mut endpoint, &mut receiver]).unwrap(), 1, "an end stays ready");
}

#[test]
fn ready_means_that_a_whole_message_of_any_path_is_there() {
    const LENGTHS: [usize; 7] = [0, 8, 5000, 100_000, 3 << 20, 17, 1 << 20];
    let config = |engine: &str| match engine {
        "pulled" => Config::new().single_copy_from(50_000),
        _ => Config::new().engine(Engine::Plain),
    };
    let sender = role("sender", |argument| {
        let (engine, address) = argument.split_once(' ').unwrap();
        let (mut link, pool) =
            (Link::from_parent_with(&config(engine)).unwrap(), Pool::new().unwrap());
        let mut endpoint = Endpoint::new_with(&config(engine)).unwrap();
        let id = endpoint.connect(address).unwrap();
        for (number, len) in (0..42).zip(LENGTHS.into_iter().cycle()) {
            let bytes = pattern(number, len);
            let sent = match number % 3 {
                0 => {
                    link.send(&frozen(&pool, &bytes)).and(endpoint.send(id, &frozen(&pool, &bytes)))
                }
                _ => link.send(&bytes).and(endpoint.send(id, &bytes)),
            };
            sent.unwrap();
        }
        park();
    });
    for engine in ["plain", "pulled"] {
        let mut endpoint = Endpoint::new().unwrap();
        let (mut link, _child) = sender.link(format!("{engine} {}", endpoint.address()));
        let (mut counts, mut buffer) = ([0; 2], vec![0; 3 << 20]);
        while counts != [42; 2] {
            let index = select_timeout(&mut [&mut link, &mut endpoint], PATIENCE).unwrap();
            let (number, len) = (counts[index], LENGTHS[counts[index] as usize % LENGTHS.len()]);
            let bytes = match (index, number % 2) {
                (0, 0) => link.try_recv().unwrap().to_vec(),
                (0, _) => {
                    assert_eq!(link.try_peek().unwrap().len(), len);
                    link.recv_into(&mut buffer).map(|len| buffer[..len].to_vec()).unwrap()
                }
                _ => endpoint.try_recv().unwrap().1.to_vec(),
            };
            assert!(bytes == pattern(number, len), "message {number} of source {index}");
            counts[index] += 1;
        }
    }
}

#[test]
fn a_silent_caller_does_not_make_a_listener_ready() {
    let folder = common::system::Folder::new();
    let path = folder.path("socket");
    let mut listener = Listener::bind(&path).unwrap();
    let _silent = UnixStream::connect(&path).unwrap();
    let waited = select_timeout(&mut [&mut listener], Duration::from_millis(20));
    assert_eq!(kind(waited), ErrorKind::TimedOut);
}

#[test]
fn sources_that_stay_ready_take_turns() {
    let (mut links, mut peers): (Vec<_>, Vec<_>) = (0..40).map(|_| Link::pair().unwrap()).unzip();
    let (mut writer, reader) = UnixStream::pair().unwrap();
    let (mut other, mut other_peer) = Link::pair().unwrap();
    other_peer.send("another set of sources").unwrap();
    for busy in [3, 4, 30] {
        peers[busy].send("stays").unwrap();
    }
    let mut descriptor = reader.as_fd();
    let mut sources: Vec<&mut dyn Selectable> = vec![&mut descriptor];
    sources.extend(links.iter_mut().map(|link| link as &mut dyn Selectable));
    let mut choose = |calls| {
        let mut counts = std::collections::BTreeMap::new();
        for _ in 0..calls {
            *counts.entry(select(&mut sources).unwrap()).or_insert(0) += 1;
            select(&mut [&mut other]).unwrap();
        }
        counts
    };
    assert!(choose(900).into_iter().eq([(4, 300), (5, 300), (31, 300)]));
    writer.write_all(b"x").unwrap();
    assert!(choose(24).contains_key(&0), "a descriptor waits for long");
    assert!(choose(400).into_iter().eq([(0, 100), (4, 100), (5, 100), (31, 100)]));
}

#[test]
fn a_thousand_idle_sources_sleep_and_need_no_further_descriptor() {
    alone(|| {
        if !common::system::allow_descriptors(4200) {
            return;
        }
        let (mut links, mut peers): (Vec<_>, Vec<_>) =
            (0..1000).map(|_| Link::pair().unwrap()).unzip();
        let mut sources: Vec<_> =
            links.iter_mut().map(|link| link as &mut dyn Selectable).collect();
        let before = cpu_time();
        assert_eq!(kind(select_timeout(&mut sources, Duration::from_secs(1))), ErrorKind::TimedOut);
        assert!(cpu_time() - before < Duration::from_millis(500), "it has spun");
        peers[777].send("one").unwrap();
        let mut few = sources.split_off(770);
        assert_eq!(with_spare_descriptors(0, || select(&mut few[..10])).unwrap(), 7);
    });
}

#[test]
fn bad_sources_are_errors_and_not_hangs() {
    fails(select(&mut []), ErrorKind::InvalidInput, &["no source"]);
    alone(|| {
        let (mut link, _peer) = Link::pair().unwrap();
        assert_eq!(kind(try_select(&mut [&mut link])), ErrorKind::WouldBlock);
        fork(|| {
            assert_eq!(select(&mut [&mut link]).unwrap(), 0);
            assert_eq!(kind(link.try_recv()), ErrorKind::Forked);
        })
        .succeeds();
    });
}
