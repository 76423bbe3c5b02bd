//! What one endpoint can ask of another, and the owner's side of a test of one-sided operations.
//!
//! On request, a worker exposes a region to one peer. The region's first word is a counter: the peer
//! adds to its low half while the owner adds to its high half, and each checks its own half. The peer
//! puts data into the rest, and at the end asks the owner to check the last put.

use fastbox::{Access, Endpoint, Memory, Op, Region, Result};

use crate::stress::contents::Contents;
use crate::stress::failure::{Kind, fail};

pub const REGION_LEN: usize = 256 << 10;
pub const COUNTER_LEN: usize = 8;

/// The kind of memory behind a region.
#[derive(Clone, Copy)]
pub enum Backing {
    Private,
    Shared,
}

#[derive(Clone, Copy)]
pub enum Request {
    /// Only send an empty answer.
    Nothing,
    /// Expose a region, and answer with its key.
    Expose(Backing),
    /// Check the bytes of the last put, and drop the region.
    CheckPut { offset: usize, len: usize, salt: u64 },
}

/// A region that this worker has exposed to one peer.
pub struct Exposed {
    region: Region,
    /// What the owner's half of the counter should hold.
    increments: u64,
}

impl Exposed {
    /// Adds 1 to the owner's half of the counter, and checks the old value.
    pub fn increment(&mut self) {
        let old = self.region.atomic(0, Op::Add(1 << 32));
        let old = old.unwrap_or_else(|error| fail(Kind::Error, error));
        check_counter("the owner", old >> 32, self.increments);
        self.increments = (self.increments + 1) % (1 << 32);
    }
}

pub fn check_counter(whose: &str, found: u64, made: u64) {
    if found != made {
        let kind = if found < made { Kind::Lost } else { Kind::Doubled };
        fail(kind, format_args!("a counter shows {found} of the {made} atomics of {whose}"));
    }
}

/// The contents of a put. Each put has a salt of its own, so it needs no number.
pub fn put_contents(salt: u64) -> Contents {
    Contents { salt, number: 0 }
}

pub fn check_put(seen_by: &str, salt: u64, bytes: &[u8]) {
    if !put_contents(salt).matches(bytes) {
        let damage = put_contents(salt).describe_damage(bytes);
        fail(Kind::Torn, format_args!("a put, as {seen_by} sees it: {damage}"));
    }
}

impl Request {
    pub fn to_words(self) -> [u64; 4] {
        match self {
            Self::Nothing => [0; 4],
            Self::Expose(Backing::Private) => [1, 0, 0, 0],
            Self::Expose(Backing::Shared) => [1, 1, 0, 0],
            Self::CheckPut { offset, len, salt } => [2, offset as u64, len as u64, salt],
        }
    }

    pub fn from_words(words: [u64; 4]) -> Self {
        match words {
            [1, 0, ..] => Self::Expose(Backing::Private),
            [1, ..] => Self::Expose(Backing::Shared),
            [2, offset, len, salt] => {
                Self::CheckPut { offset: offset as usize, len: len as usize, salt }
            }
            _ => Self::Nothing,
        }
    }

    /// Carries out the request, and returns the answer. `exposed` is the asking peer's region.
    pub fn serve(self, endpoint: &mut Endpoint, exposed: &mut Option<Exposed>) -> Result<Vec<u8>> {
        match (self, exposed.take()) {
            (Self::Expose(backing), _) => {
                let memory = match backing {
                    Backing::Private => vec![0; REGION_LEN].into(),
                    Backing::Shared => Memory::shared(REGION_LEN)?,
                };
                let region = endpoint.expose(memory, Access::all())?;
                let key = region.key().as_bytes().to_vec();
                *exposed = Some(Exposed { region, increments: 0 });
                return Ok(key);
            }
            (Self::CheckPut { offset, len, salt }, Some(mut exposed)) => {
                let mut bytes = vec![0; len];
                exposed.region.read(offset, &mut bytes)?;
                check_put("the owner", salt, &bytes);
                exposed.increment();
            }
            _ => {}
        }
        Ok(Vec::new())
    }
}
