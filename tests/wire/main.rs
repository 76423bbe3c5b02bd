//! Real conversations, whose bytes are compared with recordings. See docs/internals/wire-format.md.
#![cfg(not(fastbox_loom))]

#[path = "../common/mod.rs"]
mod common;
mod mirror;
mod transcript;

use std::fs::{self, File};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::thread;

use common::{PATIENCE, alone, frozen, kind, not_tried, unique_name};
use fastbox::{
    Access, Address, Config, Endpoint, Engine, ErrorKind, Group, Hints, Key, Link, Memory, Op, Pool,
};
use mirror::Packet;
use nix::sys::socket::MsgFlags;
use transcript::Transcript;

const VERSION: u64 = 1;
const RAISE: &str = "the wire format has changed: raise the protocol version";

/// Where the rings lie with the sizes of `config`, and where the segment ends.
const FASTBOX: usize = 8192;
const SERVICE: usize = FASTBOX + 1024;
const FIFO: usize = SERVICE + (260 << 10);
const END: usize = FIFO + 2048;
/// The length of the board, which opens a directory.
const BOARD: usize = 448;

/// The capability bits that the mirror declares.
const FIRST_RELEASE: u64 = 0;
const COPIES: u64 = 1;
const LONG_RENDEZVOUS: u64 = 2;
/// Keepers, handovers and parcels.
const CARRYING: u64 = 0b1_1100;

/// All that shapes the bytes is set, so that neither the machine nor the environment does.
fn config(engine: Engine) -> Config {
    let sizes = Config::new().fastbox_size(1024).fifo_size(2048).max_message(1 << 20);
    sizes.max_in_place(512).single_copy_from(1024).engine(engine).timeout(PATIENCE)
}

fn listen(name: &str) -> UnixListener {
    let address = SocketAddr::from_abstract_name(format!("fastbox/{name}")).unwrap();
    UnixListener::bind_addr(&address).unwrap()
}

fn mirrored_link(engine: Engine, capabilities: u64) -> (fastbox::Result<Link>, Packet) {
    let (one, other) = UnixStream::pair().unwrap();
    let longest = if capabilities == COPIES { 16 << 20 } else { 1 << 20 };
    let config = config(engine).max_message(longest);
    let link = thread::spawn(move || Link::from_socket_with(one, &config));
    let hello = mirror::reflect_hello(&other, capabilities);
    (link.join().unwrap(), hello)
}

fn begin(hello: &Packet) -> Transcript {
    let mut transcript = Transcript::default();
    let names = [(7, "&secret"), (8, "secret"), (10, "address.0"), (11, "address.1")];
    names.into_iter().for_each(|(word, name)| transcript.name(hello.words[word], name));
    transcript.packet("hello", hello);
    transcript
}

fn name_key(transcript: &mut Transcript, key: &[u64], name: &str) {
    for (word, field) in [(0, "generation"), (1, "address"), (5, "checksum")] {
        transcript.name(key[word], format!("{name}.{field}"));
    }
}

#[test]
fn a_link() {
    let (link, hello) = mirrored_link(Engine::Plain, FIRST_RELEASE);
    let (mut link, mut transcript) = (link.unwrap(), begin(&hello));
    let [segment, doorbell] = &hello.files[..] else { panic!("{RAISE}") };
    transcript.memory("at the start", segment, 0..END);

    let loan = frozen(&Pool::new().unwrap(), &[0x77; 200]).slice(8..108);
    for header in [&b"header"[..], b""] {
        link.send((9, (header, &loan))).unwrap();
        if !header.is_empty() {
            transcript.packet("notice", &mirror::receive(doorbell, 2, MsgFlags::MSG_PEEK).unwrap());
        }
        let message = link.recv().unwrap();
        assert_eq!((message.tag(), message.header(), &*message), (9, header, &*loan));
    }

    // The longest is in fragments, and so moves to the FIFO. The last one wraps that,
    // which shows in the position that the reader publishes.
    for (tag, len) in (1..).zip([0, 8, 9, 24, 25, 56, 57, 600, 400, 400, 400]) {
        let bytes = vec![tag * 0x11; len];
        link.send((tag, &bytes)).unwrap();
        if len == 600 {
            transcript.memory("after the fragments", segment, FASTBOX..END);
        }
        let message = link.recv().unwrap();
        assert_eq!((message.tag(), &*message), (tag, &*bytes));
    }
    drop(link);
    transcript.memory("words after the close", segment, 0..FASTBOX);
    transcript.compare("link");
}

