//! Starting one rank.

use std::hash::{BuildHasher, RandomState};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::{fs, io, mem};

use super::arguments::Arguments;
use super::process::{self, Pid};
use super::sentinel::Sentinel;
use super::signals::Signals;

pub struct Starter<'a> {
    arguments: &'a Arguments,
    signals: Signals,
    /// The name under which the ranks find each other.
    job: String,
    process_group: Pid,
    /// The cores that the ranks are bound to in turn. It is empty without `--bind`.
    cores: Vec<usize>,
}

impl<'a> Starter<'a> {
    /// The ranks will join `process_group`.
    pub fn new(arguments: &'a Arguments, signals: Signals, process_group: Pid) -> io::Result<Self> {
        let pid = process::own_pid();
        let job = format!("run-{pid}-{:016x}", RandomState::new().hash_one(pid));
        let cores = if arguments.bind { allowed_cores()? } else { Vec::new() };
        Ok(Self { arguments, signals, job, process_group, cores })
    }

    pub fn start(&self, rank: usize, sentinel: &Sentinel) -> io::Result<Child> {
        let mut command = Command::new(&self.arguments.command[0]);
        command.args(&self.arguments.command[1..]).env("FASTBOX_JOB", &self.job);
        command.env("FASTBOX_RANK", rank.to_string());
        command.env("FASTBOX_SIZE", self.arguments.ranks.to_string());
        command.process_group(self.process_group);
        if rank > 0 {
            command.stdin(Stdio::null());
        }
        if self.arguments.label {
            command.stdout(Stdio::piped()).stderr(Stdio::piped());
        }
        let core = rank.checked_rem(self.cores.len()).map(|turn| self.cores[turn]);
        let (keeper, signals, sentinel) = (process::own_pid(), self.signals, sentinel.try_clone()?);
        let prepare = move || {
            process::on_parents_death(libc::SIGKILL);
            if process::parent() != keeper {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            // Signals that the group got before this rank joined it will not be forwarded. They are
            // still blocked here, so one that the rank did get merges with the one sent now.
            for signal in sentinel.pending() {
                process::signal(process::own_pid(), signal);
            }
            signals.restore();
            core.map_or(Ok(()), bind)
        };
        // SAFETY: it makes only system calls that are async-signal-safe.
        unsafe { command.pre_exec(prepare) }.spawn()
    }
}

/// The processors that this process may use: one of each core first, and then their siblings.
fn allowed_cores() -> io::Result<Vec<usize>> {
    // SAFETY: zero is valid for a set, whose size is given, and each index lies within it.
    let mut cores: Vec<usize> = unsafe {
        let mut set = mem::zeroed();
        if libc::sched_getaffinity(0, size_of_val(&set), &mut set) != 0 {
            return Err(io::Error::last_os_error());
        }
        (0..libc::CPU_SETSIZE as usize).filter(|&core| libc::CPU_ISSET(core, &set)).collect()
    };
    cores.sort_by_cached_key(|core| {
        let list = format!("/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list");
        let list = fs::read_to_string(list).unwrap_or_default();
        list.trim().split([',', '-']).next().is_some_and(|first| first != core.to_string())
    });
    Ok(cores)
}

fn bind(core: usize) -> io::Result<()> {
    // SAFETY: zero is valid for a set, whose size is given, and `core` came from one.
    let result = unsafe {
        let mut set = mem::zeroed();
        libc::CPU_SET(core, &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set)
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
