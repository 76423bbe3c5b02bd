//! Single samples of the work on which fastbox is compared with other transports.
//!
//! The sender writes every byte and the receiver reads every byte, with one blocking call a message.

use std::io::Write;
use std::time::Instant;

use anyhow::Result;
use clap::ValueEnum;
use fastbox::{Link, Pool};

use super::side::{Side, on_both_sides};
use super::work::read_all;

const SAMPLES: usize = 3;
const FLOOR_TRIPS: u32 = 4000;
const PAGE: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Workload {
    /// Half a round trip, from a private buffer into a private buffer
    Pingpong,
    /// One message of a one-way flood, private to private
    Stream,
    /// Half a round trip of a reserved message, which is written and read in place
    Zerocopy,
    /// The same with a pool's buffer, which could be lent to many
    Loan,
}

/// Allocates `len` bytes that start on a page, as the buffers of the MPI benchmarks do.
fn page_aligned(memory: &mut Vec<u8>, len: usize) -> &mut [u8] {
    *memory = vec![0; len + PAGE];
    let start = memory.as_ptr().align_offset(PAGE);
    &mut memory[start..][..len]
}

pub fn run(workload: Workload, sizes: &[usize]) -> Result<()> {
    on_both_sides(|side, socket| {
        let link = &mut Link::from_socket(socket)?;
        let pool = Pool::new()?;
        for &size in sizes {
            let read = |link: &mut Link| link.recv_with(|message| read_all(&message));
            if workload == Workload::Zerocopy {
                let send = |link: &mut Link, byte| {
                    let mut message = link.reserve(size)?;
                    message.fill(byte);
                    message.commit()
                };
                sample(side, link, workload, size, send, read)?;
            } else if workload == Workload::Loan {
                let send = |link: &mut Link, byte| {
                    let mut buffer = pool.alloc(size)?;
                    buffer.fill(byte);
                    link.send(&buffer.freeze())
                };
                sample(side, link, workload, size, send, read)?;
            } else {
                let (mut outgoing, mut incoming) = Default::default();
                let (outgoing, incoming) =
                    (page_aligned(&mut outgoing, size), page_aligned(&mut incoming, size));
                let send = |link: &mut Link, byte| {
                    outgoing.fill(byte);
                    link.send(&*outgoing)
                };
                sample(side, link, workload, size, send, |link| {
                    link.recv_into(incoming).map(|len| read_all(&incoming[..len]))
                })?;
            }
        }
        Ok(())
    })
}

#[inline(never)]
fn sample(
    side: &mut Side,
    link: &mut Link,
    workload: Workload,
    size: usize,
    mut send: impl FnMut(&mut Link, u8) -> fastbox::Result<()>,
    mut receive: impl FnMut(&mut Link) -> fastbox::Result<()>,
) -> Result<()> {
    let count = 60_000_000 / (size + 3000) + 1;
    let (is_first, is_round_trip) = (side.is_first(), workload != Workload::Stream);
    let name = workload.to_possible_value().expect("no workload is hidden");
    for sample in 0..=SAMPLES {
        side.barrier()?;
        let before = side.floor(FLOOR_TRIPS)?;
        let start = Instant::now();
        // The first side sends before it receives, so it needs one more turn for the last reply.
        for turn in 0..count + usize::from(is_first && is_round_trip) {
            if !is_first || is_round_trip && turn > 0 {
                receive(link)?;
            }
            if (is_first || is_round_trip) && turn < count {
                send(link, turn as u8)?;
            }
        }
        side.barrier()?;
        let nanos =
            start.elapsed().as_nanos() as f64 / (count << usize::from(is_round_trip)) as f64;
        let after = side.floor(FLOOR_TRIPS)?;
        if is_first && sample > 0 {
            writeln!(
                std::io::stdout(),
                "{} {size} {nanos:.1} {before:.1} {after:.1}",
                name.get_name()
            )?;
        }
    }
    Ok(())
}
