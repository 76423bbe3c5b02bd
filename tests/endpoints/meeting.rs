//! Connecting: by name and by address, to each other at once, to oneself, and in vain.

use std::io::Write;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use fastbox::{Address, Endpoint, ErrorKind, Event, Link, Listener, Pool};

use crate::common::system::with_spare_descriptors;
use crate::common::system::{Counter, Folder, NOBODY, become_nobody, holdings, is_root};
use crate::common::{PATIENCE, alone, fails, frozen, kind, park, pattern, role, unique_name};
use crate::small_rings;
use crate::{
    admit, admit_deaf, assert_echoes, deaf, echo, endpoint, join, message, progress_until,
};

#[test]
fn a_name_a_path_and_an_address_all_lead_to_one_peer() {
    let server = role("server", |name| {
        let mut endpoint = Endpoint::bind(name).unwrap();
        loop {
            let (from, message) = endpoint.recv().unwrap();
            assert_eq!(endpoint.peers().count(), 1);
            endpoint.send(from, &message).unwrap();
        }
    });
    let (folder, mut endpoint) = (Folder::new(), endpoint());
    for name in [unique_name(), folder.path("socket")] {
        fails(endpoint.connect(&name), ErrorKind::NotFound, &["nobody listens"]);
        // The second server takes over what the first has left.
        for _ in 0..2 {
            let child = server.start(&name);
            let peer = endpoint.connect_timeout(&name, PATIENCE).unwrap();
            assert_eq!(kind(Endpoint::bind(&name)), ErrorKind::NameInUse);
            assert_eq!(endpoint.credentials(peer).unwrap().pid(), Some(child.0.id()));
            let bytes = endpoint.peer_address(peer).unwrap().as_bytes().to_vec();
            let address = Address::from_bytes(&bytes).unwrap();
            assert_eq!(endpoint.connect_address(&address).unwrap(), peer);
            assert_eq!(endpoint.connect(&address.to_string()).unwrap(), peer);
            assert_eq!(endpoint.connect(&name).unwrap(), peer);
            assert_echoes(&mut endpoint, peer);
            child.kill();
            assert_eq!(kind(endpoint.connect_address(&address)), ErrorKind::NotFound);
            assert_eq!(kind(endpoint.recv()), ErrorKind::PeerDied);
        }
    }
}

#[test]
fn endpoints_that_all_call_each_other_at_once_get_one_connection_a_pair() {
    const RANKS: usize = 4;
    const ROUNDS: u64 = 90;
    let rank = role("rank", |argument| {
        let (start, mut parent) = (Counter::open(argument), Link::from_parent().unwrap());
        let [own] = *parent.recv().unwrap() else { panic!("a rank is one byte") };
        let stem = String::from_utf8(parent.recv().unwrap().into()).unwrap();
        for round in 1..=ROUNDS {
            let name = |rank: usize| format!("{stem}-{round}-{rank}");
            let mut endpoint = Endpoint::bind_with(&name(own.into()), &small_rings()).unwrap();
            parent.send(endpoint.address().as_bytes()).unwrap();
            let addresses = parent.recv().unwrap();
            parent.send("ready").unwrap();
            while start.get() < round {
                std::thread::yield_now();
            }
            // Pairs that meet head on, and circles.
            let order =
                |step| if round % 2 == 0 { step ^ own as usize } else { step + own as usize };
            let mut peers = Vec::new();
            for rank in (0..RANKS).map(|step| order(step) % RANKS) {
                let address =
                    Address::from_bytes(&addresses[rank * Address::LEN..][..Address::LEN]);
                let peer = match (round + u64::from(own)) % 3 {
                    0 => endpoint.connect(&name(rank)),
                    _ => endpoint.connect_address(&address.unwrap()),
                };
                peers.push((rank as u8, peer.unwrap()));
            }
            for phase in 0..2 {
                peers.iter().for_each(|&(_, peer)| endpoint.send(peer, &[own, phase]).unwrap());
                for &(rank, peer) in &peers {
                    assert_eq!(*endpoint.recv_from_timeout(peer, PATIENCE).unwrap(), [rank, phase]);
                }
                assert_eq!(endpoint.peers().count(), RANKS);
            }
        }
    });
    let (start, stem) = (Counter::new(), unique_name());
    let mut ranks = [(); RANKS].map(|()| rank.link(start.path()));
    for (number, (link, _)) in (0..).zip(&mut ranks) {
        link.send(&[number]).and_then(|()| link.send(&stem)).unwrap();
    }
    for round in 1..=ROUNDS {
        let addresses: Vec<u8> =
            ranks.iter_mut().flat_map(|(link, _)| link.recv().unwrap().to_vec()).collect();
        ranks.iter_mut().for_each(|(link, _)| link.send(&addresses).unwrap());
        ranks.iter_mut().for_each(|(link, _)| drop(link.recv().unwrap()));
        start.set(round);
    }
    ranks.into_iter().for_each(|(_link, child)| child.succeeds());
}

