//! What travels on a socket after the hello: two words, a kind and a serial.

pub(crate) const LEN: usize = 16;
/// The most earlier borrowers whose keepers come with a chunk. Past that a buffer is copied.
pub(crate) const MAX_HOPS: usize = 8;
/// The most descriptors that come with a chunk.
pub(crate) const CHUNK_DESCRIPTORS: usize = 2 + MAX_HOPS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Notice {
    /// The doorbell. It only wakes the receiver, which then looks at the shared memory.
    Bell,
    /// Comes with a pool's chunk and, if the pool has a limit, the pool's bell. A chunk that is lent
    /// onward comes with the sender's bell, and then the keeper of each earlier borrower.
    Chunk(u64),
    /// Comes with the memory of a region, for the request that has this id.
    Region(u64),
    /// The sender has begun to use the service lane.
    Service,
    /// Comes with the keeper: a socket that the receiver holds for as long as its loans are read.
    Keeper,
    /// The sender will lend no more of this chunk, so the receiver lets go of it and its keepers.
    Forget(u64),
    /// Comes with the descriptors of the next parcel that has any. A bit is set for each that is a
    /// pool's bell.
    Parcel(u64),
}

impl Notice {
    pub(crate) fn encode(self) -> [u8; LEN] {
        bytemuck::cast::<[u64; 2], _>(match self {
            Self::Bell => [1, 0],
            Self::Chunk(serial) => [2, serial],
            Self::Region(id) => [3, id],
            Self::Service => [4, 0],
            Self::Keeper => [5, 0],
            Self::Forget(serial) => [6, serial],
            Self::Parcel(bells) => [7, bells],
        })
    }

    pub(crate) fn decode(bytes: [u8; LEN]) -> Option<Self> {
        match bytemuck::cast::<_, [u64; 2]>(bytes) {
            [1, 0] => Some(Self::Bell),
            [2, serial] => Some(Self::Chunk(serial)),
            [3, id] => Some(Self::Region(id)),
            [4, 0] => Some(Self::Service),
            [5, 0] => Some(Self::Keeper),
            [6, serial] => Some(Self::Forget(serial)),
            [7, bells] => Some(Self::Parcel(bells)),
            _ => None,
        }
    }
}
