//! Shapes of types: any bytes, and any graph, are compared in bounded time and without a panic, and
//! both sides come to the same result.
#![no_main]

use arbitrary::Arbitrary;
use fastbox::ErrorKind::{Corrupt, TypeMismatch};
use fastbox::fuzzing::compare_shapes;
use fastbox_fuzz::tolerate;

#[derive(Arbitrary, Debug)]
enum Shape<'a> {
    Bytes(&'a [u8]),
    /// Well framed, so that the comparison is reached.
    Graph(Vec<Node>),
}

#[derive(Arbitrary, Debug)]
struct Node {
    kind: u8,
    name: u8,
    /// A label and a node each.
    parts: Vec<(u8, u8)>,
}

impl Shape<'_> {
    fn encode(&self) -> Vec<u8> {
        let nodes = match self {
            Self::Bytes(bytes) => return bytes.to_vec(),
            Self::Graph(nodes) => nodes,
        };
        let text = |choice: u8| [&b"\0"[..], b"\x01a", b"\x01b"][usize::from(choice) % 3];
        let number = |number: usize| (number as u16).to_ne_bytes();
        let mut bytes = number(nodes.len()).to_vec();
        for Node { kind, name, parts } in nodes {
            bytes.extend([&[kind % 6], text(*name), &number(parts.len())].concat());
            for &(label, node) in parts {
                bytes.extend([text(label), &number(usize::from(node) % nodes.len())].concat());
            }
        }
        bytes
    }
}

libfuzzer_sys::fuzz_target!(|shapes: [Shape<'_>; 2]| {
    let [one, other] = shapes.map(|shape| shape.encode());
    let [here, there] = [(&one, &other), (&other, &one)]
        .map(|(ours, theirs)| tolerate(compare_shapes(ours, theirs), &[Corrupt, TypeMismatch]));
    assert_eq!(here, there);
});
