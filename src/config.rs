//! Every option, and the `FASTBOX_*` variables behind the tuning ones.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::sys::{Audience, MODEL};
use crate::tuning;

mod options;
mod variables;
use options::options;
pub use variables::Setting;
use variables::{Environment, Sources};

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

options! {
    /// Options for the constructors whose names end in `_with`.
    ///
    /// A tuning option that is not set here comes from its `FASTBOX_*` variable, else from the
    /// default. A bad value is an error of the constructor that is given it.
    ///
    /// ```
    /// use fastbox::{Config, Link};
    ///
    /// let config = Config::new().max_message(1 << 20).fifo_size(256 << 10);
    /// let (left, right) = Link::pair_with(&config)?;
    /// # Ok::<(), fastbox::Error>(())
    /// ```
    pub struct Config {
        users: Users,
        /// The shapes of a typed side's types, which a handshake checks against the peer's.
        shapes: Option<Arc<[u8]>>,
    }

    from_code_or_variable {
        /// Bytes in the small ring that this side sends through. The default is 16 KiB.
        pub fn fastbox_size(mut self, bytes: usize) => usize = ring_size(tuning::FASTBOX_SIZE);

        /// Bytes in the large ring that this side sends through. The default is twice the L2 cache,
        /// but 1 to 8 MiB.
        pub fn fifo_size(mut self, bytes: usize) => usize = ring_size(default_fifo_size());

        /// Bytes of FIFO that all the peers of an endpoint together may use towards it, and that it
        /// may use towards all of them. The default is 64 MiB. Once that is used up, messages go
        /// through the fastboxes.
        pub fn fifo_budget(mut self, bytes: usize) => usize = size(tuning::FIFO_BUDGET, ANY);

        /// The longest message that this side accepts. The default is 16 GiB.
        pub fn max_message(mut self, bytes: usize) => usize =
            size(tuning::MAX_MESSAGE, ALLOCATABLE);

        /// The longest message that this side sends as one record, which the receiver can read in
        /// place. Longer ones go in fragments, which both sides copy at once. The default is 8 KiB,
        /// and the most 64 KiB. [`Limits::in_place`](crate::Limits::in_place) is less if the FIFO
        /// is small. A [reservation](crate::Sender::reserve) is one record up to the most, whatever
        /// this says.
        pub fn max_in_place(mut self, bytes: usize) => usize =
            size(tuning::MAX_IN_PLACE, 512..=tuning::MAX_RECORD);

        /// Bytes lent to one peer and not yet received, past which lending waits. One loan is
        /// always allowed. The default is 64 MiB.
        pub fn max_lent_bytes(mut self, bytes: usize) => usize = size(tuning::MAX_LENT_BYTES, ANY);

        /// Bytes of one peer's buffers that this side holds, past which it copies what it receives.
        /// The first loan may be larger. The default is 128 MiB.
        pub fn max_held_bytes(mut self, bytes: usize) => usize = size(tuning::MAX_HELD_BYTES, ANY);

        /// How many of one peer's buffers this side holds, past which it copies what it receives.
        /// The default, and the most, is 256.
        pub fn max_held_loans(mut self, count: usize) => usize =
            size(MAX_HELD_LOANS, 0..=MAX_HELD_LOANS);

        /// Bytes of unreceived messages in an [mpmc](crate::mpmc) channel, past which sends wait. An
        /// empty channel admits a message of any size. The default is 256 MiB, and `usize::MAX` is
        /// no limit. Senders that send at once can each pass it by one message, or by 1/256 of it.
        pub fn channel_capacity(mut self, bytes: usize) => usize = size(tuning::CHANNEL_CAPACITY, ANY);

        /// The longest that a wait spins before it sleeps. The default is 100 µs.
        /// Time that it yields to other threads counts a tenth.
        pub fn spin(mut self, longest: Duration) => Duration = duration(tuning::SPIN);

        /// Forces one engine for large messages and private regions. If it is not available, that
        /// is an error. By default the choice is automatic.
        pub fn engine(mut self, engine: Engine) => Option<Engine> = engine();

        /// The length from which a send that may wait for its receiver uses XPMEM or CMA, where one
        /// works. By default that depends on the call; see the manual's page on engines.
        pub fn single_copy_from(mut self, bytes: usize) => Option<usize> = optional_size();

        /// How many of its last messages a topic's publisher keeps for subscribers that come later.
        /// The default is 0, and the most 65,536.
        pub fn history(mut self, messages: usize) => usize = size(0, 0..=MAX_HISTORY);

        /// Whether the members of topics may share one thread, which answers newcomers. That is the
        /// default. Without it, a member answers only during its own calls.
        pub fn background_thread(mut self, allow: bool) => bool = on_by_default();
    }

    from_code {
        /// A limit on the waits that take no timeout of their own: connecting, a pool's `alloc`,
        /// one-sided operations and a group's collectives. By default there is none, but for a
        /// minute to join a group.
        ///
        /// With a timeout, connecting also waits for the name to appear.
        pub fn timeout(mut self, timeout: Duration) => Option<Duration>;

        /// Lets every process of this user trace this one despite Yama, so that CMA works. That
        /// lasts as long as the process.
        pub fn allow_ptrace(mut self, allow: bool) => bool;

        /// The most bytes that a pool has out at once, past which `alloc` waits.
        ///
        /// It also bounds the pool's memory, but for the rest of each page that a buffer lies in.
        /// Pages that are huge, locked or registered cannot be given back singly, so there
        /// fragmentation can take more.
        pub fn pool_limit(mut self, bytes: usize) => Option<usize>;

        /// Has an mpmc channel deliver its oldest message first, whoever has sent it. Each receive
        /// then looks at every sender. The channel's creator sets it.
        pub fn ordered_channel(mut self, is_ordered: bool) => bool;

        /// The pages of a pool.
        pub fn huge_pages(mut self, pages: HugePages) => HugePages;

        /// Has a rank fetch another's segment of the symmetric heap when it first uses it, and not
        /// when it is allocated. That spares a large group many mappings, but each first use waits
        /// until the owner is in a call that waits.
        pub fn keys_on_first_use(mut self, on_first_use: bool) => bool;
    }
}

