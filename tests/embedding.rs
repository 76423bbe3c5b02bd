//! What a runtime needs of an endpoint: operations on memory that it keeps, and long messages in place.
#![cfg(not(fastbox_loom))]

mod common;

use std::io::IoSlice;

use common::{PATIENCE, pattern, role, unique_name};
use fastbox::{Access, Config, Endpoint, Engine, Event, Key, Link, Op};

#[test]
fn started_operations_use_the_callers_memory_and_end_in_order() {
    const LEN: usize = 3 << 20;
    let owner = role("owner", |name| {
        let mut endpoint = Endpoint::new().unwrap();
        let peer = endpoint.connect(name).unwrap();
        let region = endpoint.expose(vec![0; 16 + LEN], Access::all()).unwrap();
        endpoint.send(peer, region.key().as_bytes()).unwrap();
        let message = endpoint.recv_from(peer).unwrap();
        assert!(message.tag() == 7 && *message == pattern(1, LEN));
        endpoint.recv_from(peer).unwrap();
    });
    for config in [Config::new(), Config::new().engine(Engine::Plain)] {
        let (from, mut into, name) = (pattern(1, LEN), vec![0; LEN], unique_name());
        let mut endpoint = Endpoint::bind_with(&name, &config).unwrap();
        let child = owner.start(&name);
        let (peer, key) = endpoint.recv().unwrap();
        let key = Key::from_bytes(&key).unwrap();
        // SAFETY: both buffers outlive the endpoint, and are left alone until the last event.
        let (send, put, get) = unsafe {
            (
                endpoint.start_send_raw(peer, 7, from.as_ptr(), LEN).unwrap(),
                endpoint.start_put_raw(peer, &key, 16, from.as_ptr(), LEN).unwrap(),
                endpoint.start_get_raw(peer, &key, 16, into.as_mut_ptr(), LEN).unwrap(),
            )
        };
        let add = endpoint.start_atomic(peer, &key, 0, Op::Add(u64::MAX)).unwrap();
        let swap = endpoint.start_atomic32(peer, &key, 4, Op::Swap(1)).unwrap();
        let mut ended = Vec::new();
        while ended.len() < 5 {
            assert!(endpoint.wait(PATIENCE).unwrap());
            let note = |_: &mut fastbox::Context<'_>, event: Event<'_>| {
                if let Event::Done(done) = event {
                    ended.push((done.id(), done.value().unwrap()));
                }
            };
            endpoint.progress(note).unwrap();
        }
        ended.retain(|&(id, _)| id != send);
        assert_eq!(ended, [(put, 0), (get, 0), (add, 0), (swap, u32::MAX.into())]);
        assert!(into == from);
        endpoint.send(peer, "done").unwrap();
        child.succeeds();
    }
}

#[test]
fn pieces_up_to_the_configured_length_are_read_in_place() {
    let (mut left, mut right) = Link::pair_with(&Config::new().max_in_place(64 << 10)).unwrap();
    assert_eq!(left.limits().in_place(), 64 << 10);
    for len in [14, 56, 57, 9000, 64 << 10, 64 << 10] {
        let bytes = pattern(2, len);
        left.send(&[&bytes[..14], &[], &bytes[14..]].map(IoSlice::new)).unwrap();
        let address = right.recv_with(|message| (*message == bytes).then(|| message.as_ptr()));
        let address = address.unwrap().expect("the bytes differ").addr();
        let is_in_a_segment = |line: &str| {
            let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
            let [start, end] = [start, end].map(|hex| usize::from_str_radix(hex, 16).unwrap());
            (start..end).contains(&address) && line.contains("memfd:fastbox")
        };
        assert!(std::fs::read_to_string("/proc/self/maps").unwrap().lines().any(is_in_a_segment));
    }
}
