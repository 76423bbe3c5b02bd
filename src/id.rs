//! The name of a peer.

use std::fmt;

/// Names one peer of one endpoint. The id of a peer that has left never names another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerId {
    pub(crate) slot: u32,
    /// Zero for the ranks of a group, whose slot is their rank.
    pub(crate) generation: u32,
}

impl PeerId {
    /// Names a rank on the endpoint of a group.
    pub const fn rank(rank: usize) -> Self {
        let slot = if rank > u32::MAX as usize { u32::MAX } else { rank as u32 };
        Self { slot, generation: 0 }
    }

    /// The rank that this names, if the peer is a member of a group.
    pub const fn as_rank(self) -> Option<usize> {
        if self.generation == 0 { Some(self.slot as usize) } else { None }
    }

    /// A small number to index a table by. A later peer may get the index of one that has left.
    pub const fn index(self) -> usize {
        self.slot as usize
    }

    /// The id as a number, for foreign code. It means nothing to another endpoint.
    pub const fn to_bits(self) -> u64 {
        (self.generation as u64) << 32 | self.slot as u64
    }

    /// The reverse of [`to_bits`](Self::to_bits).
    pub const fn from_bits(bits: u64) -> Self {
        Self { slot: bits as u32, generation: (bits >> 32) as u32 }
    }
}

impl fmt::Display for PeerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_rank() {
            Some(rank) => write!(f, "rank {rank}"),
            None => write!(f, "peer {}.{}", self.slot, self.generation),
        }
    }
}

impl fmt::Debug for PeerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
