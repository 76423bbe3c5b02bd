//! Adds up the counters of each name, and turns two readings of them into rates.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use anyhow::Result;
use fastbox::inspect::{self, Counters, Kind, Source};

use super::memory::Memory;
use super::names::{self, Found};
use super::procfs::{self, Machine};
use super::report::{Name, Report, Use};

/// The counters of each source and when they were read, by the source's first inode.
pub type Readings = HashMap<u64, (Instant, Counters)>;

struct Look<'a> {
    machine: &'a Machine,
    memory: Memory<'a>,
    earlier: &'a Readings,
    readings: Readings,
    unread: Vec<String>,
}

/// Looks at the names that start with `prefix`. The rates are those since the `earlier` readings.
pub fn look(prefix: &str, earlier: &Readings) -> Result<(Report, Readings)> {
    let machine = &Machine::read()?;
    let (memory, readings) = (Memory::new(machine), Readings::new());
    let mut found = names::gather(machine, memory.sources());
    found.retain(|found| found.name.name.as_deref().unwrap_or("").starts_with(prefix));
    let mut look = Look { machine, memory, earlier, readings, unread: Vec::new() };
    let names = found.into_iter().map(|found| look.add_up(found)).collect();
    if machine.unreadable > 0 {
        // SAFETY: `geteuid` takes no pointer.
        let cure = match unsafe { libc::geteuid() } {
            0 => "root needs CAP_SYS_PTRACE, and no security policy that hides them",
            _ => "run this as their user, or as root",
        };
        look.unread.push(format!(
            "{} of the processes could not be read, so their figures and their names at paths are \
             missing; {cure}",
            machine.unreadable
        ));
    }
    Ok((Report { names, unread: look.unread }, look.readings))
}

impl Look<'_> {
    fn add_up(&mut self, Found { mut name, is_opaque, sources }: Found) -> Name {
        // Finding no memory means zero only if all the members could be looked at.
        let mut is_whole = !is_opaque || !sources.is_empty();
        let (mut messages, mut memory, mut rates) = (0_u64, Some(0_u64), Vec::new());
        let mut backlog = Some((0, 0));
        for (source, pids) in &sources {
            let inode = source.inodes().next().unwrap_or(0);
            let (counters, now) = (self.memory.counters(source), Instant::now());
            for inode in source.inodes() {
                memory = memory.zip(self.memory.size(inode)).map(|(sum, size)| sum + size);
            }
            let listed = counters.as_ref().map_or(&[][..], |counters| &counters.members);
            self.add_members(&mut name, source, pids, listed);
            match counters {
                Ok(counters) => {
                    messages = messages.saturating_add(counters.messages.unwrap_or(0));
                    memory = memory.map(|sum| sum.saturating_add(counters.lent_bytes));
                    let both = backlog.zip(counters.backlog.clone());
                    backlog = both.map(|((least, most), it)| (least + it.start(), most + it.end()));
                    rates.extend(self.earlier.get(&inode).map(|then| rate(then, now, &counters)));
                    self.readings.insert(inode, (now, counters));
                }
                Err(error) if std::mem::take(&mut is_whole) => self.unread.push(format!(
                    "the counters of {:?} in process {} could not be read: {error}; if it still \
                     runs, run this as root",
                    source.name(),
                    pids[0]
                )),
                Err(_) => {}
            }
        }
        name.memory = memory.filter(|_| is_whole || !sources.is_empty());
        let has_rates = is_whole && (sources.is_empty() || !rates.is_empty());
        let sum = |which: usize| rates.iter().fold(0.0, |sum, rate: &[f64; 2]| sum + rate[which]);
        name.bytes_per_second = has_rates.then(|| sum(1));
        if is_whole && matches!(name.kind, Some(Use::Rpc | Use::Topic | Use::Mpmc)) {
            (name.messages, name.messages_per_second) = (Some(messages), has_rates.then(|| sum(0)));
        }
        (name.backlog, name.backlog_at_most) = backlog.filter(|_| is_whole).unzip();
        if is_whole && name.kind == Some(Use::Topic) {
            let members = || name.members.iter();
            name.backlog = members().filter_map(|it| it.backlog).max().or(Some(0));
            name.backlog_at_most = name.backlog;
            name.missed = Some(members().filter_map(|it| it.missed).fold(0, u64::saturating_add));
        }
        name.members.sort_by_key(|it| (it.role.len(), it.role.clone(), it.pid));
        name
    }

    /// Adds those who use a source but have no socket, and gives subscribers their figures.
    fn add_members(
        &self,
        name: &mut Name,
        source: &Source,
        pids: &[u32],
        listed: &[inspect::Member],
    ) {
        // A subscriber has two blocks for a moment, if it and the publisher have called each other.
        let mut seats = HashSet::new();
        for one in listed {
            if let inspect::Member::Subscriber { seat, backlog, missed, .. } = one
                && seats.insert(seat)
                && let Some(member) = name.members.iter_mut().find(|it| it.seat.as_ref() == Some(seat))
                // The seat of a dead subscriber may have gone to one that does not have this log.
                && member.pid.is_none_or(|pid| pids.contains(&pid))
            {
                member.backlog = Some(backlog.saturating_add(member.backlog.unwrap_or(0)));
                member.missed = Some(missed.saturating_add(member.missed.unwrap_or(0)));
            }
        }
        for &pid in pids {
            let member = |role| names::member(self.machine, Some(pid), role);
            if source.kind() == Kind::Mpmc {
                let own = procfs::own_pid(pid);
                let halves = [
                    (inspect::Member::Sender(own), "sender"),
                    (inspect::Member::Receiver(own), "receiver"),
                ];
                let held = halves.into_iter().filter(|(half, _)| listed.contains(half));
                name.members.extend(held.map(|(_, role)| member(role)));
            }
            if !name.members.iter().any(|member| member.pid == Some(pid)) {
                name.members.push(member(match source.kind() {
                    Kind::Rpc if name.bound => "client",
                    Kind::Topic | Kind::Mpmc => "member",
                    _ => "peer",
                }));
            }
        }
    }
}

/// The messages and the bytes for each second.
fn rate((then, old): &(Instant, Counters), now: Instant, new: &Counters) -> [f64; 2] {
    let messages = new.messages.unwrap_or(0).saturating_sub(old.messages.unwrap_or(0));
    let seconds = (now - *then).as_secs_f64();
    [messages, new.bytes.saturating_sub(old.bytes)].map(|count| count as f64 / seconds)
}
