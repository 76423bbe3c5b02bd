//! Another process's private memory, through the best single-copy engine that works.
//!
//! An engine is used only after it has read the peer's secret. When a copy fails, the next engine
//! goes on from where it stopped. The failure may lie with that one range, so the engine is given
//! up only if it is forbidden outright or can no longer read the secret.

use std::io;
use std::ops::Range;

use super::cache::{CacheOptions, Registrar, RegistrationCache, Rights};
use crate::config::Engine;
use crate::copy::xpmem::Permit;
use crate::copy::{EngineStates, SINGLE_COPY, cma, guard};
use crate::sys::{LocalBuffer, Socket, process};
use crate::trace::trace;
use crate::tuning::{MAX_XPMEM_WINDOWS, XPMEM_WINDOW};
use crate::wire::engine::{Cause, EngineState};

impl Registrar for Permit {
    /// Where the range is mapped in this process.
    type Handle = usize;

    fn register(&self, range: Range<usize>, _: Rights) -> io::Result<usize> {
        self.attach(range)
    }

    fn deregister(&self, _: Range<usize>, mapping: usize) {
        // SAFETY: the cache hands back each mapping once, when nobody holds it, and never in a
        // forked child.
        unsafe { self.detach(mapping) }
    }
}

/// The means to reach one peer's memory, and what is known about each engine so far.
pub(crate) struct RemoteMemory {
    /// `None` if the peer is not visible in our pid namespace.
    pid: Option<i32>,
    secret_address: u64,
    secret: u64,
    segment: u64,
    states: EngineStates,
    attachments: Option<RegistrationCache<Permit>>,
}

impl RemoteMemory {
    /// `identity` is what the peer got from `own_identity`.
    pub(crate) fn new(pid: Option<u32>, identity: [u64; 3], forced: Option<Engine>) -> Self {
        let [secret_address, secret, segment] = identity;
        let pid = pid.and_then(|pid| i32::try_from(pid).ok()).filter(|&pid| pid != 0);
        let mut states = EngineStates::default();
        for engine in SINGLE_COPY {
            if forced.is_some_and(|forced| forced != engine) {
                states.set(engine, EngineState::Refused(Cause::Forced));
            }
        }
        Self { pid, secret_address, secret, segment, states, attachments: None }
    }

    /// Rules out XPMEM if the peer is another user. Such a peer could name a segment of this
    /// process's, and so have this process copy its own memory for it. The peer's real segments are
    /// closed to this user in any case.
    pub(crate) fn owned_by(mut self, uid: u32) -> Self {
        if uid != process::user() && self.states.of(Engine::Xpmem) == EngineState::Untried {
            self.states.set(Engine::Xpmem, EngineState::Refused(Cause::SegmentDenied));
        }
        self
    }

    /// Tries the engines in order, until one works.
    pub(crate) fn probe(&mut self) -> EngineStates {
        SINGLE_COPY.into_iter().any(|engine| self.works(engine));
        self.states
    }

    pub(crate) fn pid(&self) -> Option<u32> {
        self.pid.map(i32::cast_unsigned)
    }

    pub(crate) fn engine_states(&self) -> EngineStates {
        self.states
    }

    /// Reads the peer's memory, and returns the engine that finished, or `None` if none could.
    /// The caller must check afterwards that the peer was still there.
    ///
    /// # Safety
    /// `into` must be writable for `len` bytes. It need not be initialised.
    pub(crate) unsafe fn read(
        &mut self,
        address: u64,
        into: *mut u8,
        len: usize,
        only: Option<Engine>,
    ) -> Option<Engine> {
        // SAFETY: the caller vouches for `into`.
        unsafe { self.transfer(address, LocalBuffer::Into(into), len, only, &|| true) }
    }

    /// Like [`read`](Self::read), of pages that a third process may have replaced by punching a
    /// hole in its file. The XPMEM driver ignores that, so they are attached anew.
    ///
    /// # Safety
    /// As for `read`.
    pub(crate) unsafe fn read_uncached(
        &mut self,
        address: u64,
        into: *mut u8,
        len: usize,
        only: Option<Engine>,
    ) -> Option<Engine> {
        // Probing makes the cache of attachments. It comes first, or the cache would be lost below.
        if only.is_none_or(|only| only == Engine::Xpmem) {
            self.works(Engine::Xpmem);
        }
        let cached = self.attachments.take();
        // SAFETY: the caller vouches for `into`.
        let engine = unsafe { self.read(address, into, len, only) };
        self.attachments = cached.filter(|_| self.states.of(Engine::Xpmem) == EngineState::Works);
        engine
    }

