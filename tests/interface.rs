//! What the interface promises besides its signatures: traits, and the forms that each call has.
#![cfg(not(fastbox_loom))]

#[path = "common/mod.rs"]
mod common;

use std::fmt::Debug;
use std::hash::Hash;
use std::os::fd::{AsFd, AsRawFd};
use std::panic::{RefUnwindSafe, UnwindSafe};

use common::{kind, role};
use fastbox::ErrorKind::{Closed, PeerDied, WouldBlock};
use fastbox::{
    Access, Address, Buf, BufMut, ByteReader, ByteStream, ByteWriter, CacheOptions, CacheStats,
    Completion, Config, Context, Credentials, Endpoint, Engine, EngineChoice, Error, ErrorKind,
    Event, Group, Hints, HugePages, Key, Limits, Link, Listener, Memory, Message, MessageRef,
    Mlock, Op, OperationId, PeerId, Pool, PoolStats, Preview, Receiver, Region, Registration,
    RegistrationCache, Reservation, Result, Rights, Sender, Setting, Stats, Sym, Waker,
    tokio as asynchronous, typed,
};

/// Fails to compile unless each type has the traits.
macro_rules! assert_traits {
    ([$($traits:tt)*] $($type:ty),* $(,)?) => {
        const _: () = {
            const fn has_them<T: $($traits)*>() {}
            $(has_them::<$type>();)*
        };
    };
}

type Cache = RegistrationCache<Mlock>;
/// The typed channels and `Sym` hold no value, so they must not depend on its traits.
type Awkward = std::rc::Rc<std::cell::Cell<u8>>;

