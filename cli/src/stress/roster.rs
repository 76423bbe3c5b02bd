//! Who belongs to a group. The workers agree on that in shared counters, and not by the library.
//!
//! The worker of each engine that is never killed owns a roster. Its partners poll that, and join a
//! group that lists them. It writes the next only once all members have left or have been killed.

use super::counter::Counter;

pub const MAX_RANKS: usize = 5;

/// One process of a worker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Member {
    pub index: usize,
    pub generation: u64,
}

pub struct Roster {
    /// A random number for each group. It is 0 while the rest is being written.
    id: Counter,
    size: Counter,
    /// The index and the generation of each rank.
    members: [[Counter; 2]; MAX_RANKS],
    /// It is 1 once a rank has given up joining, which the others then see as its leaving.
    pub is_abandoned: Counter,
}

impl Roster {
    pub fn write(&self, id: u64, members: &[Member]) {
        self.id.set(0);
        for ([index, generation], member) in self.members.iter().zip(members) {
            index.set(member.index as u64);
            generation.set(member.generation);
        }
        self.size.set(members.len() as u64);
        self.is_abandoned.set(0);
        self.id.set(id);
    }

    /// Returns the group's id and members, unless it has the id `known` or is being replaced.
    pub fn read_unless(&self, known: u64) -> Option<(u64, Vec<Member>)> {
        let id = Some(self.id.get()).filter(|&id| id != 0 && id != known)?;
        let members = self.members().collect();
        (self.id.get() == id).then_some((id, members))
    }

    /// The members, by rank.
    pub fn members(&self) -> impl Iterator<Item = Member> {
        self.members[..self.size.get() as usize].iter().map(|[index, generation]| Member {
            index: index.get() as usize,
            generation: generation.get(),
        })
    }
}
