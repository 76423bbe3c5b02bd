//! An endpoint with more busy peers than it polls, which tell it by hints where to look.

use std::fs::File;
use std::os::unix::fs::FileExt;

use fastbox::{Endpoint, ErrorKind, Event, PeerId};

use crate::common::system::{Watcher, once_asleep};
use crate::common::{PATIENCE, alone, eventually, kind, pattern};
use crate::{endpoint, join};

const PEERS: usize = 100;
/// Where the hints lie in a directory, and their length.
const BITMAP: (u64, usize) = (33 << 16, 256);

struct Star {
    hub: Endpoint,
    /// The hub's directory.
    directory: File,
    /// Each peer, its id of the hub, and the hub's id of it.
    peers: Vec<(Endpoint, PeerId, PeerId)>,
}

impl Star {
    fn new() -> Self {
        let mut hub = endpoint();
        let paths = std::fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
        let mut directories = paths.filter(|path| {
            path.read_link().is_ok_and(|to| to.to_string_lossy().contains("fastbox-directory"))
        });
        let directory = File::options().read(true).write(true).open(directories.next().unwrap());
        let address = hub.address().to_string();
        let joining = std::thread::spawn(move || {
            let greet = |index: usize| {
                let (mut peer, hub) = join(&address);
                peer.send(hub, &[index as u8]).map(|()| (peer, hub)).unwrap()
            };
            (0..PEERS).map(greet).collect::<Vec<_>>()
        });
        let mut greetings: Vec<_> = (0..PEERS).map(|_| hub.recv().unwrap()).collect();
        greetings.sort_by_key(|(_, index)| index[0]);
        let peers = joining.join().unwrap().into_iter().zip(greetings);
        let peers = peers.map(|((peer, hub), (id, _))| (peer, hub, id)).collect();
        hub.progress(|_, _| ()).unwrap();
        Self { hub, directory: directory.unwrap(), peers }
    }

    /// Lets each peer send in turn, until all of them do so by a hint and with no bell.
    fn warm_up(&mut self) {
        eventually(|| {
            let hinted = (0..PEERS).filter(|&index| {
                let is_hinted = self.sends_by_hint(index, b"next");
                let (from, message) = self.hub.try_recv().unwrap();
                assert!(from == self.peers[index].2 && message == "next");
                is_hinted
            });
            hinted.count() >= PEERS - 32
        });
    }

    fn sends_by_hint(&mut self, index: usize, message: &[u8]) -> bool {
        let (peer, hub, _) = &mut self.peers[index];
        let bells = peer.stats().wakeups_sent();
        peer.send(*hub, message).unwrap();
        let mut bitmap = [0; BITMAP.1];
        self.directory.read_exact_at(&mut bitmap, BITMAP.0).unwrap();
        peer.stats().wakeups_sent() == bells && bitmap != [0; BITMAP.1]
    }

    /// Runs `test` with a peer that has just given a hint for this message.
    fn after_a_hint(&mut self, message: &[u8], test: impl FnOnce(&mut Self, PeerId)) {
        self.warm_up();
        let index = (0..PEERS).cycle().find(|&index| {
            self.sends_by_hint(index, message) || self.hub.try_recv().unwrap().1 != message
        });
        test(self, self.peers[index.unwrap()].2);
    }
}

#[test]
fn all_messages_of_peers_that_give_hints_arrive_in_order() {
    alone(|| {
        let mut star = Star::new();
        star.warm_up();
        let Star { mut hub, peers, .. } = star;
        let message = |number: usize| pattern(number as u64, [8, 300, 40_000][number % 7 % 3]);
        let sending = std::thread::spawn(move || {
            let mut peers = peers;
            for number in 0..20 {
                peers.iter_mut().for_each(|(it, hub, _)| it.send(*hub, &message(number)).unwrap());
            }
            peers
        });
        let mut counts = std::collections::HashMap::new();
        for _ in 0..20 * PEERS {
            let (from, received) = hub.recv_timeout(PATIENCE).unwrap();
            let count = counts.entry(from).or_insert(0);
            assert!(received == message(*count));
            *count += 1;
        }
        drop(sending.join());
        (0..PEERS).for_each(|_| assert_eq!(kind(hub.recv()), ErrorKind::Closed));
    });
}

#[test]
fn a_hint_rings_an_endpoint_that_sleeps() {
    alone(|| {
        let mut star = Star::new();
        star.warm_up();
        let Star { hub, peers, .. } = &mut star;
        for (peer, to, id) in peers.iter_mut().step_by(10) {
            let bells = peer.stats().wakeups_sent();
            let (from, _) = once_asleep(|| peer.send(*to, "").unwrap(), || hub.recv()).unwrap();
            assert_eq!((from, peer.stats().wakeups_sent()), (*id, bells + 1));
        }
    });
}

#[test]
fn a_hint_that_a_faulty_peer_has_erased_only_delays_its_message() {
    alone(|| {
        let mut star = Star::new();
        for form in ["recv", "progress", "event loop"] {
            star.after_a_hint(b"lost", |Star { hub, directory, .. }, id| {
                directory.write_all_at(&[0; BITMAP.1], BITMAP.0).unwrap();
                let (mut from, events) = (None, Watcher::new(&*hub, Watcher::TRIGGERS[0]));
                while from.is_none() {
                    match form {
                        "recv" => from = Some(hub.recv_timeout(PATIENCE).unwrap().0),
                        "event loop" if hub.arm() => events.sleep(),
                        _ => {}
                    }
                    let mut note = |event: Event<'_>| {
                        if let Event::Message(peer, _) = event {
                            from = Some(peer);
                        }
                    };
                    hub.progress(|_, event| note(event)).unwrap();
                }
                assert_eq!(from, Some(id));
            });
        }
    });
}
