//! Finds the first place where two shapes differ. A *shape* is a graph that describes what a type's
//! `Deserialize` asks for.
//!
//! Only what shows in a message counts. So names may differ, and so may the way in which fields are
//! grouped into structs, tuples and newtypes. But a name that both sides use must be in the same
//! place on both: two fields or variants that have changed places decode, and mean the wrong thing.

use std::collections::{HashMap, HashSet};

use crate::error::{Error, ErrorKind, Result};
use crate::tuning::{MAX_SHAPE_DEPTH, MAX_SHAPE_STEPS};
use crate::wire::shape::{Kind, Node, Shape};

/// What this side does with values of the type.
#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Sending,
    Receiving,
    /// It holds a half of a channel, all of whose halves have one type.
    Sharing,
}

/// Compares two encoded shapes. A part that is unknown, too deep or too large to compare counts as
/// equal.
pub(crate) fn compare(ours: &[u8], theirs: &[u8], direction: Direction) -> Result<()> {
    if ours == theirs {
        return Ok(());
    }
    let (ours, theirs) = (Shape::decode(ours)?, Shape::decode(theirs)?);
    let sides = [ours.nodes(), theirs.nodes()];
    let mut comparison = Comparison { sides, seen: HashSet::new(), steps: 0 };
    let Err(Difference { path, found: [here, there] }) = comparison.values([0, 0], 0) else {
        return Ok(());
    };
    let [own_type, peer_type] = sides.map(|nodes| &nodes[0].name);
    const ORDER: &str = ", and give what a side sends and receives in the right order";
    let (we, peer, they, order) = match direction {
        Direction::Sending => ("sends", "peer", "receives", ORDER),
        Direction::Receiving => ("receives", "peer", "sends", ORDER),
        Direction::Sharing => ("expects", "channel", "carries", ""),
    };
    let text = format_args!(
        "this side {we} {own_type} and the {peer} {they} {peer_type}, which differ at \
         `{own_type}{path}`: this side has {here} and the {peer} has {there}; build both with the \
         same definition{order}"
    );
    Err(Error::new(ErrorKind::TypeMismatch, text))
}

struct Difference {
    path: String,
    /// What this side has there, and what the peer has.
    found: [String; 2],
}

impl Difference {
    fn within(mut self, path: &str) -> Self {
        self.path.insert_str(0, path);
        self
    }
}

/// A variant, or a field that is not itself made of fields.
struct Member {
    node: usize,
    path: String,
    /// The path without its numbers. It is empty if nothing on the path has a name.
    name: String,
}

/// Each array holds this side's item, and then the peer's.
struct Comparison<'a> {
    sides: [&'a [Node]; 2],
    /// Pairs of nodes that match, or whose comparison is under way.
    seen: HashSet<[usize; 2]>,
    steps: usize,
}

