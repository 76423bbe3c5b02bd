//! What is known of a shape while it is traced, and which part to look at next.

use std::collections::HashMap;

use crate::tuning::MAX_SHAPE_STEPS;
use crate::wire::shape::{Kind, Node, Part, Shape};

pub(super) type Labels = &'static [&'static str];

/// One part of a node.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Position {
    pub(super) node: usize,
    pub(super) index: usize,
}

/// Where the traced type itself lies.
pub(super) const ROOT: Position = Position { node: 0, index: 0 };

/// What makes two nodes the same one. This is how a type that contains itself is recognised.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Identity {
    /// A node without parts, by its name.
    Leaf(&'static str),
    /// The name of serde's visitor, the first label, and the number of parts that it announces.
    Visitor(&'static str, Option<&'static str>, usize),
    /// The fields of a variant, or the entry of a map.
    Within(Position),
}

/// A node as it is announced, before any of its parts has been seen.
#[derive(Clone, Copy)]
pub(super) struct Outline {
    pub(super) identity: Identity,
    pub(super) kind: Kind,
    pub(super) name: &'static str,
    pub(super) labels: Labels,
    pub(super) len: usize,
}

impl Outline {
    pub(super) const UNKNOWN: Self = Self::leaf(Kind::Unknown, "");
    pub(super) const UNIT: Self = Self::leaf(Kind::Product, "()");

    pub(super) const fn leaf(kind: Kind, name: &'static str) -> Self {
        Self { identity: Identity::Leaf(name), kind, name, labels: &[], len: 0 }
    }
}

#[derive(Clone, Copy, Default)]
struct Slot {
    node: Option<usize>,
    /// How often this variant has been chosen.
    attempts: usize,
}

struct Draft {
    outline: Outline,
    /// Where the node was first seen.
    parent: Position,
    slots: Vec<Slot>,
    /// The number of parts. Serde counts aliases too, so this may be less than was announced.
    len: usize,
    /// A variant of which a whole value has been made.
    finite_variant: Option<usize>,
    /// A field that refuses the values that are made up for it.
    refusing_field: Option<usize>,
}

pub(super) struct Graph {
    drafts: Vec<Draft>,
    known: HashMap<Identity, usize>,
    steps: usize,
    /// Grows with everything that is learned.
    discoveries: usize,
}

impl Graph {
    pub(super) fn new(name: &'static str) -> Self {
        let mut graph =
            Self { drafts: Vec::new(), known: HashMap::new(), steps: 0, discoveries: 0 };
        graph.add(Outline { name, len: 1, ..Outline::UNIT }, ROOT);
        graph
    }

    /// Calls `deserialize` with a route to each unseen part, for as long as that shows something new.
    /// A route lists the part to take at each node, from the traced type down.
    pub(super) fn explore(&mut self, deserialize: fn(&mut Self, &[usize])) {
        let mut discoveries = None;
        while discoveries.replace(self.discoveries) != Some(self.discoveries) {
            for node in 0..self.drafts.len() {
                for index in 0..self.drafts[node].slots.len() {
                    let position = Position { node, index };
                    if self.is_unseen(position) && self.steps <= MAX_SHAPE_STEPS {
                        deserialize(self, &self.route(position));
                    }
                }
            }
        }
    }

    fn route(&self, position: Position) -> Vec<usize> {
        let upwards = std::iter::successors(Some(position), |it| Some(self.drafts[it.node].parent));
        let mut route: Vec<_> = upwards.take_while(|&it| it != ROOT).map(|it| it.index).collect();
        route.reverse();
        route
    }

    pub(super) fn is_unseen(&self, position: Position) -> bool {
        let draft = &self.drafts[position.node];
        position.index < draft.len
            && draft.slots.get(position.index).is_none_or(|it| it.node.is_none())
    }

    /// Notes what lies at a position, and returns its node. `None` once tracing has gone on too long.
    pub(super) fn record(&mut self, position: Position, outline: Outline) -> Option<usize> {
        self.steps += 1;
        let node = self.find_or_add(outline, position);
        let noted = match self.slot(position).node {
            // The type is not the same each time, or two types have one name.
            Some(earlier) if earlier != node => self.find_or_add(Outline::UNKNOWN, position),
            Some(_) => node,
            None => {
                self.discoveries += 1;
                node
            }
        };
        self.slot(position).node = Some(noted);
        (self.steps <= MAX_SHAPE_STEPS).then_some(node)
    }