#[test]
fn copies() {
    // The serials of chunks count those of the whole process.
    alone(record_copies);
}

fn record_copies() {
    let (link, hello) = mirrored_link(Engine::Plain, COPIES);
    let (mut link, mut transcript) = (link.unwrap(), begin(&hello));
    let mut frame = Pool::new().unwrap().alloc_aligned(600, 256).unwrap();
    frame.fill(0x77);
    let frame = frame.freeze();

    // In turn: an aligned record, a loan, and that loan sent on in fragments.
    link.send((1, &frame.slice(128..136))).unwrap();
    assert_eq!(*link.recv().unwrap(), [0x77; 8]);
    link.send((2, &frame)).unwrap();
    let loan = link.recv().unwrap();
    link.send(&loan).unwrap();
    assert_eq!(*link.recv().unwrap(), *frame);

    // A copy in the sender's pool, and one in a file of its own.
    for len in [5000, 13 << 20] {
        link.try_send((3, &vec![5; len])).unwrap();
        assert_eq!(link.recv().unwrap().len(), len);
    }
    transcript.memory("rings", &hello.files[0], FASTBOX..END);
    transcript.compare("copies");
}

#[test]
fn carrying() {
    alone(|| {
        let (link, hello) = mirrored_link(Engine::Plain, COPIES | CARRYING);
        let (mut link, mut transcript, pool) = (link.unwrap(), begin(&hello), Pool::new().unwrap());
        // In turn: a handover, that buffer lent onward, and a parcel whose manifest is in the
        // record and then apart from it.
        link.send((1, &pool.alloc(100).unwrap().into_handover())).unwrap();
        let notice = mirror::receive(&hello.files[1], 2, MsgFlags::MSG_PEEK);
        transcript.packet("keeper", &notice.unwrap());
        let frame = link.recv().unwrap().into_buf().unwrap();
        link.send((2, &frame)).unwrap();
        assert!(link.recv().unwrap().is_lent());
        let attachments = [(&frame).into(), std::os::fd::AsFd::as_fd(&hello.files[0]).into()];
        for body in [&b"parcel"[..], &[3; 600]] {
            link.send((3, fastbox::Parcel::new(body, &attachments))).unwrap();
            let notice = mirror::receive(&hello.files[1], 2, MsgFlags::MSG_PEEK);
            transcript.packet("notice", &notice.unwrap());
            assert_eq!(link.recv().unwrap().take_fds().len(), 1);
        }
        transcript.memory("rings", &hello.files[0], FASTBOX..END);
        transcript.compare("carrying");
    });
}

#[test]
fn a_rendezvous() {
    record_rendezvous(FIRST_RELEASE, "rendezvous");
}

#[test]
fn a_long_rendezvous() {
    record_rendezvous(LONG_RENDEZVOUS, "long-rendezvous");
}

fn record_rendezvous(capabilities: u64, recording: &str) {
    let (link, hello) = mirrored_link(Engine::Cma, capabilities);
    let (mut sender, mut receiver) = match link {
        Err(error) if error.kind() == ErrorKind::Unavailable => {
            return not_tried(&error.to_string());
        }
        link => link.unwrap().split(),
    };
    let (mut transcript, bytes) = (begin(&hello), vec![5; 5000]);
    thread::scope(|scope| {
        scope.spawn(|| sender.send((3, &bytes)).unwrap());
        assert_eq!(*receiver.recv().unwrap(), *bytes);
    });
    transcript.name(bytes.as_ptr().addr() as u64, "&bytes");
    transcript.memory("rings", &hello.files[0], FASTBOX..END);
    transcript.memory("answer", &hello.files[0], 288..296);
    transcript.memory("verdicts", &hello.files[0], 768..776);
    transcript.compare(recording);
}

