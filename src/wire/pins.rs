//! Version 1 of the layouts, as numbers. `tests/wire` pins what real conversations leave in them.

use super::capabilities::Capabilities;
use super::hello::{self, Hello, Membership, Pattern, Role, Status};
use super::notice::Notice;
use super::record::{Header, Span, kind};
use super::segment::{self, Layout};
use super::{board, key, request};
use crate::error::ErrorKind;

macro_rules! pin {
    ($now:expr, $recorded:expr) => {
        assert_eq!(
            $now, $recorded,
            "the wire format has changed: raise the protocol version; see docs/internals/wire-format.md"
        )
    };
}

const MAGIC: u64 = u64::from_ne_bytes(*b"fastbox\0");

#[test]
fn the_hello() {
    let mut hello = Hello {
        pattern: Pattern::Plain,
        role: Role::Endpoint,
        status: Status::Accepted,
        fastbox_size: 512,
        fifo_size: 1024,
        max_message: 1 << 34,
        identity: [71, 72, 73],
        address: [81, 82],
        membership: Some(Membership { rank: 5, size: 9 }),
        capabilities: Capabilities::from_words([91, 1 << 63]),
    };
    let mut words = [MAGIC, 1, 2, 0, 512, 1024, 1 << 34, 71, 72, 73, 81, 82, 5, 9, 91, 1 << 63];
    let statuses = [
        (Status::Accepted, 0),
        (Status::UserNotAllowed, 1),
        (Status::Duplicate, 2),
        (Status::Mismatch, 3),
        (Status::Exhausted, 4),
    ];
    for role in [(Role::Link, 1), (Role::Endpoint, 2)] {
        for status in statuses {
            ((hello.role, words[2]), (hello.status, words[3])) = (role, status);
            pin!(bytemuck::cast::<_, [u64; 16]>(hello.encode()), words);
            pin!(Hello::decode(bytemuck::cast_slice(&words)).ok(), Some(hello));
        }
    }
    for pattern in [(Pattern::Rpc, 101), (Pattern::Topic, 201), (Pattern::Mpmc, 301)] {
        (hello.pattern, words[1]) = pattern;
        pin!(Hello::decode(bytemuck::cast_slice(&words)).ok(), Some(hello));
    }
}

/// No version may change this.
#[test]
fn two_words_tell_another_version() {
    let error = Hello::decode(bytemuck::cast_slice(&[MAGIC, hello::VERSION + 1])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::VersionMismatch);
}

#[test]
fn notices() {
    for (notice, words) in [
        (Notice::Bell, [1u64, 0]),
        (Notice::Chunk(7), [2, 7]),
        (Notice::Region(8), [3, 8]),
        (Notice::Service, [4, 0]),
        (Notice::Keeper, [5, 0]),
        (Notice::Forget(9), [6, 9]),
        (Notice::Parcel(2), [7, 2]),
    ] {
        pin!(bytemuck::cast::<_, [u64; 2]>(notice.encode()), words);
        pin!(Notice::decode(bytemuck::cast(words)), Some(notice));
    }
}

#[test]
fn record_headers() {
    use kind::*;
    let kinds = [DATA, WRAP, MOVE, START, FRAGMENT, LOAN, RENDEZVOUS, REQUEST, REPLY];
    pin!(kinds, [1, 2, 3, 4, 5, 6, 7, 8, 9]);
    pin!([COPY, FILE, ALIGNED], [10, 11, 32]);
    pin!(Capabilities::COPIES, Capabilities::from_words([1, 0]));
    pin!(Capabilities::LONG_RENDEZVOUS, Capabilities::from_words([2, 0]));
    let header = Header(0x0001_2345_0000_ab06);
    pin!(Header::new(6, 0xab, 0x12345), header);
    pin!((header.kind(), header.tag(), header.len()), (6, 0xab, 0x12345));
}

