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
use crate::wire::shape::{Shape, encode_pair};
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