assert_traits!([Send + Sync + Unpin + Debug + UnwindSafe + RefUnwindSafe]
    Link, Sender, Receiver, Listener, ByteStream, ByteReader, ByteWriter,
    Message, MessageRef<'_>, Pool, Buf, BufMut, Endpoint, Event<'_>, Completion, Waker,
    Memory, Region, Group, Cache, Registration<Mlock>, Error, Config, Setting, EngineChoice,
    typed::Link<Awkward>, typed::Listener<Awkward>, typed::Sender<Awkward>, typed::Receiver<Awkward>,
);
assert_traits!([Send + Sync + Unpin + Debug]
    asynchronous::Link, asynchronous::Sender, asynchronous::Receiver, asynchronous::Listener,
    asynchronous::Endpoint, asynchronous::ByteStream, asynchronous::ByteReader,
    asynchronous::ByteWriter, Reservation<'_>, Context<'_>,
);
assert_traits!([Send + Sync + Unpin + Debug + UnwindSafe + RefUnwindSafe + Copy + Eq + Hash]
    Access, Address, Credentials, Engine, ErrorKind, HugePages, Key, Op, Op<u32>, OperationId,
    PeerId, Rights, Sym<Awkward>,
);
assert_traits!([Send + Sync + Unpin + Debug + UnwindSafe + RefUnwindSafe + Copy + Eq]
    CacheOptions, CacheStats, Hints, Limits, PoolStats, Preview, Stats,
);
assert_traits!([Clone] Pool, Buf, Waker, Cache, Registration<Mlock>, Config, typed::Sender<Awkward>);
assert_traits!([Default] Config, CacheOptions, Hints, Mlock);
assert_traits!([Clone + std::error::Error + Into<std::io::Error> + 'static] Error);
assert_traits!([AsFd + AsRawFd]
    Sender, Receiver, Listener, Endpoint, ByteReader, ByteWriter, typed::Receiver<Awkward>,
);

#[test]
fn messages_and_buffers_compare_with_bytes_and_text() {
    macro_rules! assert_says_hello {
        ($value:expr) => {{
            assert_eq!($value, b"hello");
            assert_eq!($value, *b"hello");
            assert_eq!($value, b"hello"[..]);
            assert_eq!($value, &b"hello"[..]);
            assert_eq!($value, b"hello".to_vec());
            assert_eq!($value, "hello");
            assert_eq!($value, *"hello");
            assert_eq!($value, "hello".to_owned());
            assert_ne!($value, "hell");
            assert_ne!($value, b"jello");
        }};
    }
    let (mut link, mut peer) = Link::pair().unwrap();
    let mut buffer = Pool::new().unwrap().alloc(5).unwrap();
    buffer.copy_from_slice(b"hello");
    assert_says_hello!(buffer);
    let buffer = buffer.freeze();
    assert_says_hello!(buffer);
    link.send((7, (b"header", &buffer))).unwrap();
    link.send("hello").unwrap();
    let message = peer.recv().unwrap();
    assert_says_hello!(message);
    peer.recv_with(|message| assert_says_hello!(message)).unwrap();
}

/// The same calls on a blocking link and on an async one.
macro_rules! assert_try_forms {
    ($pair:expr) => {{
        let (mut link, mut peer) = $pair.unwrap();
        let mut room = [0; 8];
        assert_eq!(kind(peer.try_peek()), WouldBlock);
        assert_eq!(kind(peer.try_recv_into(&mut room)), WouldBlock);
        assert_eq!(kind(peer.try_recv_with(|_| ())), WouldBlock);
        let full = loop {
            match link.try_reserve(3) {
                Ok(mut message) => {
                    message.copy_from_slice(b"one");
                    message.commit().unwrap();
                }
                Err(error) => break error.kind(),
            }
        };
        assert_eq!(full, WouldBlock);
        assert_eq!(peer.try_peek().unwrap().len(), 3);
        assert_eq!((peer.try_recv_into(&mut room).unwrap(), &room[..3]), (3, &b"one"[..]));
        assert!(peer.try_recv_with(|message| message == "one").unwrap());
        peer
    }};
}

fn small_rings() -> Config {
    Config::new().fastbox_size(1024).fifo_size(4096)
}

#[test]
fn the_try_forms_of_a_link_never_wait() {
    assert_try_forms!(Link::pair_with(&small_rings()));
}

#[tokio::test]
async fn an_async_link_has_them_too_and_can_leave_the_runtime() {
    let mut link = assert_try_forms!(asynchronous::Link::pair_with(&small_rings())).into_blocking();
    assert_eq!(link.recv().unwrap(), "one");
    assert_eq!(kind(link.send("to nobody")), Closed);
}

#[test]
fn try_recv_from_never_waits() {
    let mut endpoint = Endpoint::new().unwrap();
    let me = endpoint.connect_address(&endpoint.address()).unwrap();
    assert_eq!(kind(endpoint.try_recv_from(me)), WouldBlock);
    endpoint.send(me, "hello").unwrap();
    assert_eq!(endpoint.try_recv_from(me).unwrap(), "hello");
}

#[test]
fn iteration_pauses_when_nothing_is_there_and_ends_at_a_close() {
    let (mut link, peer) = Link::pair().unwrap();
    let (_, mut receiver) = peer.split();
    for _ in 0..2 {
        link.send("one").unwrap();
        link.send("two").unwrap();
        assert_eq!(receiver.try_iter().collect::<Result<Vec<_>>>().unwrap(), ["one", "two"]);
    }
    link.send("last").unwrap();
    drop(link);
    assert_eq!(receiver.collect::<Result<Vec<_>>>().unwrap(), ["last"]);
}

#[test]
fn a_death_is_the_last_item() {
    let sender = role("sender", |_| {
        let mut link = Link::from_parent().unwrap();
        link.send("last").unwrap();
        std::process::exit(0);
    });
    let (link, _child) = sender.link("");
    let items = link.split().1.map(|item| item.map(Vec::from).map_err(|error| error.kind()));
    assert_eq!(items.take(3).collect::<Vec<_>>(), [Ok(b"last".to_vec()), Err(PeerDied)]);
}

#[test]
fn a_set_of_rights_has_only_the_rights_that_exist() {
    const BOTH: Access = Access::READ.union(Access::ATOMIC);
    assert!(BOTH.contains(Access::ATOMIC) && !BOTH.contains(Access::READ | Access::WRITE));
    assert_eq!(BOTH | Access::WRITE, Access::all());
    assert_eq!(format!("{BOTH:?}"), "Access(READ | ATOMIC)");
    assert_eq!(Access::from_bits(BOTH.to_bits()), Some(BOTH));
    assert_eq!([8, 0x101].map(Access::from_bits), [None, None]);
    assert_eq!(Rights::from_bits(8), Some(Rights::REMOTE_ATOMIC));
}