#[test]
fn one_sided_operations() {
    let name = unique_name();
    let listener = listen(&name);
    let mirror = thread::spawn(move || {
        let socket = listener.accept().unwrap().0;
        (mirror::reflect_hello(&socket, FIRST_RELEASE), mirror::reflect_notices(&socket))
    });
    let mut endpoint = Endpoint::new_with(&config(Engine::Plain)).unwrap();
    let peer = endpoint.connect(&name).expect(RAISE);
    let private = endpoint.expose(vec![0; 64], Access::all()).unwrap();
    let shared = endpoint.expose(Memory::shared(100).unwrap(), Access::READ).unwrap();
    let (key, shared_key) = (private.key(), shared.key());

    endpoint.put(peer, &key, 8, &[0x11; 16]).unwrap();
    endpoint.get(peer, &key, 16, &mut [0; 12]).unwrap();
    let bits = [Op::And(0xf6), Op::Or(0x30), Op::Xor(0x11)];
    let rest = [Op::Min(9), Op::Max(10), Op::CompareSwap { expected: 10, new: 11 }];
    for op in [&[Op::Load, Op::Store(2), Op::Swap(3), Op::Add(4)][..], &bits, &rest].concat() {
        endpoint.atomic(peer, &key, 8, op).unwrap();
    }
    endpoint.atomic32(peer, &key, 20, Op::Add(1)).unwrap();
    // The mirror keeps the region's descriptor, so this fails once it has been asked and answered.
    assert_eq!(kind(endpoint.get(peer, &shared_key, 0, &mut [0; 8])), ErrorKind::Corrupt);
    drop(endpoint);

    let (hello, notices) = mirror.join().unwrap();
    let mut transcript = begin(&hello);
    for (name, key) in [("private", key), ("shared", shared_key)] {
        let words: [u64; 6] = bytemuck::pod_read_unaligned(key.as_bytes());
        name_key(&mut transcript, &words, name);
        transcript.packet("key", &Packet { words: words.into(), files: Vec::new() });
    }
    // How often the bell rings is a matter of timing.
    for notice in notices.iter().filter(|notice| notice.words != [1, 0]) {
        transcript.packet("notice", notice);
    }
    transcript.memory("directory", &hello.files[1], 0..4096);
    transcript.memory("service rings", &hello.files[0], SERVICE..FIFO);
    drop(private);
    transcript.memory("directory after a revocation", &hello.files[1], 0..4096);
    transcript.compare("one-sided");
}

fn the_only_directory() -> File {
    let is_directory = |path: &std::path::PathBuf| {
        fs::read_link(path).is_ok_and(|to| to.to_string_lossy().contains("fastbox-directory"))
    };
    let mut paths = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    File::open(paths.find(is_directory).unwrap()).unwrap()
}

#[test]
fn a_group() {
    alone(|| {
        let name = unique_name();
        let door = listen(&format!("{name}#0"));
        assert_eq!(kind(Group::join(&name, 0, 1)), ErrorKind::NameInUse, "{RAISE}");
        drop(door);

        let mut group = Group::join_with(&name, 0, 1, &config(Engine::Plain)).unwrap();
        let (directory, mut transcript) = (the_only_directory(), Transcript::default());
        let mut note = |title: &str| {
            for note in [8..104, 136..232].map(|range| transcript::read(&directory, range)) {
                transcript.name(note[3], "handle");
                name_key(&mut transcript, &note[5..11], "key");
            }
            transcript.memory(title, &directory, 0..BOARD);
        };
        group.barrier().unwrap();
        note("join and barrier");
        let sym = group.alloc_with::<u32>(5, Hints::new().segment_size(1 << 16)).unwrap();
        note("alloc");
        let sym = group.resize(sym, 7).unwrap();
        note("resize");
        group.expose(vec![0u16; 3]).unwrap();
        note("expose");
        assert_eq!(kind(group.free(sym.slice(1..))), ErrorKind::InvalidInput);
        assert_eq!(kind(group.resize(sym, usize::MAX)), ErrorKind::TooLarge);
        note("a free and a resize that fail");
        drop(group);
        note("leaving");
        transcript.compare("group");
    });
}

#[test]
fn a_stored_key_and_address_keep_their_meaning() {
    let words: [u64; 6] = [7, 0x1000, 300, 0x105, 2, 0x6d2e_d0ed_4ade_6902];
    let key = Key::from_bytes(bytemuck::cast_slice(&words)).expect(RAISE);
    let meaning = (key.len(), key.access(), key.is_shared());
    assert_eq!(meaning, (300, Access::READ | Access::ATOMIC, true), "{RAISE}");

    let text = "@0123456789abcdef00000000000000ff";
    let address = Address::from_bytes(bytemuck::cast_slice(&[0x0123_4567_89ab_cdef_u64, 0xff]));
    assert_eq!(address.expect(RAISE).to_string(), text, "{RAISE}");

    let endpoint = Endpoint::new().unwrap();
    let door = SocketAddr::from_abstract_name(format!("fastbox/{}", endpoint.address()));
    UnixStream::connect_addr(&door.unwrap()).expect(RAISE);
}
