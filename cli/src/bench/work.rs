//! The work that is timed, on any transport. The sender writes every byte, and the receiver reads it.

use std::hint::black_box;
use std::io::{Read, Write};
use std::ops::{Deref, DerefMut};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use anyhow::{Context, Result};
use fastbox::{Endpoint, Link, PeerId};

use super::side::Side;

/// This is a multiple of the page size on any machine.
const ALIGNMENT: usize = 64 << 10;

/// A connection to the other process.
pub trait Transport {
    fn send_message(&mut self, message: &[u8]) -> Result<()>;
    /// Receives and reads a message, which is as long as `buffer`.
    fn recv_message(&mut self, buffer: &mut [u8]) -> Result<()>;
}

impl Transport for Link {
    #[inline(always)]
    fn send_message(&mut self, message: &[u8]) -> Result<()> {
        Ok(self.send(message)?)
    }

    #[inline(always)]
    fn recv_message(&mut self, buffer: &mut [u8]) -> Result<()> {
        let len = self.recv_into(buffer)?;
        read_all(&buffer[..len]);
        Ok(())
    }
}

impl Transport for UnixStream {
    fn send_message(&mut self, message: &[u8]) -> Result<()> {
        self.write_all(message).context("the other process ended early")
    }

    fn recv_message(&mut self, buffer: &mut [u8]) -> Result<()> {
        self.read_exact(buffer).context("the other process ended early")?;
        read_all(buffer);
        Ok(())
    }
}

#[inline(always)]
pub fn read_all(bytes: &[u8]) {
    let (sum, rest) = if bytes.len() < 256 { (0, bytes) } else { sum_blocks(bytes) };
    let words = rest.as_chunks::<8>().0.iter();
    black_box(words.fold(sum, |sum, word| sum.wrapping_add(u64::from_ne_bytes(*word))));
}

/// Sums the whole 32-byte blocks, and returns the sum and the remaining bytes.
///
/// This is the loop that rustc would generate, but aligned to a cache line. A loop that straddles two
/// lines runs at half the speed, so without the alignment an unrelated change could alter the results.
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

/// Connects an endpoint on each side. Returns this side's, and its id for the other.
pub fn endpoints(side: &mut Side) -> Result<(Endpoint, PeerId)> {
    let name = side.name()?;
    let mut endpoint = if side.is_first() { Endpoint::bind(&name) } else { Endpoint::new() }?;
    side.barrier()?;
    let peer = if side.is_first() {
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
pub struct Buffers {
    is_first: bool,
    outgoing: Aligned,
    incoming: Aligned,
}

impl Buffers {
    pub fn new(side: &Side, largest: usize) -> Self {
        let buffer = || Aligned::new(largest + 64);
        Self { is_first: side.is_first(), outgoing: buffer(), incoming: buffer() }
    }

    /// Prepares for messages of `size` bytes. The outgoing buffer starts `skew` bytes into a page,
    /// and the incoming one three times as far.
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
    fn send_message(&mut self, transport: &mut impl Transport, turn: usize) -> Result<()> {
        self.outgoing.fill(turn as u8);
        transport.send_message(self.outgoing)
    }

    /// Sends messages from the first side to the second, as fast as possible.
    #[inline(never)]
    pub fn stream(&mut self, transport: &mut impl Transport, messages: usize) -> Result<()> {
        if self.is_first {
            (0..messages).try_for_each(|turn| self.send_message(transport, turn))
        } else {
            (0..messages).try_for_each(|_| transport.recv_message(self.incoming))
        }
    }

    pub fn pingpong(&mut self, transport: &mut impl Transport, round_trips: usize) -> Result<()> {
        self.exchange(transport, round_trips, || {})
    }

    /// On the first side, returns the ns of each round trip.
    pub fn timed_pingpong(
        &mut self,
        transport: &mut impl Transport,
        round_trips: usize,
    ) -> Result<Vec<u64>> {
        if !self.is_first {
            return self.pingpong(transport, round_trips + 1).map(|()| Vec::new());
        }
        // The vector is filled beforehand, so that its page faults are not timed.
        let mut stamps = vec![Instant::now(); round_trips + 1];
        let mut slots = stamps.iter_mut();
        // The clock is read while the message is under way, where that delays nothing.
        self.exchange(transport, round_trips + 1, || {
            slots.next().into_iter().for_each(|slot| *slot = Instant::now())
        })?;
        Ok(stamps.windows(2).map(|pair| (pair[1] - pair[0]).as_nanos() as u64).collect())
    }

    #[inline(never)]
    fn exchange(
        &mut self,
        transport: &mut impl Transport,
        round_trips: usize,
        mut after_send: impl FnMut(),
    ) -> Result<()> {
        // The first side sends before it receives, so it needs one more turn for the last reply.
        for turn in 0..round_trips + usize::from(self.is_first) {
            if !self.is_first || turn > 0 {
                transport.recv_message(self.incoming)?;
            }
            if turn < round_trips {
                self.send_message(transport, turn)?;
                after_send();
            }
        }
        Ok(())
    }
}

/// Returns the one-way latency that only one in `one_in` of the sorted round-trip `times` exceeds,
/// or `None` if there are too few times.
pub fn latency_quantile(times: &[u64], one_in: usize) -> Option<f64> {
    let beyond = times.len() / one_in;
    (beyond > 0).then(|| times[times.len() - 1 - beyond] as f64 / 2.0)
}
