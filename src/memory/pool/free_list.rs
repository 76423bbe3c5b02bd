//! A set of free ranges. It is kept in private memory, where no peer can reach it.
//!
//! It answers "the lowest range from here on with at least this length" in logarithmic time. A pool
//! needs that order for its laps. The ranks of a group need it to place an allocation alike,
//! whichever release each runs. An allocator with size classes would choose another range.
//!
//! It is a treap: a search tree by start, and a heap by a hashed priority, which keeps it shallow.
//! Each node also knows the longest range in its subtree.

use std::cmp::Ordering;
use std::ops::Range;

use crate::tuning::SPARE_NODES;

type Tree = Option<Box<Node>>;

struct Node {
    range: Range<usize>,
    longest: usize,
    priority: u64,
    lower: Tree,
    higher: Tree,
}

impl Node {
    fn update_longest(&mut self) {
        let longest = |tree: &Tree| tree.as_ref().map_or(0, |node| node.longest);
        self.longest = self.range.len().max(longest(&self.lower)).max(longest(&self.higher));
    }
}

/// Returns the ranges that start below `offset`, and the others.
fn split(tree: Tree, offset: usize) -> (Tree, Tree) {
    let Some(mut node) = tree else { return (None, None) };
    let rest;
    if node.range.start < offset {
        (node.higher, rest) = split(node.higher.take(), offset);
        node.update_longest();
        (Some(node), rest)
    } else {
        (rest, node.lower) = split(node.lower.take(), offset);
        node.update_longest();
        (rest, Some(node))
    }
}

/// Every range of `lower` lies below every range of `higher`.
fn join(lower: Tree, higher: Tree) -> Tree {
    let mut root = match (lower, higher) {
        (None, tree) | (tree, None) => return tree,
        (Some(mut lower), Some(higher)) if lower.priority > higher.priority => {
            lower.higher = join(lower.higher.take(), Some(higher));
            lower
        }
        (lower, Some(mut higher)) => {
            higher.lower = join(lower, higher.lower.take());
            higher
        }
    };
    root.update_longest();
    Some(root)
}

/// Replaces the range at `start` by one that keeps the order. An empty one removes its node, which
/// is returned.
fn replace(tree: &mut Tree, start: usize, range: Range<usize>) -> Tree {
    let node = tree.as_mut()?;
    let removed = match start.cmp(&node.range.start) {
        Ordering::Less => replace(&mut node.lower, start, range),
        Ordering::Greater => replace(&mut node.higher, start, range),
        Ordering::Equal if range.is_empty() => {
            let children = join(node.lower.take(), node.higher.take());
            return std::mem::replace(tree, children);
        }
        Ordering::Equal => {
            node.range = range;
            None
        }
    };
    node.update_longest();
    removed
}

fn first(tree: &Tree, from: usize, len: usize) -> Option<&Node> {
    #[cfg(test)]
    tests::VISITS.set(tests::VISITS.get() + 1);
    let node = tree.as_deref().filter(|node| node.longest >= len)?;
    if node.range.start < from {
        return first(&node.higher, from, len);
    }
    first(&node.lower, from, len)
        .or((node.range.len() >= len).then_some(node))
        .or_else(|| first(&node.higher, from, len))
}

/// No two of its ranges touch.
#[derive(Default)]
pub(crate) struct FreeList {
    root: Tree,
    /// The sum of the lengths.
    bytes: usize,
    insertions: u64,
    #[allow(clippy::vec_box, reason = "it is the boxes that are reused")]
    spare: Vec<Box<Node>>,
}

impl FreeList {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds a range, of which no part is in the list.
    pub(crate) fn give(&mut self, range: Range<usize>) {
        if range.is_empty() {
            return;
        }
        self.bytes += range.len();
        let (before, after) = self.neighbours(range.start);
        let before = before.filter(|before| before.end == range.start);
        match (before, after.filter(|after| after.start == range.end)) {
            (None, None) => self.insert(range),
            (Some(before), None) => self.replace(before.start, before.start..range.end),
            (None, Some(after)) => self.replace(after.start, range.start..after.end),
            (Some(before), Some(after)) => {
                self.replace(after.start, 0..0);
                self.replace(before.start, before.start..after.end);
            }
        }
    }

