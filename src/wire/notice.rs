//! What travels on a socket after the hello: two words, a kind and a serial.

pub(crate) const LEN: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Notice {
    /// The doorbell. It only wakes the receiver, which then looks at the shared memory.
    Bell,
    /// Comes with a pool's chunk and, if the pool has a limit, the pool's bell.
    Chunk(u64),
    /// Comes with the memory of a region, for the request that has this id.
    Region(u64),
    /// The sender has begun to use the service lane.
    Service,
}

impl Notice {
    pub(crate) fn encode(self) -> [u8; LEN] {
        bytemuck::cast::<[u64; 2], _>(match self {
            Self::Bell => [1, 0],
            Self::Chunk(serial) => [2, serial],
            Self::Region(id) => [3, id],
            Self::Service => [4, 0],
        })
    }

    pub(crate) fn decode(bytes: [u8; LEN]) -> Option<Self> {
        match bytemuck::cast::<_, [u64; 2]>(bytes) {
            [1, 0] => Some(Self::Bell),
            [2, serial] => Some(Self::Chunk(serial)),
            [3, id] => Some(Self::Region(id)),
            [4, 0] => Some(Self::Service),
            _ => None,
        }
    }
}