impl Comparison<'_> {
    fn values(&mut self, nodes: [usize; 2], depth: usize) -> Result<(), Difference> {
        if depth > MAX_SHAPE_DEPTH || !self.seen.insert(nodes) {
            return Ok(());
        }
        let mut fields = [Vec::new(), Vec::new()];
        let known = [0, 1].map(|side| {
            let whole = Member { node: nodes[side], path: String::new(), name: String::new() };
            self.flatten(side, whole, 0, &mut fields[side]).is_some()
        });
        if self.steps > MAX_SHAPE_STEPS {
            return Ok(());
        }
        // Behind a field of unknown shape, the two lists cannot be lined up.
        let unknown_from =
            [0, 1].map(|side| if known[side] { usize::MAX } else { fields[side].len() });
        fields.iter_mut().for_each(|it| it.truncate(unknown_from[0].min(unknown_from[1])));
        self.members(&fields, "field", |this, nodes| this.field(nodes, depth))
    }

    /// Lists the fields in the order of their bytes. Stops with `None` at one that is unknown.
    fn flatten(
        &mut self,
        side: usize,
        at: Member,
        depth: usize,
        fields: &mut Vec<Member>,
    ) -> Option<()> {
        self.steps += 1 + at.path.len() / 8;
        let node = &self.sides[side][at.node];
        if node.kind == Kind::Unknown || depth > MAX_SHAPE_DEPTH || self.steps > MAX_SHAPE_STEPS {
            return None;
        }
        if node.kind != Kind::Product {
            fields.push(at);
            return Some(());
        }
        node.parts.iter().enumerate().try_for_each(|(index, part)| {
            let (path, name) = match (part.label.as_str(), node.parts.len()) {
                ("", 1) => (at.path.clone(), at.name.clone()),
                ("", _) => (format!("{}.{index}", at.path), at.name.clone()),
                (label, _) => (format!("{}.{label}", at.path), format!("{}.{label}", at.name)),
            };
            self.flatten(side, Member { node: part.node, path, name }, depth + 1, fields)
        })
    }

    fn field(&mut self, nodes: [usize; 2], depth: usize) -> Result<(), Difference> {
        let [ours, theirs] = [0, 1].map(|side| &self.sides[side][nodes[side]]);
        match (ours.kind, theirs.kind) {
            (Kind::Scalar, Kind::Scalar) if ours.name == theirs.name => Ok(()),
            (Kind::Sequence, Kind::Sequence) => self
                .values([ours.parts[0].node, theirs.parts[0].node], depth + 1)
                .map_err(|difference| difference.within("[_]")),
            (Kind::Choice, Kind::Choice) => {
                self.steps += ours.parts.len() + theirs.parts.len();
                if self.steps > MAX_SHAPE_STEPS {
                    return Ok(());
                }
                let variants = [ours, theirs].map(variants);
                self.members(&variants, "variant", |this, nodes| this.values(nodes, depth + 1))
            }
            _ => Err(Difference {
                path: String::new(),
                found: [ours, theirs].map(|it| it.name.clone()),
            }),
        }
    }

    /// Lines up two lists of fields or variants, and compares each pair with `compare`.
    fn members(
        &mut self,
        lists: &[Vec<Member>; 2],
        noun: &str,
        compare: impl Fn(&mut Self, [usize; 2]) -> Result<(), Difference>,
    ) -> Result<(), Difference> {
        let places = lists.each_ref().map(|list| first_places(list));
        let has_moved = |member: &Member| {
            let [here, there] = places.each_ref().map(|places| places.get(member.name.as_str()));
            here.is_some() && there.is_some() && here != there
        };
        for index in 0..lists[0].len().max(lists[1].len()) {
            match lists.each_ref().map(|list| list.get(index)) {
                [Some(ours), Some(theirs)] if !has_moved(ours) && !has_moved(theirs) => {
                    compare(self, [ours.node, theirs.node])
                        .map_err(|difference| difference.within(&ours.path))?;
                }
                pair => {
                    let found = [0, 1].map(|side| self.describe(side, noun, pair[side]));
                    return Err(Difference { path: String::new(), found });
                }
            }
        }
        Ok(())
    }

    fn describe(&self, side: usize, noun: &str, member: Option<&Member>) -> String {
        let Some(member) = member else { return format!("no further {noun}") };
        match (member.path.trim_start_matches(['.', ':']), &*self.sides[side][member.node].name) {
            ("", name) => name.to_owned(),
            (path, "" | "()") => format!("the {noun} `{path}`"),
            (path, name) => format!("the {noun} `{path}` ({name})"),
        }
    }
}

fn variants(choice: &Node) -> Vec<Member> {
    let parts = choice.parts.iter().enumerate();
    let members = parts.map(|(index, part)| {
        let name = part.label.clone();
        let path = if name.is_empty() { format!("::{index}") } else { format!("::{name}") };
        Member { node: part.node, path, name }
    });
    members.collect()
}

/// Where each name first occurs.
fn first_places(members: &[Member]) -> HashMap<&str, usize> {
    let named = members.iter().enumerate().filter(|(_, member)| !member.name.is_empty());
    named.rev().map(|(index, member)| (member.name.as_str(), index)).collect()
}