    fn find_or_add(&mut self, outline: Outline, parent: Position) -> usize {
        let next = self.drafts.len();
        let node = *self.known.entry(outline.identity).or_insert(next);
        if node == next {
            self.add(outline, parent);
        }
        node
    }

    fn add(&mut self, outline: Outline, parent: Position) {
        // A tuple may announce any length, so its slots are made as they are reached.
        let slots = vec![Slot::default(); outline.labels.len().max(outline.len.min(1))];
        let (len, finite_variant, refusing_field) = (outline.len, None, None);
        self.drafts.push(Draft { outline, parent, slots, len, finite_variant, refusing_field });
    }

    fn slot(&mut self, position: Position) -> &mut Slot {
        let slots = &mut self.drafts[position.node].slots;
        if slots.len() <= position.index {
            slots.resize(position.index + 1, Slot::default());
        }
        &mut slots[position.index]
    }

    /// The variant to take where any will do. Until one is known to end, they take turns.
    pub(super) fn any_variant(&mut self, node: usize) -> Option<usize> {
        let Draft { slots, len, finite_variant, .. } = &mut self.drafts[node];
        let index = finite_variant.or_else(|| (0..*len).min_by_key(|&it| slots[it].attempts))?;
        slots[index].attempts += 1;
        Some(index)
    }

    pub(super) fn handle_whole_variant(&mut self, position: Position) {
        let finite = &mut self.drafts[position.node].finite_variant;
        self.discoveries += usize::from(finite.is_none());
        finite.get_or_insert(position.index);
    }

    /// An enum has no such variant. It has none behind it either, unless its numbers have gaps.
    pub(super) fn handle_missing_variant(&mut self, position: Position) {
        let draft = &mut self.drafts[position.node];
        if position.index > 0 && position.index + 1 == draft.len {
            draft.len -= 1;
            self.discoveries += 1;
        }
    }

    pub(super) fn handle_whole_product(&mut self, node: usize, len: usize) {
        let draft = &mut self.drafts[node];
        (draft.len, draft.refusing_field) = (len, None);
    }

    pub(super) fn handle_refusal(&mut self, position: Position) {
        let refusing = &mut self.drafts[position.node].refusing_field;
        self.discoveries += usize::from(refusing.is_none());
        *refusing = Some(position.index);
    }

    /// Whether an earlier field of the same product keeps this one from being reached in turn.
    pub(super) fn is_behind_refusal(&self, position: Position) -> bool {
        self.drafts[position.node].refusing_field.is_some_and(|field| field < position.index)
    }

    pub(super) fn into_shape(mut self) -> Option<Shape> {
        for node in 0..self.drafts.len() {
            // One unknown field stands for all of a tuple that was not reached.
            let Draft { slots, len, .. } = &self.drafts[node];
            for index in 0..(slots.len() + 1).min(*len) {
                if self.is_unseen(Position { node, index }) {
                    self.record(Position { node, index }, Outline::UNKNOWN);
                }
            }
        }
        Shape::new(self.drafts.iter().map(|draft| self.to_node(draft)).collect())
    }

    fn to_node(&self, draft: &Draft) -> Node {
        let Draft { outline: Outline { kind, name, labels, .. }, len, .. } = *draft;
        let nodes: Vec<_> = draft.slots.iter().take(len).filter_map(|slot| slot.node).collect();
        // Aliases stand among the labels, and nothing tells which ones they are. A struct of which no
        // whole value was made shows that it has some by an unknown field at its end.
        let is_unknown = |&node: &usize| self.drafts[node].outline.kind == Kind::Unknown;
        let may_have_aliases =
            labels.len() != len || kind == Kind::Product && nodes.last().is_some_and(is_unknown);
        let labels =
            if may_have_aliases { &[] } else { labels }.iter().chain(std::iter::repeat(&""));
        let parts = nodes
            .into_iter()
            .zip(labels)
            .map(|(node, &label)| Part { label: label.to_owned(), node });
        Node { kind, name: without_modules(name), parts: parts.collect() }
    }
}

/// Turns `alloc::vec::Vec<app::Job>` into `Vec<Job>`.
fn without_modules(name: &str) -> String {
    let paths = name.split_inclusive(['<', '>', '(', ')', '[', ']', ',', ' ', ';']);
    paths.filter_map(|path| path.rsplit("::").next()).collect()
}
