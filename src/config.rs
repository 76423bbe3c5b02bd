//! Every option, and the `FASTBOX_*` variables behind the tuning ones.

use std::ffi::OsString;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::sys::Audience;

mod variables;
pub use variables::Setting;

/// A way to move bytes between the private memories of two processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Engine {
    /// One copy, through the XPMEM driver's mapping of the peer.
    Xpmem,
    /// One copy, by the kernel's cross-memory attach.
    Cma,
    /// Two copies at once, through shared memory. It always works.
    Plain,
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Xpmem => "xpmem",
            Self::Cma => "cma",
            Self::Plain => "plain",
        })
    }
}

/// Whether shared buffers live in huge pages, and of which size in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HugePages {
    /// Normal pages.
    #[default]
    Never,
    /// Huge pages of this size while some are free, then normal ones.
    Prefer(usize),
    /// Huge pages of this size, or an error.
    Require(usize),
}

impl HugePages {
    /// The sizes of huge page that this kernel offers, smallest first.
    pub fn sizes() -> Vec<usize> {
        crate::sys::huge_page_sizes()
    }
}

/// Options for the constructors whose names end in `_with`.
///
/// A tuning option that is not set here comes from its `FASTBOX_*` variable, else from the default.
/// A bad value is an error of the constructor that is given it.
///
/// ```
/// use fastbox::{Config, Link};
///
/// let config = Config::new().max_message(1 << 20).fifo_size(256 << 10);
/// let (left, right) = Link::pair_with(&config)?;
/// # Ok::<(), fastbox::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Config {
    fastbox_size: Option<usize>,
    fifo_size: Option<usize>,
    fifo_budget: Option<usize>,
    max_message: Option<usize>,
    max_in_place: Option<usize>,
    max_lent_bytes: Option<usize>,
    max_held_bytes: Option<usize>,
    max_held_loans: Option<usize>,
    spin: Option<Duration>,
    engine: Option<Engine>,
    single_copy_from: Option<usize>,
    timeout: Option<Duration>,
    users: Users,
    allow_ptrace: bool,
    pool_limit: Option<usize>,
    huge_pages: HugePages,
    keys_on_first_use: bool,
    shapes: Option<Arc<[u8]>>,
}

impl Config {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Bytes in the small ring that this side sends through. The default is 16 KiB.
    pub fn fastbox_size(mut self, bytes: usize) -> Self {
        self.fastbox_size = Some(bytes);
        self
    }

    /// Bytes in the large ring that this side sends through. The default is twice the L2 cache,
    /// but 1 to 8 MiB.
    pub fn fifo_size(mut self, bytes: usize) -> Self {
        self.fifo_size = Some(bytes);
        self
    }

    /// Bytes of FIFO that all the peers of an endpoint together may use towards it, and that it
    /// may use towards all of them. The default is 64 MiB. Once that is used up, messages go
    /// through the fastboxes.
    pub fn fifo_budget(mut self, bytes: usize) -> Self {
        self.fifo_budget = Some(bytes);
        self
    }

    /// The longest message that this side accepts. The default is 16 GiB.
    pub fn max_message(mut self, bytes: usize) -> Self {
        self.max_message = Some(bytes);
        self
    }

    /// The longest message that this side sends as one record, which the receiver can read in place.
    /// Longer ones go in fragments, which both sides copy at once. The default is 8 KiB, and the
    /// most 64 KiB. [`Limits::in_place`](crate::Limits::in_place) is less if the FIFO is small.
    /// A [reservation](crate::Sender::reserve) is one record up to the most, whatever this says.
    pub fn max_in_place(mut self, bytes: usize) -> Self {
        self.max_in_place = Some(bytes);
        self
    }

    /// Bytes lent to one peer and not yet received, past which lending waits. One loan is always
    /// allowed. The default is 64 MiB.
    pub fn max_lent_bytes(mut self, bytes: usize) -> Self {
        self.max_lent_bytes = Some(bytes);
        self
    }

