//! Reads other processes' shared memory without changing it.
//!
//! Nothing is mapped, since a fault would commit a page that has never been used. No file stays open
//! for longer than the reading of its counters, since that would keep its memory alive.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use fastbox::inspect::{Counters, Source};

use super::procfs::{self, Machine, Mapping};

/// In an entry of `/proc/PID/pagemap`.
const PRESENT: u64 = 1 << 63;

pub struct Memory<'a> {
    machine: &'a Machine,
    /// The processes that map each file, by its inode.
    mappings: HashMap<u64, Vec<(u32, &'a Mapping)>>,
    /// The resident bytes of each file in a process, for those whose `smaps` have been read.
    resident: HashMap<u32, HashMap<u64, u64>>,
}

impl<'a> Memory<'a> {
    pub fn new(machine: &'a Machine) -> Self {
        let mut mappings = HashMap::<_, Vec<_>>::new();
        for (&pid, process) in &machine.processes {
            for mapping in &process.mappings {
                mappings.entry(mapping.inode).or_default().push((pid, mapping));
            }
        }
        Self { machine, mappings, resident: HashMap::new() }
    }

    /// Each source with the processes that map it, in the order of their inodes.
    pub fn sources(&self) -> Vec<(Source, Vec<u32>)> {
        let mut sources = Vec::new();
        for (&inode, mappings) in &self.mappings {
            let Some(source) = Source::new(&mappings[0].1.memfd_name, inode) else { continue };
            let mut pids: Vec<_> = mappings.iter().map(|&(pid, _)| pid).collect();
            pids.dedup();
            sources.push((source, pids));
        }
        sources.sort_by_key(|(source, _)| source.inodes().next());
        sources
    }

    fn mappings(&self, inode: u64) -> impl Iterator<Item = (u32, &'a Mapping)> {
        self.mappings.get(&inode).into_iter().flatten().copied()
    }

    /// Paths that may lead to a file. Those in `map_files` need `CAP_CHECKPOINT_RESTORE`.
    fn paths(&self, inode: u64) -> impl Iterator<Item = PathBuf> {
        self.mappings(inode).flat_map(move |(pid, Mapping { addresses, .. })| {
            let mapped = format!("/proc/{pid}/map_files/{:x}-{:x}", addresses.start, addresses.end);
            let open = self.machine.processes[&pid].files.get(&inode).cloned();
            open.into_iter().chain([mapped.into()])
        })
    }

    fn open(&self, inode: u64) -> Option<File> {
        self.paths(inode).find_map(|path| {
            // The descriptor may have been reused for a pipe or a device, which would notice an open.
            let place = File::options().read(true).custom_flags(libc::O_PATH).open(path).ok()?;
            place.metadata().ok().filter(|it| it.is_file() && it.ino() == inode)?;
            File::open(format!("/proc/self/fd/{}", place.as_raw_fd())).ok()
        })
    }

    pub fn counters(&self, source: &Source) -> io::Result<Counters> {
        let mut files = HashMap::new();
        source.counters(|inode, offset| {
            match files.entry(inode).or_insert_with(|| self.open(inode)) {
                Some(file) => word(file, offset as u64),
                None => self.read_mapped(inode, offset as u64),
            }
        })
    }

    /// Reads a word through a process that has its page present, so that nothing is faulted in.
    fn read_mapped(&self, inode: u64, offset: u64) -> io::Result<u64> {
        // SAFETY: `sysconf` takes no pointer.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
        let (mut failure, mut absent) = (io::Error::other("its page is present in no process"), 0);
        for (pid, mapping) in self.mappings(inode) {
            let address = offset.checked_sub(mapping.offset).map(|it| mapping.addresses.start + it);
            let Some(address) = address.filter(|it| mapping.addresses.contains(it)) else {
                continue;
            };
            let read = |file, offset| word(&File::open(format!("/proc/{pid}/{file}"))?, offset);
            match read("pagemap", address / page * 8) {
                Ok(entry) if entry & PRESENT == 0 => absent += 1,
                entry => match entry.and_then(|_| read("mem", address)) {
                    Ok(word) => return Ok(word),
                    Err(error) => failure = error,
                },
            }
        }
        // A page that neither the writer nor a reader has touched holds zeros. The first page is
        // always written, so that one must have been swapped out.
        let is_untouched = offset >= page && absent > 1 && absent == self.mappings(inode).count();
        if is_untouched { Ok(0) } else { Err(failure) }
    }

    /// The bytes that a file takes. Without the right to ask the file itself, this is the most that
    /// one process has resident.
    pub fn size(&mut self, inode: u64) -> Option<u64> {
        let status = self.paths(inode).flat_map(fs::metadata).find(|it| it.ino() == inode);
        if let Some(status) = status {
            return Some(status.blocks() * 512);
        }
        let pids: Vec<_> = self.mappings(inode).map(|(pid, _)| pid).collect();
        let resident = pids.into_iter().filter_map(|pid| match self.resident.entry(pid) {
            Entry::Occupied(known) => known.get().get(&inode).copied(),
            Entry::Vacant(unknown) => unknown.insert(read_resident(pid)).get(&inode).copied(),
        });
        resident.max()
    }
}

fn read_resident(pid: u32) -> HashMap<u64, u64> {
    let (mut resident, mut inode) = (HashMap::new(), None);
    for line in procfs::text(format!("/proc/{pid}/smaps")).unwrap_or_default().lines() {
        if let Some(mapping) = Mapping::parse(line) {
            inode = Some(mapping.inode);
        } else if let Some(size) = line.strip_prefix("Rss:")
            && let Some(inode) = inode.take()
        {
            let kibibytes = size.trim_end_matches("kB").trim().parse::<u64>().unwrap_or(0);
            *resident.entry(inode).or_default() += kibibytes * 1024;
        }
    }
    resident
}

fn word(file: &File, offset: u64) -> io::Result<u64> {
    let mut bytes = [0; 8];
    file.read_exact_at(&mut bytes, offset).map(|()| u64::from_ne_bytes(bytes))
}
