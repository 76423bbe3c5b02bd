//! Runs a test in two sibling processes, as the ranks of a job are.

use std::ffi::CStr;
use std::fs;
use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::sync::Once;

use fastbox::{Config, Endpoint, Engine, Link, Listener, PeerId};

use crate::common::{PATIENCE, Process, eventually, not_tried, pattern, role, unique_name};
use crate::{double, namespaces};

/// Too long for a record or for the FIFO, and no multiple of a word.
pub const LARGE: usize = (1 << 20) + 5;
const FIFO: usize = 256 << 10;

#[derive(Clone, Copy, Default)]
pub struct Pair {
    forced: Option<Engine>,
    hides_xpmem: bool,
    needs_xpmem: bool,
    needs_double: bool,
    needs_cma: bool,
    namespaces: [i32; 2],
}

impl Pair {
    pub fn forcing(engine: Engine) -> Self {
        let (needs_xpmem, needs_cma) = (engine == Engine::Xpmem, engine == Engine::Cma);
        Self { forced: Some(engine), needs_xpmem, needs_cma, ..Self::default() }
    }

    /// With XPMEM if the machine has it, and else with CMA.
    pub fn automatic() -> Self {
        Self { needs_cma: true, ..Self::default() }
    }

    pub fn with_xpmem(self) -> Self {
        Self { needs_xpmem: true, ..self }
    }

    /// Even where there is a driver.
    pub fn on_double(self) -> Self {
        Self { needs_double: true, ..self.with_xpmem() }
    }

    pub fn without_xpmem(self) -> Self {
        Self { hides_xpmem: true, needs_xpmem: false, ..self }
    }

    /// The `CLONE_NEW*` flags for each side.
    pub fn in_namespaces(self, namespaces: [i32; 2]) -> Self {
        Self { namespaces, ..self }
    }

    pub fn run(self, both: impl Fn(&Side)) {
        self.run_apart(&both, &both);
    }

    pub fn run_apart(self, first: impl FnOnce(&Side), second: impl FnOnce(&Side)) {
        let roles = [
            role("first", |folder| first(&Side::new(self, true, folder))),
            role("second", |folder| second(&Side::new(self, false, folder))),
        ];
        if self.needs_cma && !cma_is_allowed() {
            return not_tried("this machine forbids CMA");
        }
        let folder = Folder::new();
        let (one, other) = UnixStream::pair().unwrap();
        let mut sides = Vec::new();
        for ((role, line), flags) in roles.iter().zip([one, other]).zip(self.namespaces) {
            let mut command = role.command(&folder.0);
            command.stdin(OwnedFd::from(line)).env_remove("FASTBOX_ENGINE");
            command.envs(self.variable().map(|name| (name.to_str().unwrap(), "1")));
            namespaces::enter_on_start(&mut command, flags);
            match command.spawn() {
                Ok(child) => sides.push(Process(child)),
                Err(error) if flags != 0 => return not_tried(&format!("no namespaces: {error}")),
                Err(error) => panic!("{error}"),
            }
        }
        let ended = |side: &mut Process| {
            let Some(status) = side.0.try_wait().unwrap() else { return false };
            let was_meant = status.signal() == Some(libc::SIGKILL) && folder.has("killed");
            assert!(status.success() || was_meant, "a side ended with {status}");
            true
        };
        eventually(|| {
            sides.retain_mut(|side| !ended(side));
            sides.is_empty()
        });
    }

    fn variable(self) -> Option<&'static CStr> {
        static SAID: Once = Once::new();
        if self.hides_xpmem {
            return Some(double::HIDDEN);
        }
        if self.needs_double {
            return Some(double::VARIABLE);
        }
        (self.needs_xpmem && !has_driver()).then(|| {
            SAID.call_once(|| {
                not_tried("the real XPMEM driver; a double stands in for /dev/xpmem")
            });
            double::VARIABLE
        })
    }
}

pub fn has_driver() -> bool {
    // SAFETY: the path is a C string.
    unsafe { libc::access(c"/dev/xpmem".as_ptr(), libc::R_OK | libc::W_OK) == 0 }
}

pub fn yama_scope() -> u32 {
    let text = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
    text.map_or(0, |text| text.trim().parse().unwrap())
}

fn cma_is_allowed() -> bool {
    let nothing = std::ptr::null();
    // SAFETY: there are no ranges.
    yama_scope() < 2 && unsafe { libc::process_vm_readv(1, nothing, 0, nothing, 0, 0) } == 0
}

struct Folder(String);

impl Folder {
    fn new() -> Self {
        let path = format!("/tmp/{}", unique_name());
        fs::create_dir(&path).unwrap();
        // A side may give up root.
        fs::set_permissions(&path, fs::Permissions::from_mode(0o1777)).unwrap();
        Self(path)
    }

