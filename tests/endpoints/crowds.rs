//! A thousand peers on one endpoint, and the memory that they share.

use std::time::Duration;

use fastbox::{Config, Endpoint, ErrorKind, Event, Link};

use crate::common::facilities::Facility;
use crate::common::system::{allow_descriptors, resident};
use crate::common::{PATIENCE, alone, eventually, memory, open_descriptors, role};
use crate::{admit, assert_echoes, progress_until};

const PEERS: usize = 1000;
const HOSTS: usize = 10;
const FIFO: usize = 256 << 10;
const BUDGET: usize = 4 << 20;
const QUIET: usize = 64 << 10;

/// A process with many endpoints, each of which is a peer of the parent's.
fn host(address: &str) {
    let mut parent = Link::from_parent().unwrap();
    parent.recv().unwrap();
    let join = |_| {
        let mut endpoint = Endpoint::new_with(&Config::new().fifo_size(FIFO)).unwrap();
        endpoint.connect(address).map(|server| (endpoint, server)).unwrap()
    };
    let mut peers: Vec<_> = (0..PEERS / HOSTS).map(join).collect();
    for (endpoint, server) in &mut peers {
        endpoint.send(*server, "hello").unwrap();
    }
    for (endpoint, _) in &mut peers {
        assert_eq!(&*endpoint.recv().unwrap().1, b"hello");
    }
    parent.recv().unwrap();

    // Each sends as much as a FIFO holds, and all of them at once.
    let mut unsent = vec![FIFO / 2048; peers.len()];
    while unsent.iter().any(|&count| count > 0) {
        for ((endpoint, server), count) in peers.iter_mut().zip(&mut unsent) {
            while *count > 0 && endpoint.try_send(*server, &[1; 2048]).is_ok() {
                *count -= 1;
            }
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    assert_eq!(parent.recv().unwrap_err().kind(), ErrorKind::Closed);
}

#[test]
fn a_thousand_peers_cost_little_when_quiet_and_keep_to_the_budget_in_a_flood() {
    if Facility::NativeExecution.is_missing() {
        return;
    }
    let host = role("host", host);
    alone(|| {
        if !allow_descriptors(2 * PEERS as u64) {
            return;
        }
        let mut endpoint = Endpoint::new_with(&Config::new().fifo_budget(BUDGET)).unwrap();
        let mut hosts = [(); HOSTS].map(|()| host.link(endpoint.address()));
        let mut tell = |order| hosts.iter_mut().for_each(|(link, _)| link.send(order).unwrap());
        let (descriptors, bytes) = (open_descriptors(), resident());
        tell("join");
        for _ in 0..PEERS {
            let (peer, hello) = endpoint.recv_timeout(PATIENCE).unwrap();
            endpoint.send(peer, &hello).unwrap();
        }
        assert_eq!(endpoint.peers().count(), PEERS);
        assert_eq!(open_descriptors(), descriptors + PEERS);
        assert!(resident() - bytes <= PEERS * QUIET, "{} a peer", (resident() - bytes) / PEERS);

        tell("flood");
        let mut received = 0;
        progress_until(&mut endpoint, |_, event| {
            received += usize::from(matches!(event, Event::Message(..)));
            received == PEERS * FIFO / 2048
        });
        // With a FIFO for each peer, the peak would be four times as high.
        assert!(memory("VmHWM") - bytes <= PEERS * QUIET + BUDGET, "{}", memory("VmHWM") - bytes);
        assert!((FIFO..=BUDGET).contains(&(endpoint.stats().fifo_bytes_granted() as usize)));

        hosts.into_iter().for_each(|(link, child)| drop((link, child)));
        (0..PEERS).for_each(|_| assert!(endpoint.recv().unwrap_err().peer().is_some()));
        assert_eq!(endpoint.stats().fifo_bytes_granted(), 0);
        assert!(open_descriptors() <= descriptors);
    });
}

#[test]
fn a_peer_that_goes_to_sleep_gives_its_fifo_back_for_the_next() {
    if Facility::MemoryAdvice.is_missing() {
        return;
    }
    let burster = role("burster", |address| {
        let mut endpoint = Endpoint::new_with(&Config::new().fifo_size(FIFO)).unwrap();
        let parent = endpoint.connect(address).unwrap();
        while let Ok((_, order)) = endpoint.recv() {
            if &*order == b"burst" {
                endpoint.send(parent, &vec![1; 4 * FIFO]).unwrap();
                endpoint.send(parent, &endpoint.stats().fifo_bytes().to_ne_bytes()).unwrap();
            } else {
                endpoint.send(parent, &order).unwrap();
            }
        }
    });
    alone(|| {
        let mut endpoint = Endpoint::new_with(&Config::new().fifo_budget(FIFO)).unwrap();
        let peers = [(); 2].map(|()| admit(&mut endpoint, &burster));
        for &(peer, _) in &peers {
            endpoint.send(peer, "burst").unwrap();
            assert_eq!(endpoint.recv().unwrap().1.len(), 4 * FIFO);
            assert_eq!(*endpoint.recv().unwrap().1, (FIFO as u64).to_ne_bytes());
            eventually(|| {
                assert_eq!(endpoint.try_recv().unwrap_err().kind(), ErrorKind::WouldBlock);
                endpoint.stats().fifo_bytes_granted() == 0
            });
            assert!(memory("RssShmem") <= 2 * QUIET);
            assert_echoes(&mut endpoint, peer);
        }
    });
}