    /// Removes whatever parts of `range` are in the list.
    pub(crate) fn take(&mut self, range: Range<usize>) {
        while !range.is_empty()
            && let Some(found) = self.neighbours(range.end - 1).0
            && found.end > range.start
        {
            self.bytes -= found.end.min(range.end) - found.start.max(range.start);
            let (head, tail) = (found.start..range.start, range.end..found.end);
            if head.is_empty() {
                self.replace(found.start, tail);
            } else {
                self.replace(found.start, head);
                self.insert(tail);
            }
        }
    }

    /// The whole range that has `offset` in it.
    pub(crate) fn containing(&self, offset: usize) -> Option<Range<usize>> {
        self.neighbours(offset).0.filter(|range| offset < range.end)
    }

    pub(crate) fn last(&self) -> Option<Range<usize>> {
        self.neighbours(usize::MAX).0
    }

    /// The ranges of at least `len` bytes that start at or after `from`, lowest first.
    pub(crate) fn at_least(&self, len: usize, from: usize) -> impl Iterator<Item = Range<usize>> {
        let mut from = from;
        std::iter::from_fn(move || {
            let range = first(&self.root, from, len)?.range.clone();
            from = range.end;
            Some(range)
        })
    }

    /// The last range that starts at or before `offset`, and the one after it.
    fn neighbours(&self, offset: usize) -> (Option<Range<usize>>, Option<Range<usize>>) {
        let (mut tree, mut before, mut after) = (&self.root, None, None);
        while let Some(node) = tree {
            if node.range.start <= offset {
                (before, tree) = (Some(node.range.clone()), &node.higher);
            } else {
                (after, tree) = (Some(node.range.clone()), &node.lower);
            }
        }
        (before, after)
    }

    fn insert(&mut self, range: Range<usize>) {
        if range.is_empty() {
            return;
        }
        let (lower, higher) = split(self.root.take(), range.start);
        self.insertions += 1;
        let priority = hash(self.insertions);
        let node = Node { longest: range.len(), range, priority, lower: None, higher: None };
        let node = match self.spare.pop() {
            Some(mut spare) => {
                *spare = node;
                spare
            }
            None => Box::new(node),
        };
        self.root = join(join(lower, Some(node)), higher);
    }

    fn replace(&mut self, start: usize, range: Range<usize>) {
        let removed = replace(&mut self.root, start, range);
        self.spare.extend(removed.filter(|_| self.spare.len() < SPARE_NODES));
    }
}

/// Spreads consecutive numbers over all of `u64`, with no pattern that the ranges could follow.
fn hash(number: u64) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    (0..3).fold(number, |bits, _| (bits ^ bits >> 29).wrapping_mul(ODD))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    thread_local! {
        /// How many subtrees this thread's searches have looked at.
        pub(super) static VISITS: Cell<usize> = const { Cell::new(0) };
    }

    #[test]
    fn it_agrees_with_a_flag_for_each_byte() {
        let (mut list, mut is_free) = (FreeList::default(), [false; 300]);
        let mut numbers = (1..).map(|number| (hash(number) >> 32) as usize);
        let mut below = |bound: usize| numbers.next().unwrap() % bound;
        for _ in 0..20_000 {
            let (start, gives) = (below(280), below(2) == 0);
            let range = start..start + below(20);
            list.take(range.clone());
            if gives {
                list.give(range.clone());
            }
            is_free[range].fill(gives);

            let (mut expected, mut at) = (Vec::new(), 0);
            for run in is_free.chunk_by(|one, next| one == next) {
                expected.extend(run[0].then_some(at..at + run.len()));
                at += run.len();
            }
            assert_eq!(list.bytes(), expected.iter().map(Range::len).sum());
            assert_eq!(list.last().as_ref(), expected.last());
            let (len, from) = (1 + below(20), below(300));
            assert_eq!(list.containing(from).is_some(), is_free[from]);
            expected.retain(|range| range.len() >= len && range.start >= from);
            assert_eq!(list.at_least(len, from).collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn a_search_past_a_million_holes_looks_at_few() {
        const END: usize = 1_000_000 * 128;
        let mut list = FreeList::default();
        (0..END).step_by(128).for_each(|start| list.give(start..start + 64));
        list.give(END..END + 65);
        for from in (0..END).step_by(END / 100) {
            VISITS.set(0);
            assert_eq!(list.at_least(65, from).next(), Some(END..END + 65));
            assert!(VISITS.get() < 200, "{} visits", VISITS.get());
        }
    }
}
