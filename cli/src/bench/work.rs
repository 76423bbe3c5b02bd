//! The work that is timed, on any transport. The sender writes every byte, and the receiver reads it.

use std::hint::black_box;
use std::io::{Read, Write};
use std::ops::{Deref, DerefMut};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use anyhow::{Context, Result};
use fastbox::{Endpoint, Link, PeerId};

use super::side::Side;

/// Wider than a page on any machine.
const ALIGNMENT: usize = 64 << 10;

pub trait Pipe {
    fn give(&mut self, message: &[u8]) -> Result<()>;
    /// Receives and reads a message, which is as long as `room`.
    fn take(&mut self, room: &mut [u8]) -> Result<()>;
}

impl Pipe for Link {
    #[inline(always)]
    fn give(&mut self, message: &[u8]) -> Result<()> {
        Ok(self.send(message)?)
    }

    #[inline(always)]
    fn take(&mut self, room: &mut [u8]) -> Result<()> {
        let len = self.recv_into(room)?;
        read_all(&room[..len]);
        Ok(())
    }
}

impl Pipe for UnixStream {
    fn give(&mut self, message: &[u8]) -> Result<()> {
        self.write_all(message).context("the other process ended early")
    }

    fn take(&mut self, room: &mut [u8]) -> Result<()> {
        self.read_exact(room).context("the other process ended early")?;
        read_all(room);
        Ok(())
    }
}

#[inline(always)]
pub fn read_all(bytes: &[u8]) {
    let (sum, rest) = if bytes.len() < 256 { (0, bytes) } else { sum_blocks(bytes) };
    let words = rest.as_chunks::<8>().0.iter();
    black_box(words.fold(sum, |sum, word| sum.wrapping_add(u64::from_ne_bytes(*word))));
}

/// The loop that rustc makes of the sum, but aligned. Across two lines of code it runs at half speed,
/// and any change to the program could put it there. Returns what it has left over too.
#[cfg(target_arch = "x86_64")]
fn sum_blocks(bytes: &[u8]) -> (u64, &[u8]) {
    let (blocks @ [_, ..], rest) = bytes.as_chunks::<32>() else { return (0, bytes) };
    let range = blocks.as_ptr_range();
    let sum;
    // SAFETY: it reads the blocks, of which there is at least one, and nothing else.
    unsafe {
        std::arch::asm!(
            "pxor {even}, {even}",
            "pxor {odd}, {odd}",
            ".p2align 6",
            "2:",
            "movdqu {words}, [{at}]",
            "paddq {even}, {words}",
            "movdqu {words}, [{at} + 16]",
            "paddq {odd}, {words}",
            "add {at}, 32",
            "cmp {at}, {end}",
            "jne 2b",
            "paddq {even}, {odd}",
            "pshufd {odd}, {even}, 0xee",
            "paddq {even}, {odd}",
            at = inout(reg) range.start => _,
            end = in(reg) range.end,
            even = out(xmm_reg) sum,
            odd = out(xmm_reg) _,
            words = out(xmm_reg) _,
            options(nostack, readonly),
        );
    }
    (sum, rest)
}

#[cfg(not(target_arch = "x86_64"))]
fn sum_blocks(bytes: &[u8]) -> (u64, &[u8]) {
    (0, bytes)
}

/// An endpoint on each side, and the id that it has for the other.
pub fn endpoints(side: &mut Side) -> Result<(Endpoint, PeerId)> {
    let name = side.name()?;
    let mut endpoint = if side.is_first { Endpoint::bind(&name) } else { Endpoint::new() }?;
    side.barrier()?;
    let peer = if side.is_first {
        endpoint.recv()?.0
    } else {
        let peer = endpoint.connect(&name)?;
        endpoint.send(peer, "")?;
        peer
    };
    Ok((endpoint, peer))
}

/// Private memory that starts on a page, and is resident.
pub struct Aligned {
    memory: Vec<u8>,
    start: usize,
}

impl Aligned {
    pub fn new(len: usize) -> Self {
        let mut memory = vec![1; len + ALIGNMENT];
        let start = memory.as_ptr().align_offset(ALIGNMENT);
        memory.truncate(start + len);
        Self { memory, start }
    }
}

impl Deref for Aligned {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory[self.start..]
    }
}

impl DerefMut for Aligned {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..]
    }
}

/// One side's buffers.
pub struct Desk {
    pub is_first: bool,
    outgoing: Aligned,
    incoming: Aligned,
}

impl Desk {
    pub fn new(side: &Side, largest: usize) -> Self {
        let buffer = || Aligned::new(largest + 64);
        Self { is_first: side.is_first, outgoing: buffer(), incoming: buffer() }
    }

    /// Messages of `size`, in buffers that start `skew` and three times `skew` bytes into a page.
    #[inline(always)]
    pub fn work(&mut self, size: usize, skew: usize) -> Work<'_> {
        let outgoing = &mut self.outgoing[skew..][..size];
        Work { is_first: self.is_first, outgoing, incoming: &mut self.incoming[3 * skew..][..size] }
    }
}

pub struct Work<'a> {
    is_first: bool,
    outgoing: &'a mut [u8],
    incoming: &'a mut [u8],
}

impl Work<'_> {
    #[inline(always)]
    fn give(&mut self, pipe: &mut impl Pipe, turn: usize) -> Result<()> {
        self.outgoing.fill(turn as u8);
        pipe.give(self.outgoing)
    }

    /// A one-way flood from the first side.
    #[inline(never)]
    pub fn stream(&mut self, pipe: &mut impl Pipe, messages: usize) -> Result<()> {
        if self.is_first {
            (0..messages).try_for_each(|turn| self.give(pipe, turn))
        } else {
            (0..messages).try_for_each(|_| pipe.take(self.incoming))
        }
    }

    pub fn pingpong(&mut self, pipe: &mut impl Pipe, round_trips: usize) -> Result<()> {
        self.bounce(pipe, round_trips, || {})
    }

    /// On the first side, returns the ns of each round trip.
    pub fn timed_pingpong(&mut self, pipe: &mut impl Pipe, round_trips: usize) -> Result<Vec<u64>> {
        if !self.is_first {
            return self.pingpong(pipe, round_trips + 1).map(|()| Vec::new());
        }
        // Written now, so that no page fault is timed.
        let mut stamps = vec![Instant::now(); round_trips + 1];
        let mut slots = stamps.iter_mut();
        // The clock is read while the message is under way, where that delays nothing.
        self.bounce(pipe, round_trips + 1, || {
            slots.next().into_iter().for_each(|slot| *slot = Instant::now())
        })?;
        Ok(stamps.windows(2).map(|pair| (pair[1] - pair[0]).as_nanos() as u64).collect())
    }

    #[inline(never)]
    fn bounce(
        &mut self,
        pipe: &mut impl Pipe,
        round_trips: usize,
        mut meanwhile: impl FnMut(),
    ) -> Result<()> {
        // The first side takes its last answer in a turn of its own.
        for turn in 0..round_trips + usize::from(self.is_first) {
            if !self.is_first || turn > 0 {
                pipe.take(self.incoming)?;
            }
            if turn < round_trips {
                self.give(pipe, turn)?;
                meanwhile();
            }
        }
        Ok(())
    }
}

/// Half of the round trip that all but one in `one_in` of the sorted `times` stay within.
/// `None` if there are too few to tell.
pub fn latency_quantile(times: &[u64], one_in: usize) -> Option<f64> {
    let beyond = times.len() / one_in;
    (beyond > 0).then(|| times[times.len() - 1 - beyond] as f64 / 2.0)
}
