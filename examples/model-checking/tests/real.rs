//! The same protocol on the real machine.
#![cfg(not(fastbox_loom))]

use fastbox::{ErrorKind, Link};
use fastbox_model_checking_example::{Client, Meanwhile, Server};

#[test]
fn a_client_gets_the_new_value() {
    let (one, other) = Link::pair().unwrap();
    let client = std::thread::spawn(|| Client::new(other, Meanwhile::Answer).get().unwrap());
    let mut server = Server::new(one, b"old");
    server.set(b"new").unwrap();
    let end = std::iter::repeat_with(|| server.serve()).find_map(Result::err).unwrap();
    assert_eq!((client.join().unwrap(), end.kind()), (b"new".to_vec(), ErrorKind::Closed));
}