    /// Bytes of one peer's buffers that this side holds, past which it copies what it receives.
    /// The first loan may be larger. The default is 128 MiB.
    pub fn max_held_bytes(mut self, bytes: usize) -> Self {
        self.max_held_bytes = Some(bytes);
        self
    }

    /// How many of one peer's buffers this side holds, past which it copies what it receives.
    /// The default, and the most, is 256.
    pub fn max_held_loans(mut self, count: usize) -> Self {
        self.max_held_loans = Some(count);
        self
    }

    /// The longest that a wait spins before it sleeps. The default is 100 µs.
    /// Time that it yields to other threads counts a tenth.
    pub fn spin(mut self, longest: Duration) -> Self {
        self.spin = Some(longest);
        self
    }

    /// Forces one engine for large messages and private regions. If it is not available, that is
    /// an error. By default the choice is automatic.
    pub fn engine(mut self, engine: Engine) -> Self {
        self.engine = Some(engine);
        self
    }

    /// The length from which a send that may wait for its receiver uses XPMEM or CMA, where one
    /// works. By default that depends on the call; see the manual's page on engines.
    pub fn single_copy_from(mut self, bytes: usize) -> Self {
        self.single_copy_from = Some(bytes);
        self
    }

    /// A limit on the waits that take no timeout of their own: connecting, a pool's `alloc`,
    /// one-sided operations and a group's collectives. By default there is none, but for a minute
    /// to join a group.
    ///
    /// With a timeout, connecting also waits for the name to appear.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Also talks to processes of this user. Both sides must allow each other.
    pub fn allow_user(mut self, uid: u32) -> Self {
        self.users.listed.push(uid);
        self
    }

    /// Talks to processes of every user. Both sides must allow each other.
    pub fn allow_any_user(mut self, allow: bool) -> Self {
        self.users.any = allow;
        self
    }

    /// Lets every process of this user trace this one despite Yama, so that CMA works. That lasts
    /// as long as the process.
    pub fn allow_ptrace(mut self, allow: bool) -> Self {
        self.allow_ptrace = allow;
        self
    }

    /// The most bytes that a pool has out at once, past which `alloc` waits.
    ///
    /// It also bounds the pool's memory, but for the rest of each page that a buffer lies in. Pages
    /// that are huge, locked or registered cannot be given back singly, so there fragmentation can
    /// take more.
    pub fn pool_limit(mut self, bytes: usize) -> Self {
        self.pool_limit = Some(bytes);
        self
    }

    /// The pages of a pool.
    pub fn huge_pages(mut self, pages: HugePages) -> Self {
        self.huge_pages = pages;
        self
    }

    /// Has a rank fetch another's segment of the symmetric heap when it first uses it, and not when
    /// it is allocated. That spares a large group many mappings, but each first use waits until the
    /// owner is in a call that waits.
    pub fn keys_on_first_use(mut self, on_first_use: bool) -> Self {
        self.keys_on_first_use = on_first_use;
        self
    }

    /// Every tuning option, with the value that it has under this configuration and the present
    /// environment.
    ///
    /// # Errors
    /// `InvalidInput` for a bad option or `FASTBOX_*` variable.
    pub fn settings(&self) -> Result<Vec<Setting>> {
        self.resolve_from(&|name| std::env::var_os(name)).map(|(_, settings)| settings)
    }

    /// The encoded shapes of the types that this side sends and receives.
    #[cfg(all(feature = "serde", not(fastbox_loom)))]
    pub(crate) fn shapes(self, shapes: Vec<u8>) -> Self {
        Self { shapes: Some(shapes.into()), ..self }
    }

    pub(crate) fn resolve(&self) -> Result<Options> {
        self.resolve_from(&|name| std::env::var_os(name)).map(|(options, _)| options)
    }