#[test]
fn handovers_and_parcels() {
    use super::alignment::Alignment;
    use super::loan::{Origin, Terms};
    use super::parcel::*;
    pin!([kind::HANDOVER, kind::PARCEL], [12, 13]);
    let bits = [Capabilities::KEEPERS, Capabilities::HANDOVERS, Capabilities::PARCELS];
    pin!(bits, [4, 8, 16].map(|bit| Capabilities::from_words([bit, 0])));
    pin!([MAX_FDS, MAX_CHUNK_FDS, MAX_LOANS, super::notice::MAX_HOPS], [128, 64, 31, 8]);
    let (origin, alignment) = (Origin::Copy, Alignment::LINE);
    let terms = Terms {
        origin,
        alignment,
        chunk_serial: 9,
        chunk_slot: 2,
        slot: 3,
        offset: 64,
        len: 70,
        header_len: 0,
    };
    let manifest = Some(LoanEntry { terms, descriptors: 1 });
    let words = [5, 4, 1, 10, 1, 9, 0x0600_0002_0000_0003, 64, 70, 0];
    pin!(Envelope { len: 5, descriptors: 4, manifest }.encode(), (words, 10));
    pin!(Entry::Copied { alignment, len: 5 }.encode(), [0, 0, 6, 5, 0, 0, 0]);
    pin!(manifest_start(2, 3), [2, 3]);
}

#[test]
fn record_spans() {
    // A length, then where the payload and the next header lie for a header at 0, 16, 32 and 48.
    for (len, places) in [
        (0, [(8, 16), (24, 32), (40, 48), (56, 64)]),
        (8, [(8, 16), (24, 32), (40, 48), (56, 64)]),
        (9, [(8, 32), (24, 48), (40, 64), (56, 80)]),
        (24, [(8, 32), (24, 48), (40, 64), (56, 80)]),
        (25, [(8, 64), (24, 64), (40, 128), (56, 128)]),
        (56, [(8, 64), (24, 128), (40, 128), (56, 128)]),
        (57, [(64, 128); 4]),
        (64, [(64, 128); 4]),
        (65, [(64, 192); 4]),
        (65536, [(64, 65600); 4]),
    ] {
        let spans = [0, 16, 32, 48].map(|at| Span::new(at, len));
        pin!((len, spans.map(|span| (span.payload, span.next))), (len, places));
    }
}

#[test]
fn the_segment() {
    use segment::*;
    use word::*;
    let Layout { messages, service, len } = Layout::new(16 << 10, 2 << 20).unwrap();
    pin!((messages.words, messages.rings), (0, [8192..24576, 290816..2387968]));
    pin!((service.words, service.rings), (384, [24576..28672, 28672..290816]));
    pin!(len, 2387968);
    pin!([CONSUMER_SLEEP, PRODUCER_SLEEP, LEASE], [0, 128, 136]);
    pin!((TAILS, [GRANT, LOANS_RECEIVED, ANSWER]), ([256, 264], [272, 280, 288]));
    pin!(
        [ENGINE_STATES, POOL_WAITERS, INSIDE, returned(0), returned(1)],
        [768, 776, 896, 4096, 4104]
    );
    pin!([MAX_UNRECEIVED_LOANS, LOAN_SLOTS, CHUNK_SLOTS], [256, 512, 64]);
    pin!([CLOSED, ALWAYS, FIRST_POSITION], [u64::MAX, u64::MAX, 0xffff_ffff_ffff_ff00]);
}

#[test]
fn ring_sizes() {
    let sizes = [448, 512, 544, 576, 1 << 30, (1 << 30) + 64];
    pin!(
        sizes.map(|size| Layout::new(size, size).is_ok()),
        [false, true, false, true, true, false]
    );
}

#[test]
fn the_directory_and_the_service_lane() {
    use key::*;
    use request::*;
    pin!([entry(0), entry(1), SLOTS, DIRECTORY_LEN], [448, 480, 65536, 2097600]);
    pin!([KEY_WORDS, ENTRY_WORDS, REQUEST_WORDS, REPLY_WORDS], [6, 4, 7, 2]);
    pin!((SHARED, PIECE, WINDOW), (256, 32768, 16));
    pin!([OPEN, PUT, GET, ATOMIC_64, ATOMIC_32], [1, 2, 3, 4, 5]);
    pin!([DONE, REVOKED], [0, 1]);
}