    /// Writes to the peer's memory. After `None`, a part may have been written. A dead peer's pid
    /// can name another process, so `alive` is asked before each write that goes by pid.
    pub(crate) fn write(
        &mut self,
        address: u64,
        from: &[u8],
        alive: &dyn Fn() -> bool,
    ) -> Option<Engine> {
        // SAFETY: a slice is readable for its length.
        unsafe { self.transfer(address, LocalBuffer::From(from.as_ptr()), from.len(), None, alive) }
    }

    unsafe fn transfer(
        &mut self,
        address: u64,
        local: LocalBuffer,
        len: usize,
        only: Option<Engine>,
        alive: &dyn Fn() -> bool,
    ) -> Option<Engine> {
        let address = checked_range(address, len)?;
        let mut done = 0;
        for engine in SINGLE_COPY {
            if only.is_some_and(|only| only != engine) || !self.works(engine) {
                continue;
            }
            let cause = loop {
                if done == len {
                    return Some(engine);
                }
                if engine == Engine::Cma && !alive() {
                    return None;
                }
                let (address, local) = (address + done, local.skip(done));
                // SAFETY: this is the rest of the range that the caller vouches for.
                match unsafe { self.copy_some(engine, address, local, len - done) } {
                    Ok(moved) => done += moved,
                    Err(cause) => break cause,
                }
            };
            let outcome = match cause {
                Cause::Fault | Cause::NoRoom => self.check_again(engine),
                forbidden => Err(forbidden),
            };
            self.record(engine, outcome);
        }
        None
    }

    fn works(&mut self, engine: Engine) -> bool {
        if self.states.of(engine) == EngineState::Untried {
            let outcome = match self.read_secret(engine) {
                Err(Cause::Fault) => self.check_again(engine),
                outcome => outcome,
            };
            // Older releases of gVisor report this process's own pid as every peer's.
            let has_false_pid =
                || self.pid() == Some(std::process::id()) && Socket::reports_own_credentials();
            let outcome = outcome.map_err(|cause| match engine {
                Engine::Cma if has_false_pid() => Cause::FalseCredentials,
                _ => cause,
            });
            self.record(engine, outcome);
        }
        self.states.of(engine) == EngineState::Works
    }

    fn record(&mut self, engine: Engine, outcome: Result<(), Cause>) {
        if engine == Engine::Xpmem && outcome.is_err() {
            self.attachments = None;
        }
        let (pid, name) = (self.pid(), || engine.to_string());
        match (self.states.of(engine), outcome.map_err(Cause::text)) {
            (EngineState::Works, Ok(())) => {}
            (_, Ok(())) => trace!(INFO, "engine chosen", pid = pid, engine = name()),
            (EngineState::Works, Err(why)) => {
                trace!(WARN, "engine failed, falling back", pid = pid, engine = name(), cause = why)
            }
            (_, Err(why)) => {
                trace!(INFO, "engine not available", pid = pid, engine = name(), cause = why)
            }
        }
        self.states.set(engine, outcome.map_or_else(EngineState::Refused, |()| EngineState::Works));
    }

    /// Whether an engine still works, after it failed on one range.
    #[cold]
    fn check_again(&mut self, engine: Engine) -> Result<(), Cause> {
        let outcome = self.read_secret(engine);
        // An exiting owner loses its segment first and then its pages, one by one. So its secret
        // may still be readable, and only the missing segment shows the exit.
        if engine == Engine::Xpmem && matches!(Permit::get(self.segment), Err(Cause::Gone)) {
            return Err(Cause::Gone);
        }
        outcome
    }

    #[cold]
    fn read_secret(&mut self, engine: Engine) -> Result<(), Cause> {
        let mut seen = !self.secret;
        let address = checked_range(self.secret_address, 8).ok_or(Cause::WrongSecret)?;
        // SAFETY: `seen` has 8 bytes.
        unsafe { self.copy_some(engine, address, LocalBuffer::Into((&raw mut seen).cast()), 8) }?;
        if seen == self.secret { Ok(()) } else { Err(Cause::WrongSecret) }
    }