impl Config {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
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

    /// The capacity and the longest message, where the code has set them.
    pub(crate) fn channel_limits(&self) -> [(&'static str, Option<usize>); 2] {
        [("channel_capacity", self.channel_capacity), ("max_message", self.max_message)]
    }

    pub(crate) fn resolve(&self) -> Result<Options> {
        self.resolve_from(&|name| std::env::var_os(name)).map(|(options, _)| options)
    }

    /// For a publisher, whose log `fifo_size` sizes. Where the L3 cache is slow, the default log fits in
    /// the L2 cache, which saves a fifth of a round trip of 16 to 64 KiB.
    pub(crate) fn resolve_for_log(&self) -> Result<Options> {
        let (mut options, settings) = self.resolve_from(&|name| std::env::var_os(name))?;
        let is_default = |it: &Setting| it.variable() == "FASTBOX_FIFO_SIZE" && it.is_default();
        if crate::sys::cpu::has_distant_l3() && settings.iter().any(is_default) {
            options.fifo_size = tuning::MIN_REUSE_DISTANCE.max(options.fastbox_size);
        }
        Ok(options)
    }

    pub(crate) fn resolve_from(
        &self,
        environment: Environment<'_>,
    ) -> Result<(Options, Vec<Setting>)> {
        let mut sources = Sources::new(environment);
        let options = Options::new(self, &mut sources)?;
        if options.fifo_size < options.fastbox_size {
            return Err(Error::invalid(format_args!(
                "fifo_size ({}) is below fastbox_size ({}); make the FIFO the larger ring, \
                 in Config or with FASTBOX_FIFO_SIZE and FASTBOX_FASTBOX_SIZE",
                options.fifo_size, options.fastbox_size
            )));
        }
        Ok((options, sources.into_settings()))
    }
}

const ANY: RangeInclusive<usize> = 0..=usize::MAX;
const ALLOCATABLE: RangeInclusive<usize> = 0..=isize::MAX as usize;
/// A log grows with its history, to 96 MiB for this many messages.
const MAX_HISTORY: usize = 1 << 16;
/// The sizes of ring that the protocol allows.
pub(crate) const RING_SIZES: RangeInclusive<usize> = 512..=1 << 30;
/// The most loans that a side may hold. A segment has slots for so many, so the protocol fixes it.
pub(crate) const MAX_HELD_LOANS: usize = if MODEL { 2 } else { 256 };

/// How many bytes to write before the same memory is written again. By then the reader's cache has
/// dropped it, which matters because writing to a line that another core holds is slow.
pub(crate) fn reuse_distance() -> usize {
    (2 * crate::sys::cpu::l2_size()).clamp(tuning::MIN_REUSE_DISTANCE, tuning::MAX_REUSE_DISTANCE)
}

fn default_fifo_size() -> usize {
    if MODEL { 1024 } else { reuse_distance() }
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
