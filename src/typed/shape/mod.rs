//! Learns the shape of a type from its `Deserialize`.
//!
//! A deserializer is asked for each part of a value in turn, and so sees the type's structure. But
//! one value shows only one variant of an enum. So the tracer deserializes many made-up values: each
//! is steered to a part that has not been seen yet, and is as small as it can be elsewhere. A part
//! that no value reaches stays unknown, and matches anything.

mod graph;
mod tracer;

use std::any::type_name;
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::de::DeserializeOwned;

use super::attachments::{Mode, in_scope};
use crate::config::Config;
use crate::wire::shape::{Kind, Shape, encode_pair};
use graph::Graph;

/// Options with which a handshake checks the peer's types against these: `S` sent, `R` received.
pub(crate) fn checked<S: DeserializeOwned, R: DeserializeOwned>(config: &Config) -> Config {
    config.clone().shapes(encode_pair(&trace::<S>(), &trace::<R>()))
}

pub(crate) fn trace<T: DeserializeOwned>() -> Shape {
    let mut graph = Graph::new(type_name::<T>());
    // A `Deserialize` may panic on a value that its program never makes.
    let explore = AssertUnwindSafe(|| graph.explore(tracer::deserialize::<T>));
    let (explored, _) = in_scope(Mode::Tracing, None, || catch_unwind(explore));
    explored.ok().and_then(|()| graph.into_shape()).unwrap_or_else(Shape::unknown)
}

/// A number that is the same for all shapes that match, in every build. It is `None` if a part is
/// unknown. It ignores names, so it misses fields of one type that have changed places.
#[allow(dead_code, reason = "for patterns that have no room for a whole shape")]
pub(crate) fn digest(shape: &Shape) -> Option<u64> {
    /// Nesting below this many sequences and enums does not count.
    const ROUNDS: usize = 32;
    /// The hash of some fields, and the factor by which they shift the hash of those before them.
    /// Joining these is associative, so it does not matter how fields are grouped.
    type Hash = (u64, u64);
    const EMPTY: Hash = (0, 1);
    fn join(front: Hash, back: Hash) -> Hash {
        (front.0.wrapping_mul(back.1).wrapping_add(back.0), front.1.wrapping_mul(back.1))
    }
    fn field(kind: Kind, words: impl Iterator<Item = u64>) -> Hash {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let mix =
            |hash: u64, word: u64| (hash.rotate_left(29) ^ word).wrapping_mul(ODD).wrapping_add(1);
        (words.fold(mix(ODD, kind as u64), mix).rotate_left(32), ODD)
    }

    let nodes = shape.nodes();
    let mut outer = vec![EMPTY; nodes.len()];
    for _ in 0..ROUNDS {
        let mut hashes: Vec<Option<Hash>> = vec![None; nodes.len()];
        // A product needs the hashes of its fields first, and one that contains itself has none.
        while hashes.contains(&None) {
            let before = hashes.clone();
            for (index, node) in nodes.iter().enumerate().rev() {
                let mut parts = node.parts.iter().map(|part| part.node);
                hashes[index] = match node.kind {
                    Kind::Unknown => None,
                    Kind::Scalar => Some(field(node.kind, node.name.bytes().map(u64::from))),
                    Kind::Product => parts.try_fold(EMPTY, |all, it| Some(join(all, hashes[it]?))),
                    kind => Some(field(kind, parts.map(|part| outer[part].0))),
                };
            }
            if hashes == before {
                return None;
            }
        }
        outer = hashes.into_iter().flatten().collect();
    }
    Some(outer[0].0)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde::Deserialize;

    use super::*;

    #[derive(Deserialize)]
    #[allow(dead_code)]
    enum Tree<T> {
        Fork(Box<Tree<T>>, Box<Tree<T>>),
        Leaf(T),
    }

    fn digest_of<T: DeserializeOwned>() -> u64 {
        digest(&trace::<T>()).unwrap()
    }

    #[test]
    fn digests_are_equal_exactly_where_shapes_match() {
        assert_eq!(digest_of::<Tree<((u8, u8), i8)>>(), digest_of::<Tree<(u8, (), (u8, i8))>>());
        assert_eq!(digest_of::<BTreeMap<u8, String>>(), digest_of::<Vec<(u8, String)>>());
        let mut digests = vec![
            digest_of::<()>(),
            digest_of::<i64>(),
            digest_of::<u64>(),
            digest_of::<(u64, i64)>(),
            digest_of::<(i64, u64)>(),
            digest_of::<Vec<u64>>(),
            digest_of::<Option<u64>>(),
            digest_of::<Tree<u64>>(),
            digest_of::<Tree<i64>>(),
        ];
        digests.sort_unstable();
        assert!(digests.windows(2).all(|pair| pair[0] != pair[1]));
        assert_eq!(digest(&trace::<Vec<serde::de::IgnoredAny>>()), None);
    }
}
