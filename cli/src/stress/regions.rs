//! Puts, gets and atomics on a region that a peer exposes for one visit.
//!
//! The first word is a counter: the visitor adds to its low half while the owner adds to its high
//! half, and each checks its own. What the visitor puts it gets back, and the owner looks too.

use fastbox::{Access, Endpoint, Key, Memory, Op, PeerId, Region, Result};

use super::burst::{Draft, Path};
use super::endpoints::Node;
use super::failure::{Kind, fail};
use super::pattern::Pattern;
use super::plant::Plant;

const LEN: usize = 256 << 10;
const COUNTER: usize = 8;

#[derive(Clone, Copy)]
pub enum Request {
    Nothing,
    Expose {
        is_shared: bool,
    },
    /// Check the last put, and drop the region.
    Inspect {
        offset: usize,
        len: usize,
        salt: u64,
    },
}

pub struct Exposed {
    region: Region,
    adds: u64,
}

impl Exposed {
    pub fn contend(&mut self) {
        let old = self.region.atomic(0, Op::Add(1 << 32)).map(|old| old >> 32);
        check_counter("the owner", old.unwrap_or_else(|error| fail(Kind::Error, error)), self.adds);
        self.adds = (self.adds + 1) % (1 << 32);
    }
}

fn check_counter(whose: &str, found: u64, made: u64) {
    if found != made {
        let kind = if found < made { Kind::Lost } else { Kind::Doubled };
        fail(kind, format_args!("a counter shows {found} of the {made} atomics of {whose}"));
    }
}

fn check_contents(seen_by: &str, salt: u64, bytes: &[u8]) {
    let pattern = Pattern { salt, number: 0 };
    if !pattern.is_in(bytes) {
        fail(
            Kind::Torn,
            format_args!("a put, as {seen_by} sees it: {}", pattern.describe_damage(bytes)),
        );
    }
}

impl Request {
    pub fn to_words(self) -> [u64; 4] {
        match self {
            Self::Nothing => [0; 4],
            Self::Expose { is_shared } => [1, is_shared.into(), 0, 0],
            Self::Inspect { offset, len, salt } => [2, offset as u64, len as u64, salt],
        }
    }

    pub fn from_words(words: [u64; 4]) -> Self {
        match words {
            [1, is_shared, ..] => Self::Expose { is_shared: is_shared == 1 },
            [2, offset, len, salt] => {
                Self::Inspect { offset: offset as usize, len: len as usize, salt }
            }
            _ => Self::Nothing,
        }
    }

    /// Returns the answer.
    pub fn serve(self, endpoint: &mut Endpoint, exposed: &mut Option<Exposed>) -> Result<Vec<u8>> {
        match (self, exposed.take()) {
            (Self::Expose { is_shared }, _) => {
                let memory = if is_shared { Memory::shared(LEN)? } else { vec![0; LEN].into() };
                let region = endpoint.expose(memory, Access::all())?;
                return Ok(exposed
                    .insert(Exposed { region, adds: 0 })
                    .region
                    .key()
                    .as_bytes()
                    .to_vec());
            }
            (Self::Inspect { offset, len, salt }, Some(mut exposed)) => {
                let mut bytes = vec![0; len];
                exposed.region.read(offset, &mut bytes)?;
                check_contents("the owner", salt, &bytes);
                exposed.contend();
            }
            _ => {}
        }
        Ok(Vec::new())
    }
}

pub fn visit(node: &mut Node, owner: PeerId) -> Result<()> {
    let (worker, is_shared) = (node.worker, node.rng.bool());
    let key = Key::from_bytes(&node.ask(owner, Request::Expose { is_shared })?)?;
    // On private memory each may be a round trip to the owner.
    let (rounds, adds_per_round) = if is_shared { (16, 200) } else { (2, 1) };
    let (mut last, mut adds) = (Request::Nothing, 0);
    for _ in 0..node.rng.u8(1..=rounds) {
        let longest = (LEN - COUNTER) >> node.rng.u8(..16);
        let (len, salt) = (node.rng.usize(1..=longest), node.rng.u64(..));
        let offset = node.rng.usize(COUNTER..=LEN - len);
        let is_torn = worker.plant == Some(Plant::TornPut);
        let (_, written) = Draft { pattern: Pattern { salt, number: 0 }, len, is_torn }.owned();
        let mut read = vec![0; len];
        if node.rng.u8(..4) == 0 {
            let put = node.endpoint.start_put(owner, &key, offset, written)?;
            node.finish(put)?;
            let get = node.endpoint.start_get(owner, &key, offset, read)?;
            read = node.finish(get)?;
        } else {
            node.endpoint.put(owner, &key, offset, &written)?;
            node.endpoint.get(owner, &key, offset, &mut read)?;
        }
        check_contents("a get", salt, &read);
        for _ in 0..adds_per_round {
            let old = node.endpoint.atomic(owner, &key, 0, Op::Add(1))?;
            check_counter("a peer", old % (1 << 32), adds);
            adds += 1;
        }
        for (path, count) in [(Path::Puts, 1), (Path::Gets, 1), (Path::Atomics, adds_per_round)] {
            worker.count(path, count);
        }
        last = Request::Inspect { offset, len, salt };
    }
    node.ask(owner, last).map(drop)
}
