//! An endpoint's address.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result};

const PREFIX: char = '@';

/// Sixteen bytes by which an [`Endpoint`](super::Endpoint) can be reached from its network
/// namespace. Pass them by any means. As text, an address is also a name to connect to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address([u64; 2]);

impl Address {
    /// The length of [`as_bytes`](Self::as_bytes).
    pub const LEN: usize = 16;

    pub(super) fn new(words: [u64; 2]) -> Self {
        Self(words)
    }

    /// The address as bytes.
    pub fn as_bytes(&self) -> &[u8] {
        bytemuck::bytes_of(&self.0)
    }

    /// The reverse of [`as_bytes`](Self::as_bytes).
    ///
    /// # Errors
    /// `InvalidInput` unless there are [`LEN`](Self::LEN) bytes.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        bytemuck::try_pod_read_unaligned(bytes).map(Self).map_err(|_| {
            let (all, given) = (Self::LEN, bytes.len());
            Error::invalid(format_args!(
                "an address has {all} bytes, not {given}; pass all of Address::as_bytes"
            ))
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{:016x}{:016x}", self.0[0], self.0[1])
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_hex = |digits: &&str| {
            digits.len() == 32 && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
        };
        let digits = text.strip_prefix(PREFIX).filter(is_hex);
        match digits.and_then(|digits| u128::from_str_radix(digits, 16).ok()) {
            Some(number) => Ok(Self([(number >> 64) as u64, number as u64])),
            None => Err(Error::invalid(format_args!(
                "{text:?} is not an address; one is {PREFIX} and 32 hexadecimal digits"
            ))),
        }
    }
}
