//! The shape of a type: what its values consist of, as a graph, since a type may contain itself.
//!
//! ```text
//! shapes   u32 length of the first | shape of what is sent | shape of what is received
//! shape    u16 count | nodes, of which the first is the type itself
//! node     u8 kind | text name | u16 count | parts
//! part     text label | u16 index of its node
//! text     u8 length | UTF-8
//! ```
//!
//! A side that declares the capability `SHAPES` has its shapes in its segment, behind the last ring
//! and a word that holds their length.
#![cfg_attr(any(not(feature = "serde"), fastbox_loom), allow(dead_code))]

use crate::error::{Error, Result};

/// The most bytes that one shape takes.
const MAX_LEN: usize = 256 << 10;
/// The most bytes that the two shapes of a side take.
pub(crate) const MAX_PAIR_LEN: usize = 4 + 2 * MAX_LEN;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// It could not be traced, or a later release has added its kind. It matches anything.
    Unknown = 0,
    /// A number, a string or an attachment. Only here does the node's name count.
    Scalar = 1,
    /// All parts in turn: a struct, a tuple, an array or a unit.
    Product = 2,
    /// Its one part, any number of times. A map is a sequence of pairs.
    Sequence = 3,
    /// One of the parts: an enum or an option.
    Choice = 4,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Node {
    pub(crate) kind: Kind,
    pub(crate) name: String,
    pub(crate) parts: Vec<Part>,
}

/// A field, a variant or an element.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Part {
    /// Empty if it has no name.
    pub(crate) label: String,
    pub(crate) node: usize,
}

/// Nodes whose parts all lie among them. There is at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Shape(Vec<Node>);

impl Shape {
    pub(crate) fn new(nodes: Vec<Node>) -> Option<Self> {
        let is_sound = |node: &Node| {
            (node.kind != Kind::Sequence || node.parts.len() == 1)
                && node.parts.iter().all(|part| part.node < nodes.len())
        };
        (!nodes.is_empty() && nodes.iter().all(is_sound)).then_some(Self(nodes))
    }

    pub(crate) fn unknown() -> Self {
        Self(vec![Node { kind: Kind::Unknown, name: String::new(), parts: Vec::new() }])
    }

    pub(crate) fn nodes(&self) -> &[Node] {
        &self.0
    }

    /// A shape that is too large is encoded as an unknown one.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        match self.write(&mut bytes) {
            Some(()) if bytes.len() <= MAX_LEN => bytes,
            _ => Self::unknown().encode(),
        }
    }

    fn write(&self, bytes: &mut Vec<u8>) -> Option<()> {
        write_number(bytes, self.0.len())?;
        for node in &self.0 {
            bytes.push(node.kind as u8);
            write_text(bytes, &node.name);
            write_number(bytes, node.parts.len())?;
            for part in &node.parts {
                write_text(bytes, &part.label);
                write_number(bytes, part.node)?;
            }
        }
        Some(())
    }

    pub(crate) fn decode(mut bytes: &[u8]) -> Result<Self> {
        let nodes = (bytes.len() <= MAX_LEN).then(|| read_list(&mut bytes, read_node)).flatten();
        nodes.filter(|_| bytes.is_empty()).and_then(Self::new).ok_or_else(malformed)
    }
}

pub(crate) fn encode_pair(sent: &Shape, received: &Shape) -> Vec<u8> {
    let sent = sent.encode();
    [&(sent.len() as u32).to_ne_bytes()[..], &sent, &received.encode()].concat()
}

/// The encoded shapes of what a side sends, and of what it receives.
pub(crate) fn split_pair(bytes: &[u8]) -> Result<(&[u8], &[u8])> {
    let (len, both) = bytes.split_first_chunk().ok_or_else(malformed)?;
    both.split_at_checked(u32::from_ne_bytes(*len) as usize).ok_or_else(malformed)
}

pub(crate) fn malformed() -> Error {
    Error::corrupt("a description of its types that does not decode")
}

fn write_number(bytes: &mut Vec<u8>, number: usize) -> Option<()> {
    u16::try_from(number).ok().map(|number| bytes.extend(number.to_ne_bytes()))
}

fn write_text(bytes: &mut Vec<u8>, text: &str) {
    let len = text.floor_char_boundary(u8::MAX.into());
    bytes.push(len as u8);
    bytes.extend(&text.as_bytes()[..len]);
}

fn read_number(bytes: &mut &[u8]) -> Option<usize> {
    Some(u16::from_ne_bytes(bytes.split_off(..2)?.try_into().ok()?).into())
}

fn read_text(bytes: &mut &[u8]) -> Option<String> {
    let len = usize::from(*bytes.split_off_first()?);
    // The text ends up in an error, which may be printed to a terminal.
    Some(str::from_utf8(bytes.split_off(..len)?).ok()?.replace(char::is_control, "?"))
}

fn read_list<T>(bytes: &mut &[u8], read: fn(&mut &[u8]) -> Option<T>) -> Option<Vec<T>> {
    (0..read_number(bytes)?).map(|_| read(bytes)).collect()
}

fn read_node(bytes: &mut &[u8]) -> Option<Node> {
    let code = *bytes.split_off_first()?;
    let known = [Kind::Scalar, Kind::Product, Kind::Sequence, Kind::Choice];
    let kind = known.into_iter().find(|&kind| kind as u8 == code).unwrap_or(Kind::Unknown);
    let part =
        |bytes: &mut &[u8]| Some(Part { label: read_text(bytes)?, node: read_number(bytes)? });
    Some(Node { kind, name: read_text(bytes)?, parts: read_list(bytes, part)? })
}
