//! Puts, gets and atomics between processes.
#![cfg(not(fastbox_loom))]

mod common;

use common::{PATIENCE, kind, pattern, role, unique_name};
use fastbox::{Access, Config, Endpoint, Engine, ErrorKind, Key, Memory, Op};

#[test]
fn every_kind_of_region_takes_puts_gets_and_atomics_until_it_is_revoked() {
    const LEN: usize = 3 << 20;
    let owner = role("owner", |name| {
        let mut endpoint = Endpoint::new().unwrap();
        let peer = endpoint.connect(name).unwrap();
        for memory in [Memory::shared(LEN).unwrap(), vec![0; LEN].into()] {
            let region = endpoint.expose(memory, Access::all()).unwrap();
            endpoint.send(peer, region.key().as_bytes()).unwrap();
            endpoint.recv().unwrap();
            let bytes = region.revoke(PATIENCE).unwrap().into_vec();
            assert!(bytes[9..] == pattern(1, LEN - 9));
            assert_eq!(bytes[..8], 12u64.to_ne_bytes());
            endpoint.send(peer, "revoked").unwrap();
            endpoint.recv().unwrap();
        }
    });
    for config in [Config::new(), Config::new().engine(Engine::Plain)] {
        let name = unique_name();
        let mut endpoint = Endpoint::bind_with(&name, &config).unwrap();
        let child = owner.start(&name);
        for _ in 0..2 {
            let (peer, key) = endpoint.recv().unwrap();
            let key = Key::from_bytes(&key).unwrap();
            endpoint.put(peer, &key, 9, &pattern(1, LEN - 9)).unwrap();
            let mut copy = vec![0; LEN - 9];
            endpoint.get(peer, &key, 9, &mut copy).unwrap();
            assert!(copy == pattern(1, LEN - 9));
            assert_eq!(endpoint.atomic(peer, &key, 0, Op::Add(5)).unwrap(), 0);
            assert_eq!(endpoint.atomic(peer, &key, 0, Op::Add(7)).unwrap(), 5);
            assert_eq!(kind(endpoint.put(peer, &key, LEN, &[1])), ErrorKind::OutOfBounds);
            endpoint.send(peer, "revoke").unwrap();
            endpoint.recv_from(peer).unwrap();
            assert_eq!(kind(endpoint.put(peer, &key, 0, &[1])), ErrorKind::Revoked);
            endpoint.send(peer, "go on").unwrap();
        }
        assert_eq!(kind(endpoint.recv()), ErrorKind::Closed);
        child.succeeds();
    }
}
