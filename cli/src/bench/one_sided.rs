//! Puts, gets and atomics on a peer's shared memory, beside the same on this process's own.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use fastbox::{Access, Endpoint, Group, Key, Memory, Op, PeerId, Region, Sym};
use serde::Serialize;

use super::side::Side;
use super::turns::{Plan, in_turns};
use super::work::{Aligned, endpoints};

const LARGEST: usize = 16 << 20;
pub const CONTESTANTS: usize = 3;
pub const ROWS: [(Operation, usize); 9] = [
    (Operation::Put, 8),
    (Operation::Get, 8),
    (Operation::FetchAdd, 8),
    (Operation::Put, 64 << 10),
    (Operation::Get, 64 << 10),
    (Operation::Put, 1 << 20),
    (Operation::Get, 1 << 20),
    (Operation::Put, LARGEST),
    (Operation::Get, LARGEST),
];

#[derive(Clone, Copy)]
pub enum Operation {
    Put,
    Get,
    FetchAdd,
}

#[derive(Serialize)]
pub struct Row {
    pub operation: &'static str,
    pub bytes: usize,
    /// The time of the same access without fastbox, as one instruction or a `memcpy`.
    pub bare_ns: f64,
    pub region_ns: f64,
    pub heap_ns: f64,
}

#[derive(Serialize)]
pub struct Barrier {
    pub ns: f64,
    pub floor_ns: f64,
}

trait Target {
    fn put(&mut self, from: &[u8]) -> fastbox::Result<()>;
    fn get(&mut self, into: &mut [u8]) -> fastbox::Result<()>;
    fn fetch_add(&mut self) -> fastbox::Result<u64>;
}

/// The baseline, which accesses this process's own region through a plain pointer.
struct Bare(*mut u8);

impl Target for Bare {
    #[inline(always)]
    fn put(&mut self, from: &[u8]) -> fastbox::Result<()> {
        // SAFETY: no row is longer than the region, and nobody else touches it.
        unsafe { black_box(self.0).copy_from_nonoverlapping(from.as_ptr(), from.len()) };
        Ok(())
    }