#[test]
fn endpoints_of_one_process_that_call_each_other_at_once_do_too() {
    for _ in 0..100 {
        let mut endpoints = [(); 3].map(|()| endpoint());
        let (addresses, start) =
            (endpoints.each_ref().map(Endpoint::address), std::sync::Barrier::new(3));
        std::thread::scope(|scope| {
            for (own, endpoint) in endpoints.iter_mut().enumerate() {
                let start = &start;
                scope.spawn(move || {
                    start.wait();
                    let peers = [1, 2].map(|step| {
                        endpoint.connect_address(&addresses[(own + step) % 3]).unwrap()
                    });
                    peers.iter().for_each(|&peer| endpoint.send(peer, "hello").unwrap());
                    peers.iter().for_each(|&peer| {
                        drop(endpoint.recv_from_timeout(peer, PATIENCE).unwrap())
                    });
                });
            }
        });
        for endpoint in &mut endpoints {
            assert_eq!(kind(endpoint.try_recv()), ErrorKind::WouldBlock);
            assert_eq!(endpoint.peers().count(), 2);
        }
    }
}

#[test]
fn an_endpoint_talks_to_itself_and_never_waits_for_itself() {
    let (name, pool) = (unique_name(), Pool::new().unwrap());
    let mut endpoint = Endpoint::bind_with(&name, &small_rings()).unwrap();
    let me = endpoint.connect(&name).unwrap();
    assert_eq!(endpoint.connect_address(&endpoint.address()).unwrap(), me);
    for bytes in (0..20).map(message).chain([pattern(0, 5 << 20)]) {
        endpoint.send(me, &bytes).unwrap();
        let (from, copy) = endpoint.try_recv().unwrap();
        endpoint.send(me, &frozen(&pool, &bytes)).unwrap();
        endpoint.start_send(me, bytes.clone()).unwrap();
        assert!(from == me && *copy == *bytes);
        (0..2).for_each(|_| assert!(*endpoint.recv().unwrap().1 == *bytes));
    }
    let sent = (0..).take_while(|_| endpoint.send(me, "more").is_ok()).count();
    assert_eq!(kind(endpoint.send(me, "more")), ErrorKind::WouldBlock);
    (0..sent).for_each(|_| assert_eq!(&*endpoint.try_recv().unwrap().1, b"more"));

    endpoint.disconnect(me).unwrap();
    let again = endpoint.connect(&name).unwrap();
    assert_ne!(again, me);
    assert_echoes(&mut endpoint, again);
}

#[test]
fn a_caller_that_gives_up_on_a_stopped_peer_can_call_again() {
    let server = role("server", |name| {
        let mut endpoint = Endpoint::bind(name).unwrap();
        let _parent = Link::from_parent().unwrap();
        loop {
            if let Ok((from, message)) = endpoint.recv() {
                endpoint.send(from, &message).unwrap();
            }
        }
    });
    let echoes = role("echoes", echo);
    let (name, mut endpoint) = (unique_name(), endpoint());
    let (_link, child) = server.link(&name);
    child.stop();
    // It answers its own callers meanwhile.
    let _caller = echoes.start(endpoint.address());
    while endpoint.peers().count() == 0 {
        let impatient = endpoint.connect_timeout(&name, Duration::from_millis(20));
        fails(impatient, ErrorKind::TimedOut, &["did not answer"]);
    }
    child.resume();
    let peer = endpoint.connect(&name).unwrap();
    assert_echoes(&mut endpoint, peer);
    assert_eq!(endpoint.peers().count(), 2);
}

fn refusal(endpoint: &mut Endpoint) -> fastbox::Result<()> {
    let mut refusal = Ok(());
    progress_until(endpoint, |_, event| {
        if let Event::Refused(error) = event {
            refusal = Err(error);
        }
        refusal.is_err()
    });
    refusal
}

#[test]
fn callers_that_do_not_belong_are_refused_and_hold_up_nobody() {
    let link =
        role("link", |path| fails(Link::connect(path), ErrorKind::InvalidInput, &["Endpoint"]));
    let stranger = role("stranger", |address| {
        become_nobody();
        let mut endpoint = Endpoint::new_with(&small_rings().allow_user(0)).unwrap();
        fails(endpoint.connect(address), ErrorKind::PermissionDenied, &["allow_user"]);
    });
    let listener = role("listener", |name| {
        fails(Listener::bind(name).unwrap().accept(), ErrorKind::InvalidInput, &["Endpoint"]);
    });
    let echoes = role("echoes", echo);
    let (folder, name) = (Folder::new(), unique_name());
    let mut endpoint = Endpoint::bind(&folder.path("socket")).unwrap();
    let call = || UnixStream::connect(folder.path("socket")).unwrap();
    let (_silent, mut babbler, mut newer) = (call(), call(), call());
    babbler.write_all(&pattern(1, 1000)).unwrap();
    newer.write_all(&[*b"fastbox\0", 977u64.to_ne_bytes()].concat()).unwrap();
    fails(refusal(&mut endpoint), ErrorKind::VersionMismatch, &["version 977", "version 1"]);

    let child = link.start(folder.path("socket"));
    fails(refusal(&mut endpoint), ErrorKind::InvalidInput, &["Endpoint"]);
    child.succeeds();
    let child = listener.start(&name);
    fails(endpoint.connect_timeout(&name, PATIENCE), ErrorKind::InvalidInput, &["Endpoint"]);
    child.succeeds();
    if is_root() {
        let child = stranger.start(endpoint.address());
        fails(refusal(&mut endpoint), ErrorKind::PermissionDenied, &["65534"]);
        child.succeeds();
    }
    let (peer, _child) = admit(&mut endpoint, &echoes);
    assert_echoes(&mut endpoint, peer);
    assert_eq!(endpoint.peers().count(), 1);
}

