//! Reads what `/proc` says of processes and their Unix sockets. No process notices any of it.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fastbox::inspect::Kind;

/// In the flags of `/proc/PID/stat`.
const KERNEL_THREAD: u64 = 0x0020_0000;
/// The flags of a listening socket in `/proc/net/unix`.
const LISTENS: &str = "00010000";
/// The state there of a connection that has not been accepted.
const CONNECTING: &str = "02";

pub struct Machine {
    pub processes: BTreeMap<u32, Process>,
    /// The listening sockets, by their inodes.
    pub sockets: BTreeMap<u64, Socket>,
    /// How many processes may not be looked at.
    pub unreadable: usize,
}

pub struct Process {
    pub command: String,
    pub is_stopped: bool,
    /// The inode of its network namespace, within which a name without a `/` is unique.
    pub network: u64,
    pub mappings: Vec<Mapping>,
    /// The link to each of fastbox's memfds that it has open, by inode.
    pub files: HashMap<u64, PathBuf>,
}

/// A mapping of one of fastbox's memfds.
pub struct Mapping {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub inode: u64,
    pub memfd_name: String,
}

pub struct Socket {
    /// A path, or `@` and an abstract name.
    pub address: String,
    pub network: u64,
    /// How many callers have not been accepted.
    pub waiting: u64,
    pub owner: Option<u32>,
    /// What it is for, and the owner's descriptor of the poll set that says so.
    pub watched: Option<(Kind, u32)>,
}

impl Machine {
    pub fn read() -> Result<Self> {
        let mut machine =
            Self { processes: BTreeMap::new(), sockets: BTreeMap::new(), unreadable: 0 };
        let (own, failed) =
            (Path::new("/proc/self"), "cannot read /proc/self/net/unix; mount /proc");
        let mut networks = vec![network(own)];
        machine.add_sockets(own, networks[0]).context(failed)?;
        for entry in fs::read_dir("/proc").context("cannot list /proc")?.flatten() {
            let pid = entry.file_name().to_str().and_then(|name| name.parse().ok());
            let Some(pid) = pid else { continue };
            // Any other error means that the process has ended.
            let added = machine.add_process(pid, &entry.path(), &mut networks);
            let is_denied = added.is_err_and(|it| it.kind() == io::ErrorKind::PermissionDenied);
            machine.unreadable += usize::from(is_denied);
        }
        Ok(machine)
    }

    fn add_sockets(&mut self, process: &Path, network: u64) -> io::Result<()> {
        // The kernel can skip a line when another socket closes meanwhile, so the table is read twice.
        let tables = [text(process.join("net/unix"))?, text(process.join("net/unix"))?];
        let mut waiting = HashMap::new();
        for ([.., state, _], address) in tables[1].lines().filter_map(fields::<7>) {
            *waiting.entry(address).or_default() += u64::from(state == CONNECTING);
        }
        let lines = tables.iter().flat_map(|table| table.lines());
        for ([.., flags, _, _, inode], address) in lines.filter_map(fields::<7>) {
            if let (LISTENS, Ok(inode)) = (flags, inode.parse()) {
                let (waiting, address) = (*waiting.get(address).unwrap_or(&0), address.to_owned());
                self.sockets.insert(
                    inode,
                    Socket { address, network, waiting, owner: None, watched: None },
                );
            }
        }
        Ok(())
    }