    fn has(&self, name: &str) -> bool {
        fs::exists(format!("{}/{name}", self.0)).unwrap()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.0);
    }
}

/// One of the two processes. It has a line to the other that does not depend on fastbox.
pub struct Side {
    pub is_first: bool,
    pair: Pair,
    folder: String,
    line: UnixStream,
}

impl Side {
    fn new(pair: Pair, is_first: bool, folder: &str) -> Self {
        let line = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned().unwrap());
        line.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { is_first, pair, folder: folder.to_owned(), line }
    }

    /// The engine that ought to be chosen, unless the test puts something in its way.
    pub fn engine(&self) -> Engine {
        let has_xpmem = !self.pair.hides_xpmem && (self.pair.needs_xpmem || has_driver());
        self.pair.forced.unwrap_or(if has_xpmem { Engine::Xpmem } else { Engine::Cma })
    }

    /// How many of `transfers` large ones ought to be single copies.
    pub fn single_copies(&self, transfers: u64) -> u64 {
        if self.engine() == Engine::Plain { 0 } else { transfers }
    }

    /// Leaves it to the library which messages go by a single copy.
    pub fn untuned_config(&self) -> Config {
        let config =
            Config::new().fifo_size(FIFO).timeout(PATIENCE).allow_ptrace(self.pair.needs_cma);
        self.pair.forced.into_iter().fold(config, Config::engine)
    }

    pub fn config(&self) -> Config {
        self.untuned_config().single_copy_from(FIFO / 4)
    }

    pub fn path(&self) -> String {
        format!("{}/socket", self.folder)
    }

    pub fn link(&self) -> Link {
        self.link_with(&self.config()).unwrap()
    }

    pub fn link_with(&self, config: &Config) -> fastbox::Result<Link> {
        match self.is_first {
            true => Listener::bind_with(&self.path(), config)?.accept(),
            false => Link::connect_with(&self.path(), config),
        }
    }

    pub fn endpoint(&self) -> (Endpoint, PeerId) {
        self.endpoint_with(&self.config())
    }

    pub fn endpoint_with(&self, config: &Config) -> (Endpoint, PeerId) {
        if self.is_first {
            let mut endpoint = Endpoint::bind_with(&self.path(), config).unwrap();
            let (peer, _hello) = endpoint.recv_timeout(PATIENCE).unwrap();
            return (endpoint, peer);
        }
        let mut endpoint = Endpoint::new_with(config).unwrap();
        let peer = endpoint.connect(&self.path()).unwrap();
        endpoint.send(peer, "hello").unwrap();
        (endpoint, peer)
    }

    pub fn tell(&self, bytes: &[u8]) {
        // A side that does not need to hear it may have ended.
        _ = (&self.line).write_all(&[&[bytes.len() as u8], bytes].concat());
    }

    pub fn hear(&self) -> Vec<u8> {
        let mut len = [0];
        (&self.line).read_exact(&mut len).unwrap();
        let mut bytes = vec![0; len[0].into()];
        (&self.line).read_exact(&mut bytes).unwrap();
        bytes
    }

    /// Returns once both sides have called it.
    pub fn meet(&self) {
        self.tell(&[]);
        self.hear();
    }

    pub fn die(&self) -> ! {
        fs::write(format!("{}/killed", self.folder), "").unwrap();
        // SAFETY: raise takes no pointer.
        unsafe { libc::raise(libc::SIGKILL) };
        unreachable!()
    }

    /// Runs `work`, in the middle of which this process is killed once the other side says so.
    pub fn die_when_told(&self, work: impl FnOnce()) {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                self.hear();
                self.die()
            });
            work();
        });
    }

    /// Sends a large message each way. Returns whether this side pulled the one that it received.
    pub fn exchange(&self, link: &mut Link) -> bool {
        let before = link.stats().single_copies_made();
        let round = link.stats().messages_sent() * 2;
        for (seed, sends) in [(round, self.is_first), (round + 1, !self.is_first)] {
            match sends {
                true => link.send(&pattern(seed, LARGE)).unwrap(),
                false => assert!(*link.recv().unwrap() == pattern(seed, LARGE)),
            }
        }
        link.stats().single_copies_made() > before
    }
}

/// Root may trace anybody, so it becomes nobody.
pub fn give_up_root() {
    // SAFETY: these calls take no pointer. Changing the user resets the other two settings.
    unsafe {
        assert!(libc::geteuid() != 0 || libc::setgid(65534) == 0 && libc::setuid(65534) == 0);
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
    }
    set_dumpable(true);
}

pub fn set_dumpable(dumpable: bool) {
    // SAFETY: this prctl takes no pointer.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_DUMPABLE, libc::c_ulong::from(dumpable)) }, 0);
}

#[track_caller]
pub fn assert_says(text: impl ToString, part: &str) {
    assert!(text.to_string().contains(part), "no {part:?} in {:?}", text.to_string());
}