#[test]
fn the_hints() {
    use super::hints::*;
    pin!([START, word_of(65), ASLEEP, BITS], [2_162_688, 2_162_696, 2_162_944, 2048]);
    let wishes = [Wish::Bell, Wish::Hints(5), Wish::Nothing];
    pin!(wishes.map(|wish| wish.encode(3)), [3, 0x4000_0000_0003_0005, 0x4000_0000_0003_ffff]);
    pin!(wishes.map(|wish| Wish::decode(wish.encode(3))), wishes);
    pin!(Capabilities::HINTS.to_words(), [1 << 5, 0]);
}

#[test]
fn the_collectives() {
    use super::arguments::{Arguments, CLOSURE, Element, digest};
    use super::scratch::{self, Layout, is_shared_out, lane};
    use board::Collective::*;
    let calls = [Free, Next, Split, Broadcast, AllToAll, AllReduce, Scan, AllReduceSym];
    pin!(calls.map(|call| call as u8), [5, 6, 8, 9, 13, 16, 18, 22]);
    let element = Element { size: 8, number: 14 };
    let arguments =
        Arguments { len: 3, element, root: 2, operation: CLOSURE, digest: 7, is_refused: true };
    pin!(arguments.encode(), [3, 0x880e_0002_0000_0008, 7]);
    pin!(digest([0]), 0x9e37_79b9_7f4a_7c15_u64.rotate_left(29));
    pin!([board::data(2), board::data(3), board::DATA_LEN, scratch::LEN], [32, 160, 96, 2 << 20]);
    let piece = |longest| Layout::new(longest, 1, 1, 2).piece();
    pin!([1000, 20_000, 128 << 10, 1 << 30].map(piece), [1000, 16 << 10, 32 << 10, 128 << 10]);
    pin!(Layout::new(100, 1, 3, 4).offset(5, lane(2, 1, 4)), (512 << 10) + 2 * 128);
    pin!(Layout::new(3000, 1, 1, 2).offset(11, 0), 3 * (512 << 10) + 2 * 4096);
    pin!([16 << 10, (16 << 10) + 1].map(|len| is_shared_out(len, 1, 4)), [false, true]);
}

#[test]
fn the_board() {
    use board::*;
    pin!([stamp(2), note(2, 0), stamp(3), note(3, NOTE_WORDS - 1)], [0, 8, 128, 224]);
    pin!([ROUND_SLEEP, SIGNAL_SLEEP, LEFT, BLAME], [256, 384, 392, 400]);
    for (fault, word) in [
        (Fault::Died, 0x600),
        (Fault::Disagreed, 0x601),
        (Fault::Missing, 0x602),
        (Fault::Left, 0x603),
    ] {
        pin!(Blame { fault, rank: 5 }.encode(), word);
        pin!(Blame::decode(word), Some(Blame { fault, rank: 5 }));
    }
}

#[test]
#[cfg(target_endian = "little")]
fn the_shapes() {
    use super::shape::{Kind, Node, Part, Shape, encode_pair};

    let parts = vec![Part { label: "x".to_owned(), node: 0 }];
    let shape = Shape::new(vec![Node { kind: Kind::Choice, name: "E".to_owned(), parts }]).unwrap();
    let pair = b"\x0b\0\0\0\x01\0\x04\x01E\x01\0\x01x\0\0\x01\0\0\0\0\0";
    pin!(encode_pair(&shape, &Shape::unknown()), pair);
    pin!([Kind::Scalar, Kind::Product, Kind::Sequence].map(|kind| kind as u8), [1, 2, 3]);
    pin!(Capabilities::SHAPES.to_words(), [1 << 8, 0]);
}