    #[inline(always)]
    fn get(&mut self, into: &mut [u8]) -> fastbox::Result<()> {
        // SAFETY: as in `put`.
        unsafe { black_box(self.0).copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    #[inline(always)]
    fn fetch_add(&mut self) -> fastbox::Result<u64> {
        // SAFETY: the region starts on a page.
        Ok(unsafe { AtomicU64::from_ptr(self.0.cast()) }.fetch_add(1, Ordering::SeqCst))
    }
}

struct PeersRegion {
    endpoint: Endpoint,
    owner: PeerId,
    key: Key,
}

impl Target for PeersRegion {
    #[inline(always)]
    fn put(&mut self, from: &[u8]) -> fastbox::Result<()> {
        self.endpoint.put(self.owner, &self.key, 0, from)
    }

    #[inline(always)]
    fn get(&mut self, into: &mut [u8]) -> fastbox::Result<()> {
        self.endpoint.get(self.owner, &self.key, 0, into)
    }

    #[inline(always)]
    fn fetch_add(&mut self) -> fastbox::Result<u64> {
        self.endpoint.atomic(self.owner, &self.key, 0, Op::Add(1))
    }
}

struct PeersHeap {
    group: Group,
    bytes: Sym<u8>,
    word: Sym<u64>,
}

impl Target for PeersHeap {
    #[inline(always)]
    fn put(&mut self, from: &[u8]) -> fastbox::Result<()> {
        self.group.put(1, self.bytes, from)
    }

    #[inline(always)]
    fn get(&mut self, into: &mut [u8]) -> fastbox::Result<()> {
        self.group.get(1, self.bytes, into)
    }

    #[inline(always)]
    fn fetch_add(&mut self) -> fastbox::Result<u64> {
        self.group.atomic(1, self.word, Op::Add(1))
    }
}

#[inline(never)]
fn repeat(
    target: &mut impl Target,
    operation: Operation,
    buffer: &mut [u8],
    count: usize,
) -> fastbox::Result<()> {
    let mut turns = 0..count as u64;
    // Eight bytes get loops of their own, so that the length is a constant, as in a user's program.
    match (operation, buffer.len()) {
        (Operation::Put, 8) => turns.try_for_each(|turn| target.put(&turn.to_ne_bytes())),
        (Operation::Get, 8) => turns.try_for_each(|_| {
            let mut word = [0; 8];
            target.get(&mut word)?;
            black_box(u64::from_ne_bytes(word));
            Ok(())
        }),
        (Operation::Put, _) => turns.try_for_each(|_| target.put(buffer)),
        (Operation::Get, _) => turns.try_for_each(|_| target.get(black_box(buffer))),
        (Operation::FetchAdd, _) => turns.try_for_each(|_| {
            black_box(target.fetch_add()?);
            Ok(())
        }),
    }
}

/// The first side acts on the memory of the second, which takes no part.
pub struct Bench {
    own: Region,
    region: PeersRegion,
    heap: PeersHeap,
    buffer: Aligned,
}

impl Bench {
    pub fn new(side: &mut Side) -> Result<Self> {
        let (mut endpoint, owner) = endpoints(side)?;
        let own = endpoint.expose(Memory::shared(LARGEST)?, Access::all())?;
        endpoint.send(owner, own.key().as_bytes())?;
        let key = Key::from_bytes(&endpoint.recv_from(owner)?)?;
        // The first use of a key needs an answer from the owner, which gives it while it is receiving.
        if side.is_first() {
            endpoint.atomic(owner, &key, 0, Op::Load)?;
            endpoint.send(owner, "")?;
        } else {
            endpoint.recv_from(owner)?;
        }
        let region = PeersRegion { endpoint, owner, key };

        let mut group = Group::join(&side.name()?, usize::from(!side.is_first()), 2)?;
        let (bytes, word) = (group.alloc(LARGEST)?, group.alloc(1)?);
        let mut heap = PeersHeap { group, bytes, word };
        if side.is_first() {
            heap.put(&[0])?;
            heap.fetch_add()?;
        }
        heap.group.barrier()?;
        Ok(Self { own, region, heap, buffer: Aligned::new(LARGEST) })
    }

    pub fn measure(
        &mut self,
        side: &mut Side,
        plan: Plan,
        (operation, bytes): (Operation, usize),
    ) -> Result<Row> {
        let (mut bare, buffer) = (Bare(self.own.as_ptr()), &mut self.buffer[..bytes]);
        let outcome = in_turns(side, plan, CONTESTANTS, &mut |side, turn| {
            Ok(match turn.contestant {
                _ if !side.is_first() => Ok(()),
                0 => repeat(&mut bare, operation, buffer, turn.repetitions),
                1 => repeat(&mut self.region, operation, buffer, turn.repetitions),
                _ => repeat(&mut self.heap, operation, buffer, turn.repetitions),
            }?)
        })?;
        let operation = match operation {
            Operation::Put => "put",
            Operation::Get => "get",
            Operation::FetchAdd => "fetch-add",
        };
        let [bare_ns, region_ns, heap_ns] = [0, 1, 2].map(|index| outcome.nanos[index]);
        Ok(Row { operation, bytes, bare_ns, region_ns, heap_ns })
    }

    pub fn barrier(&mut self, side: &mut Side, plan: Plan) -> Result<Barrier> {
        let outcome = in_turns(side, plan, 2, &mut |side, turn| match turn.contestant {
            0 => Ok((0..turn.repetitions).try_for_each(|_| self.heap.group.barrier())?),
            _ => side.floor(turn.repetitions as u32).map(drop),
        })?;
        Ok(Barrier { ns: outcome.nanos[0], floor_ns: outcome.nanos[1] / 2.0 })
    }
}