    /// Copies the start of a range that is not empty, and returns how many bytes that was.
    unsafe fn copy_some(
        &mut self,
        engine: Engine,
        address: usize,
        local: LocalBuffer,
        len: usize,
    ) -> Result<usize, Cause> {
        if engine == Engine::Cma {
            let pid = self.pid.ok_or(Cause::PidNamespace)?;
            // SAFETY: the caller vouches for `local`.
            return unsafe { cma::copy_some(pid, address, local, len) };
        }
        let attachments = self.attachments()?;
        let len = len.min(XPMEM_WINDOW - address % XPMEM_WINDOW);
        let rights = Rights::empty();
        let attachment = match attachments.find(address, len, rights) {
            Some(attachment) => attachment,
            // A whole window fails at the top of the address space, and under a tight RLIMIT_AS.
            None => (attachments.register(address - address % XPMEM_WINDOW, XPMEM_WINDOW, rights))
                .or_else(|_| attachments.register(address, len, rights))
                .map_err(|error| match error.kind() {
                    crate::ErrorKind::LimitReached => Cause::NoRoom,
                    _ => Cause::Fault,
                })?,
        };
        let mapped = attachment.handle() + (address - attachment.range().start);
        // SAFETY: the caller vouches for `local`, and the attachment covers the range.
        unsafe { guard::copy(mapped, local, len) }.map(|()| len)
    }

    fn attachments(&mut self) -> Result<&RegistrationCache<Permit>, Cause> {
        Ok(match &mut self.attachments {
            Some(attachments) => attachments,
            none => {
                let options = CacheOptions::new().keep_idle(true).max_entries(MAX_XPMEM_WINDOWS);
                none.insert(RegistrationCache::new_with(Permit::get(self.segment)?, options))
            }
        })
    }
}

/// The start of a range that a peer named, unless the range wraps.
fn checked_range(address: u64, len: usize) -> Option<usize> {
    usize::try_from(address).ok().filter(|start| start.checked_add(len).is_some())
}

#[cfg(all(test, not(fastbox_loom)))]
mod tests {
    use super::*;
    use crate::copy::own_identity;

    /// Asks the kernel itself, and says so past the harness's capture if it is.
    fn cma_is_missing() -> bool {
        use std::io::Write;
        let nothing = std::ptr::null();
        // SAFETY: there are no ranges.
        let result = unsafe { libc::process_vm_readv(libc::getpid(), nothing, 0, nothing, 0, 0) };
        let say = |cause| writeln!(std::io::stderr(), "NOT TRIED: no CMA: the call gives {cause}");
        nix::Error::result(result).map_err(say).is_err()
    }

    fn this_process(forced: Option<Engine>) -> RemoteMemory {
        RemoteMemory::new(Some(std::process::id()), own_identity(forced), forced)
    }

    fn read(memory: &mut RemoteMemory, address: u64, len: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len];
        // SAFETY: the vector has `len` bytes.
        unsafe { memory.read(address, bytes.as_mut_ptr(), len, None) }.map(|_| bytes)
    }

    #[test]
    fn a_bad_address_fails_alone_and_the_engine_stays() {
        if cma_is_missing() {
            return;
        }
        let mut memory = this_process(None);
        let before = memory.probe();
        for address in [0, 8, 1 << 62, u64::MAX - 100, u64::MAX] {
            assert_eq!(read(&mut memory, address, 64), None);
            assert_eq!(memory.write(address, &[1; 64], &|| true), None);
        }
        assert_eq!(memory.engine_states().candidate(None), before.candidate(None));

        let mut target = vec![0_u8; 100_000];
        let address = target.as_mut_ptr().expose_provenance() as u64;
        assert_eq!(memory.write(address, &[7; 100_000], &|| true), before.candidate(None));
        assert_eq!(read(&mut memory, address, 100_000).unwrap(), [7; 100_000]);
    }

    #[test]
    fn a_dead_peers_pid_is_not_written_to() {
        if cma_is_missing() {
            return;
        }
        let mut memory = this_process(Some(Engine::Cma));
        let mut target = [0_u8; 8];
        let address = target.as_mut_ptr().expose_provenance() as u64;
        assert_eq!(memory.write(address, &[1; 8], &|| false), None);
        assert_eq!(read(&mut memory, address, 8).unwrap(), [0; 8]);
    }

    #[test]
    fn another_users_segment_is_never_tried() {
        let states = this_process(None).owned_by(process::user() + 1).probe();
        assert_eq!(states.of(Engine::Xpmem), EngineState::Refused(Cause::SegmentDenied));
    }

    #[test]
    fn a_wrong_secret_or_a_hidden_pid_is_refused() {
        if cma_is_missing() {
            return;
        }
        let [address, secret, _] = own_identity(Some(Engine::Cma));
        for (pid, secret, cause) in [
            (Some(std::process::id()), !secret, Cause::WrongSecret),
            (None, secret, Cause::PidNamespace),
        ] {
            let mut memory = RemoteMemory::new(pid, [address, secret, 0], None);
            assert_eq!(read(&mut memory, address, 8), None);
            assert_eq!(memory.engine_states().of(Engine::Cma), EngineState::Refused(cause));
        }
    }
}
