//! A hello of arbitrary bytes and descriptors reaches a listener, an endpoint or a caller.
#![no_main]

use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use arbitrary::Arbitrary;
use fastbox::ErrorKind::{self, *};
use fastbox::fuzzing::{Rogue, hello};
use fastbox::{Endpoint, Link, Listener};
use fastbox_fuzz::{Attachment, Word, config, name, tolerate, without_leaks, write};

const REFUSALS: &[ErrorKind] = &[
    WouldBlock,
    Corrupt,
    VersionMismatch,
    InvalidInput,
    NameInUse,
    PermissionDenied,
    LimitReached,
];
const ENDS: &[ErrorKind] = &[WouldBlock, Corrupt, Closed, PeerDied, TooLarge];

#[derive(Arbitrary, Debug, PartialEq)]
enum Target {
    Listener,
    Endpoint,
    Caller,
}

#[derive(Arbitrary, Debug)]
struct Input {
    target: Target,
    attachments: Vec<Attachment>,
    /// To the words of a correct hello.
    changes: Vec<(u8, Word)>,
    /// The bytes from this one on are replaced.
    ending: Option<(u8, Vec<u8>)>,
}

impl Input {
    fn send(&self, socket: &UnixStream) {
        let mut bytes = hello(self.target == Target::Endpoint, &config()).unwrap();
        let words = bytes.as_chunks_mut().0;
        for (index, word) in &self.changes {
            words[usize::from(*index) % words.len()] = word.get().to_ne_bytes();
        }
        if let Some((from, ending)) = &self.ending {
            bytes.truncate((*from).into());
            bytes.extend(ending);
        }
        write(socket.as_fd(), &bytes, &self.attachments);
    }

    fn call(&self) -> UnixStream {
        let address = SocketAddr::from_abstract_name(format!("fastbox/{}", name())).unwrap();
        let socket = UnixStream::connect_addr(&address).unwrap();
        self.send(&socket);
        socket
    }
}

fn use_link(link: fastbox::Result<Link>) {
    if let Some(mut link) = tolerate(link, REFUSALS) {
        tolerate(link.try_send(&[0; 1000]), ENDS);
        tolerate(link.try_recv(), ENDS);
    }
}

fn run(input: &Input) {
    match input.target {
        Target::Caller => {
            let (ours, theirs) = UnixStream::pair().unwrap();
            input.send(&ours);
            use_link(Link::from_socket_with(theirs, &config()));
        }
        Target::Listener => {
            let listener = Listener::bind_with(&name(), &config()).unwrap();
            let _caller = input.call();
            use_link(listener.try_accept());
            Rogue::call(&name(), false, &config(), || drop(listener.try_accept().unwrap()))
                .unwrap();
        }
        Target::Endpoint => {
            let mut endpoint = Endpoint::bind_with(&name(), &config()).unwrap();
            let caller = input.call();
            tolerate(endpoint.try_recv(), ENDS);
            for peer in endpoint.peers().collect::<Vec<_>>() {
                tolerate(endpoint.try_send(peer, &[0; 1000]), ENDS);
            }
            drop(caller);
            let answer = || while !endpoint.arm() && endpoint.progress(|_, _| {}).is_ok() {};
            Rogue::call(&name(), true, &config(), answer).unwrap();
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: Input| without_leaks(|| run(&input)));
