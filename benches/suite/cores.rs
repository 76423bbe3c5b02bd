//! A process on each of many cores: pairs, fan-in, fan-out and collectives.

use std::time::Instant;

use anyhow::{Result, ensure};
use fastbox::topic::{Delivery, Publisher, Subscriber};
use fastbox::{Group, PeerId, Reduce};

use crate::crowd::on_all_ranks;
use crate::side::{allowed_cores, pin};
use crate::table::Table;
use crate::turns::median;
use crate::work::read_all;
use crate::{Options, units};

enum Member {
    Publisher(Box<Publisher>),
    Subscriber(Box<Subscriber>),
}

struct Rank {
    group: Group,
    member: Member,
}

/// One step of a workload, on one rank.
type Step = fn(&mut Rank, &mut [f32]) -> fastbox::Result<()>;

const WORKLOADS: [(&str, Step); 4] =
    [("pairs", pair), ("fan-in", fan_in), ("fan-out", fan_out), ("all_reduce", all_reduce)];

/// A round trip. Partners are half the group apart, and so as a rule on different nodes.
fn pair(Rank { group, .. }: &mut Rank, data: &mut [f32]) -> fastbox::Result<()> {
    let (rank, half) = (group.rank(), group.size() / 2);
    let (partner, endpoint) = (PeerId::rank((rank + half) % (2 * half)), group.endpoint());
    if rank < half {
        endpoint.send(partner, bytemuck::cast_slice::<_, u8>(data))?;
    }
    read_all(&endpoint.recv_from(partner)?);
    if rank < half { Ok(()) } else { endpoint.send(partner, bytemuck::cast_slice::<_, u8>(data)) }
}

/// A message from each other rank to the first.
fn fan_in(Rank { group, .. }: &mut Rank, data: &mut [f32]) -> fastbox::Result<()> {
    if group.rank() > 0 {
        return group.endpoint().send(PeerId::rank(0), bytemuck::cast_slice::<_, u8>(data));
    }
    (1..group.size()).try_for_each(|_| group.endpoint().recv().map(|(_, it)| read_all(&it)))
}

/// A message from the first rank to all others, over a topic.
fn fan_out(Rank { member, .. }: &mut Rank, data: &mut [f32]) -> fastbox::Result<()> {
    match member {
        Member::Publisher(publisher) => publisher.send(bytemuck::cast_slice::<_, u8>(data)),
        Member::Subscriber(subscriber) => subscriber.recv_with(|message| read_all(&message)),
    }
}

fn all_reduce(Rank { group, .. }: &mut Rank, data: &mut [f32]) -> fastbox::Result<()> {
    group.all_reduce(data, Reduce::Max).map(|()| read_all(bytemuck::cast_slice(data)))
}

impl Rank {
    fn join(name: &str, rank: usize, ranks: usize) -> Result<Self> {
        let member = match rank {
            0 => Member::Publisher(Publisher::open(&format!("{name}-topic"))?.into()),
            _ => Member::Subscriber(
                Subscriber::open(&format!("{name}-topic"), Delivery::Every)?.into(),
            ),
        };
        Ok(Self { member, group: Group::join(name, rank, ranks)? })
    }

    /// Nanoseconds for a step, until the last rank is done.
    fn sample(&mut self, step: Step, data: &mut [f32]) -> Result<f64> {
        let steps = 20_000_000 / (size_of_val(data) + 2000) + 1;
        self.group.barrier()?;
        let start = Instant::now();
        for _ in 0..steps {
            data.fill(1.0);
            step(self, data)?;
        }
        self.group.barrier()?;
        Ok(start.elapsed().as_nanos() as f64 / steps as f64)
    }

    fn report(&mut self, options: &Options) -> Result<String> {
        let title = format!(
            "{} cores: a round trip in each pair, a message from each to one and from one to all, \
             and a reduction",
            self.group.size()
        );
        let heads: Vec<_> = [""].into_iter().chain(WORKLOADS.map(|(name, _)| name)).collect();
        let mut table = Table::new(title, &heads);
        for size in options.sizes(&[8, 1 << 10, 64 << 10]) {
            let (mut data, mut cells) = (vec![0.0; size.div_ceil(4)], Vec::new());
            for (_, step) in WORKLOADS {
                // The first sample only warms up.
                let samples = (0..=options.plan(5, 0).rounds).map(|_| self.sample(step, &mut data));
                cells.push(units::time(median(samples.collect::<Result<Vec<_>>>()?.split_off(1))));
            }
            table.row(units::size(size), cells);
        }
        Ok(table.to_string())
    }
}

pub fn run(options: &Options) -> Result<String> {
    let cores = allowed_cores();
    ensure!(cores.len() > 1, "this needs two cores");
    let most = cores.len() / 2 * 2;
    let counts =
        (1..).map(|exponent| 1 << exponent).take_while(|&count| count < most).chain([most]);
    let report = |ranks| {
        let name = format!("fastbox-cores-{}-{ranks}", std::process::id());
        let report = on_all_ranks(ranks, |rank| {
            pin(cores.iter().skip(rank * cores.len() / ranks).take(1));
            Rank::join(&name, rank, ranks)?.report(options)
        });
        pin(cores.iter());
        report
    };
    counts.map(report).collect()
}
