//! Keys and addresses: arbitrary bytes decode to themselves or not at all, and a forged key that
//! passes its checksum still reaches nothing.
#![no_main]

use std::cell::RefCell;

use arbitrary::Arbitrary;
use fastbox::ErrorKind::{InvalidInput, OutOfBounds, PermissionDenied, Revoked};
use fastbox::{Access, Address, Endpoint, Key, Memory, Op, PeerId, Region};
use fastbox_fuzz::{Word, tolerate};

const LEN: usize = 64;

#[derive(Arbitrary, Debug)]
struct Input<'a> {
    is_shared: bool,
    /// To the first five words of a real key.
    changes: [Option<Word>; 5],
    offset: Word,
    len: u8,
    bytes: &'a [u8],
}

fn owner() -> (Endpoint, PeerId, [Region; 2]) {
    let mut endpoint = Endpoint::new().unwrap();
    let me = endpoint.connect_address(&endpoint.address()).unwrap();
    let memories = [vec![0; LEN].into(), Memory::shared(LEN).unwrap()];
    let regions = memories.map(|memory| endpoint.expose(memory, Access::READ).unwrap());
    (endpoint, me, regions)
}

thread_local! {
    static OWNER: RefCell<(Endpoint, PeerId, [Region; 2])> = RefCell::new(owner());
}

fn decode(bytes: &[u8]) {
    if let Some(key) = tolerate(Key::from_bytes(bytes), &[InvalidInput]) {
        assert_eq!(key.as_bytes(), bytes);
    }
    if let Some(address) = tolerate(Address::from_bytes(bytes), &[InvalidInput]) {
        assert_eq!(address.as_bytes(), bytes);
        assert_eq!(address.to_string().parse::<Address>().unwrap(), address);
    }
    let text = String::from_utf8_lossy(bytes);
    if let Some(address) = tolerate(text.parse::<Address>(), &[InvalidInput]) {
        assert_eq!(address.to_string(), text.to_ascii_lowercase());
    }
}

fn forge(input: &Input<'_>, (endpoint, me, regions): &mut (Endpoint, PeerId, [Region; 2])) {
    let real = regions[usize::from(input.is_shared)].key();
    let [entry @ .., slot]: [u64; 5] = std::array::from_fn(|index| {
        let word = u64::from_ne_bytes(real.as_bytes().as_chunks().0[index]);
        input.changes[index].map_or(word, Word::get)
    });
    let Some(key) = tolerate(fastbox::fuzzing::key(slot as usize, entry), &[InvalidInput]) else {
        return;
    };
    let refusals = &[Revoked, PermissionDenied, OutOfBounds];
    let (offset, mut bytes) = (input.offset.get() as usize, vec![1; input.len.into()]);
    assert!(tolerate(endpoint.put(*me, &key, offset, &bytes), refusals).is_none());
    assert!(tolerate(endpoint.atomic(*me, &key, offset, Op::Add(1)), refusals).is_none());
    let fits = offset.checked_add(bytes.len()).is_some_and(|end| end <= LEN);
    match tolerate(endpoint.get(*me, &key, offset, &mut bytes), refusals) {
        Some(()) => assert!(fits && bytes.iter().all(|&byte| byte == 0)),
        None => assert!(!fits || key != real),
    }
}

libfuzzer_sys::fuzz_target!(|input: Input<'_>| {
    decode(input.bytes);
    OWNER.with_borrow_mut(|owner| forge(&input, owner));
});