#[test]
fn without_descriptors_old_peers_go_on_and_new_ones_join_later() {
    let echoes = role("echoes", echo);
    let patient = role("patient", |address| {
        let mut endpoint = endpoint();
        while let refused @ Err(_) = endpoint.connect(address) {
            fails(refused, ErrorKind::LimitReached, &["RLIMIT_NOFILE"]);
        }
        endpoint.send(endpoint.peers().collect::<Vec<_>>()[0], "in").unwrap();
        park();
    });
    alone(|| {
        let before = holdings();
        for spare in 0..4 {
            let made = with_spare_descriptors(spare, Endpoint::new);
            fails(made, ErrorKind::LimitReached, &["RLIMIT_NOFILE"]);
            assert_eq!(holdings(), before);
        }
        let mut endpoint = endpoint();
        let (old, _old) = admit(&mut endpoint, &echoes);
        let _new = patient.start(endpoint.address());
        for spare in 0..3 {
            with_spare_descriptors(spare, || {
                fails(refusal(&mut endpoint), ErrorKind::LimitReached, &["RLIMIT_NOFILE"]);
                assert_echoes(&mut endpoint, old);
            });
        }
        assert_eq!(&*endpoint.recv_timeout(PATIENCE).unwrap().1, b"in");
    });
}

#[test]
fn peers_that_disconnect_and_call_again_at_once_lose_nothing() {
    const VISITS: u8 = 200;
    let restless = role("restless", |address| {
        let (mut endpoint, mut parent) = join(address);
        for visit in 0..VISITS {
            endpoint.start_send(parent, vec![visit; 40_000]).unwrap();
            endpoint.disconnect(parent).unwrap();
            parent = endpoint.connect(address).unwrap();
        }
        endpoint.recv_from(parent).unwrap_err();
    });
    let bystander = role("bystander", deaf);
    let mut endpoint = endpoint();
    let _bystander = admit_deaf(&mut endpoint, &bystander);
    let _child = restless.start(endpoint.address());
    let (mut visits, mut departures) = (Vec::new(), 0);
    while departures < VISITS {
        match endpoint.recv_timeout(PATIENCE) {
            Ok((_, message)) => visits.push(message[39_999]),
            Err(end) if end.kind() == ErrorKind::Closed => departures += 1,
            Err(error) => panic!("{error}"),
        }
    }
    visits.sort_unstable();
    assert!(visits.into_iter().eq(0..VISITS));
}

#[test]
fn an_endpoint_that_drops_root_serves_its_new_user_alone() {
    let server = role("server", |name| {
        let mut endpoint = Endpoint::bind(name).unwrap();
        let mut parent = Link::from_parent().unwrap();
        become_nobody();
        parent.send("dropped").unwrap();
        loop {
            if let Ok((from, message)) = endpoint.recv() {
                endpoint.send(from, &message).unwrap();
            }
        }
    });
    let client = role("client", |name| {
        become_nobody();
        let mut endpoint = endpoint();
        let server = endpoint.connect(name).unwrap();
        assert_eq!(endpoint.credentials(server).unwrap().uid(), NOBODY);
        assert_echoes(&mut endpoint, server);
    });
    if !is_root() {
        return;
    }
    let folder = Folder::new();
    std::os::unix::fs::chown(&folder.0, Some(NOBODY), None).unwrap();
    for name in [unique_name(), folder.path("socket")] {
        let (mut link, _server) = server.link(&name);
        link.recv().unwrap();
        client.start(&name).succeeds();
        fails(endpoint().connect(&name), ErrorKind::PermissionDenied, &["user 65534"]);
    }
}

#[test]
fn a_timeout_outlasts_servers_that_die_in_mid_handshake() {
    let client = role("client", |path| {
        let mut endpoint = endpoint();
        let server = endpoint.connect_timeout(path, PATIENCE).unwrap();
        endpoint.send(server, "here").unwrap();
    });
    let folder = Folder::new();
    let path = folder.path("socket");
    let dying = UnixListener::bind(&path).unwrap();
    let client = client.start(&path);
    drop(dying.accept().unwrap());
    std::fs::remove_file(&path).unwrap();
    drop(dying);
    let mut server = Endpoint::bind(&path).unwrap();
    assert_eq!(&*server.recv_timeout(PATIENCE).unwrap().1, b"here");
    client.succeeds();
}
