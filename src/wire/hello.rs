//! The first message of each side, sixteen words.
//!
//! ```text
//! 0 magic   1 version   2 role   3 status   4 fastbox size   5 FIFO size   6 longest message
//! 7..10 identity for the engines   10, 11 address of an endpoint   12 rank   13 size of the group
//! 14, 15 capabilities
//! ```
//!
//! The version is 1, plus 100 times the number of the [`Pattern`]. So the first release, which
//! knows no patterns, refuses them as another version and says so.
//!
//! The first two words mean the same in every version. A hello that is not a refusal comes with
//! two descriptors: the segment, and a link's doorbell or an endpoint's directory of regions.

use super::capabilities::Capabilities;
use super::split_words;
use crate::error::{Error, ErrorKind, Result};

pub(crate) const LEN: usize = 128;
pub(crate) const VERSION: u64 = 1;
const MAGIC: u64 = u64::from_ne_bytes(*b"fastbox\0");

/// What a connection is used for. Both sides must agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pattern {
    /// Links, endpoints and groups.
    Plain = 0,
    Rpc = 1,
    Topic = 2,
    Mpmc = 3,
}

impl Pattern {
    const ALL: [Self; 4] = [Self::Plain, Self::Rpc, Self::Topic, Self::Mpmc];

    fn version(self) -> u64 {
        VERSION + 100 * self as u64
    }

    /// What to call a side that uses it.
    pub(crate) fn user(self) -> &'static str {
        match self {
            Self::Plain => "a link, a listener or an endpoint",
            Self::Rpc => "an rpc client or server",
            Self::Topic => "a member of a topic",
            Self::Mpmc => "a half of an mpmc channel",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Link = 1,
    Endpoint = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Accepted = 0,
    /// The receiver's user is not allowed.
    UserNotAllowed = 1,
    /// The two endpoints have a connection already.
    Duplicate = 2,
    /// The sides differ in their version, role or group. The other words of the hello show which.
    Mismatch = 3,
    /// The sender has run out of descriptors or memory.
    Exhausted = 4,
}

impl Status {
    const ALL: [Self; 5] =
        [Self::Accepted, Self::UserNotAllowed, Self::Duplicate, Self::Mismatch, Self::Exhausted];
}

/// A rank, and the size of its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Membership {
    pub(crate) rank: usize,
    pub(crate) size: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Hello {
    pub(crate) pattern: Pattern,
    pub(crate) role: Role,
    pub(crate) status: Status,
    pub(crate) fastbox_size: usize,
    pub(crate) fifo_size: usize,
    pub(crate) max_message: usize,
    pub(crate) identity: [u64; 3],
    pub(crate) address: [u64; 2],
    pub(crate) membership: Option<Membership>,
    pub(crate) capabilities: Capabilities,
}

impl Hello {
    pub(crate) fn encode(&self) -> [u8; LEN] {
        let Membership { rank, size } = self.membership.unwrap_or(Membership { rank: 0, size: 0 });
        let words: [&[u64]; 6] = [
            &[MAGIC, self.pattern.version(), self.role as u64, self.status as u64],
            &[self.fastbox_size, self.fifo_size, self.max_message].map(|size| size as u64),
            &self.identity,
            &self.address,
            &[rank as u64, size as u64],
            &self.capabilities.to_words(),
        ];
        bytemuck::pod_read_unaligned(bytemuck::cast_slice(&words.concat()))
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self> {
        let nonsense = || Error::corrupt("something that is not a fastbox hello");
        let Some(([MAGIC, theirs], _)) = split_words(bytes) else { return Err(nonsense()) };
        let pattern = Pattern::ALL.into_iter().find(|pattern| pattern.version() == theirs);
        let pattern = pattern.ok_or_else(|| {
            let text = format!(
                "the peer speaks protocol version {theirs} and this side version {VERSION}; build \
                 both with the same release of fastbox"
            );
            Error::new(ErrorKind::VersionMismatch, text)
        })?;
        let (words, _) = split_words::<{ LEN / 8 }>(bytes).ok_or_else(nonsense)?;
        let role = [Role::Link, Role::Endpoint].into_iter().find(|&role| role as u64 == words[2]);
        let status = Status::ALL.into_iter().find(|&status| status as u64 == words[3]);
        let membership = match (words[12] as usize, words[13] as usize) {
            (0, 0) => None,
            (rank, size) if rank < size => Some(Membership { rank, size }),
            _ => return Err(nonsense()),
        };
        Ok(Self {
            pattern,
            role: role.ok_or_else(nonsense)?,
            status: status.ok_or_else(nonsense)?,
            fastbox_size: words[4] as usize,
            fifo_size: words[5] as usize,
            max_message: words[6] as usize,
            identity: [words[7], words[8], words[9]],
            address: [words[10], words[11]],
            membership,
            capabilities: Capabilities::from_words([words[14], words[15]]),
        })
    }
}