    pub(crate) fn resolve_from(
        &self,
        environment: &dyn Fn(&str) -> Option<OsString>,
    ) -> Result<(Options, Vec<Setting>)> {
        let mut from = variables::Sources::new(environment);
        let ring = SMALLEST_RING..=LARGEST_RING;
        let any = 0..=usize::MAX;
        let (fastbox, fifo) =
            if crate::sys::MODEL { (512, 1024) } else { (16 << 10, reuse_distance()) };
        let longest = usize::try_from(16u64 << 30).unwrap_or(isize::MAX as usize);
        let options = Options {
            fastbox_size: from
                .size("fastbox_size", self.fastbox_size, fastbox, &ring)?
                .next_multiple_of(64),
            fifo_size: from.size("fifo_size", self.fifo_size, fifo, &ring)?.next_multiple_of(64),
            fifo_budget: from.size("fifo_budget", self.fifo_budget, 64 << 20, &any)?,
            max_message: from.size(
                "max_message",
                self.max_message,
                longest,
                &(0..=isize::MAX as usize),
            )?,
            max_in_place: from.size(
                "max_in_place",
                self.max_in_place,
                8 << 10,
                &(512..=64 << 10),
            )?,
            max_lent_bytes: from.size("max_lent_bytes", self.max_lent_bytes, 64 << 20, &any)?,
            max_held_bytes: from.size("max_held_bytes", self.max_held_bytes, 128 << 20, &any)?,
            max_held_loans: from.size(
                "max_held_loans",
                self.max_held_loans,
                MAX_HELD_LOANS,
                &(0..=MAX_HELD_LOANS),
            )?,
            spin: from.duration("spin", self.spin, Duration::from_micros(100))?,
            engine: from.engine("engine", self.engine)?,
            single_copy_from: from.optional_size("single_copy_from", self.single_copy_from)?,
            timeout: self.timeout,
            users: self.users.clone(),
            allow_ptrace: self.allow_ptrace,
            pool_limit: self.pool_limit,
            huge_pages: self.huge_pages,
            keys_on_first_use: self.keys_on_first_use,
            shapes: self.shapes.clone(),
        };
        if options.fifo_size < options.fastbox_size {
            return Err(Error::invalid(format_args!(
                "fifo_size ({}) is below fastbox_size ({}); make the FIFO the larger ring, \
                 in Config or with FASTBOX_FIFO_SIZE and FASTBOX_FASTBOX_SIZE",
                options.fifo_size, options.fastbox_size
            )));
        }
        Ok((options, from.into_settings()))
    }
}

pub(crate) const SMALLEST_RING: usize = 512;
pub(crate) const LARGEST_RING: usize = 1 << 30;
pub(crate) const MAX_HELD_LOANS: usize = if crate::sys::MODEL { 2 } else { 256 };

/// So many bytes that a reader's cache has let go of the first by the time the last is written.
/// Rewriting a line that the reader still holds is slow.
pub(crate) fn reuse_distance() -> usize {
    (2 * crate::sys::cpu::l2_size()).clamp(1 << 20, 8 << 20)
}

/// The users, besides this process's own, that it talks to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Users {
    listed: Vec<u32>,
    any: bool,
}

impl Users {
    pub(crate) fn allow(&self, uid: u32) -> bool {
        self.any || uid == crate::sys::process::user() || self.listed.contains(&uid)
    }

    pub(crate) fn audience(&self) -> Audience {
        if self.any || !self.listed.is_empty() { Audience::AllUsers } else { Audience::OwnUser }
    }
}

/// A [`Config`] with its variables read, its defaults filled in and its values checked.
#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub(crate) fastbox_size: usize,
    pub(crate) fifo_size: usize,
    pub(crate) fifo_budget: usize,
    pub(crate) max_message: usize,
    pub(crate) max_in_place: usize,
    pub(crate) max_lent_bytes: usize,
    pub(crate) max_held_bytes: usize,
    pub(crate) max_held_loans: usize,
    pub(crate) spin: Duration,
    pub(crate) engine: Option<Engine>,
    pub(crate) single_copy_from: Option<usize>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) users: Users,
    pub(crate) allow_ptrace: bool,
    pub(crate) pool_limit: Option<usize>,
    pub(crate) huge_pages: HugePages,
    pub(crate) keys_on_first_use: bool,
    /// Those of a typed side's types, which a handshake checks against the peer's.
    pub(crate) shapes: Option<Arc<[u8]>>,
}