    fn add_process(&mut self, pid: u32, folder: &Path, networks: &mut Vec<u64>) -> io::Result<()> {
        let stat = text(folder.join("stat"))?;
        let parsed = stat.split_once('(').and_then(|(_, rest)| rest.rsplit_once(')'));
        let Some((command, rest)) = parsed else { return Ok(()) };
        let Some(([state, .., flags], _)) = fields::<7>(rest) else { return Ok(()) };
        if state == "Z" || flags.parse().is_ok_and(|flags: u64| flags & KERNEL_THREAD != 0) {
            return Ok(());
        }
        let mappings = text(folder.join("maps"))?.lines().filter_map(Mapping::parse).collect();
        let network = network(folder);
        if !networks.contains(&network) {
            self.add_sockets(folder, network)?;
            networks.push(network);
        }
        let (mut files, mut poll_sets, mut listens) = (HashMap::new(), Vec::new(), false);
        for entry in fs::read_dir(folder.join("fd"))?.flatten() {
            let Ok(target) = fs::read_link(entry.path()) else { continue };
            let target = target.to_string_lossy();
            let socket = target.strip_prefix("socket:[").and_then(|it| it.strip_suffix(']'));
            if let Some(socket) = socket.and_then(|it| self.sockets.get_mut(&it.parse().ok()?)) {
                socket.owner.get_or_insert(pid);
                listens = true;
            } else if target == "anon_inode:[eventpoll]" {
                poll_sets.extend(entry.file_name().to_string_lossy().parse::<u32>());
            } else if target.starts_with("/memfd:fastbox") {
                files.extend(fs::metadata(entry.path()).map(|it| (it.ino(), entry.path())));
            }
        }
        for poll_set in poll_sets.into_iter().filter(|_| listens) {
            let watched = text(folder.join(format!("fdinfo/{poll_set}"))).unwrap_or_default();
            for (kind, inode) in watched.lines().filter_map(watched_socket) {
                if let Some(socket) = self.sockets.get_mut(&inode).filter(|it| it.watched.is_none())
                {
                    (socket.owner, socket.watched) = (Some(pid), Some((kind, poll_set)));
                }
            }
        }
        let (command, is_stopped) = (command.to_owned(), matches!(state, "T" | "t"));
        self.processes.insert(pid, Process { command, is_stopped, network, mappings, files });
        Ok(())
    }
}

impl Mapping {
    /// From a line of `/proc/PID/maps`.
    pub fn parse(line: &str) -> Option<Self> {
        let ([addresses, _, offset, _, inode], path) = fields(line)?;
        let name = path.trim_start().strip_prefix("/memfd:")?.strip_suffix(" (deleted)")?;
        let (start, end) = addresses.split_once('-').filter(|_| name.starts_with("fastbox"))?;
        Some(Self {
            addresses: hexadecimal(start)?..hexadecimal(end)?,
            offset: hexadecimal(offset)?,
            inode: inode.parse().ok()?,
            memfd_name: name.replace("\\012", "\n"),
        })
    }
}

/// The id that a process has in its own pid namespace.
pub fn own_pid(pid: u32) -> u32 {
    let status = text(format!("/proc/{pid}/status")).unwrap_or_default();
    let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    ids.and_then(|ids| ids.split_whitespace().last()?.parse().ok()).unwrap_or(pid)
}

/// Reads a file that may have names in any encoding.
pub fn text(path: impl AsRef<Path>) -> io::Result<String> {
    fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

fn network(process: &Path) -> u64 {
    fs::metadata(process.join("ns/net")).map_or(0, |it| it.ino())
}

/// From a line such as `tfd: 5 events: 19 data: 66617374626f7800 pos:0 ino:61af sdev:7`.
fn watched_socket(line: &str) -> Option<(Kind, u64)> {
    let after = |key| hexadecimal(line.split_once(key)?.1.split_whitespace().next()?);
    Some((Kind::from_token(after("data:")?)?, after("ino:")?))
}

fn hexadecimal(digits: &str) -> Option<u64> {
    u64::from_str_radix(digits, 16).ok()
}

/// The first `N` fields of a line, and the rest, which may have spaces.
fn fields<const N: usize>(mut line: &str) -> Option<([&str; N], &str)> {
    let mut fields = [""; N];
    for field in &mut fields {
        (*field, line) = line.trim_start().split_once(' ')?;
    }
    Some((fields, line))
}
