//! The options and the counters of a registration cache.

/// How a [`RegistrationCache`](super::RegistrationCache) treats idle entries, and its limits.
///
/// The limits cover all that is registered, so also entries that were replaced or invalidated but
/// are still held. Replacing an entry that is held or persistent needs room for both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct CacheOptions {
    pub(super) keep_idle: bool,
    pub(super) max_entries: usize,
    pub(super) max_bytes: usize,
}

impl CacheOptions {
    /// No limits, and idle entries are not kept.
    pub const fn new() -> Self {
        Self { keep_idle: false, max_entries: usize::MAX, max_bytes: usize::MAX }
    }

    /// Keeps entries that nobody holds, for the next request. Their memory must then be
    /// [invalidated](super::RegistrationCache::invalidate) before it is freed.
    pub const fn keep_idle(mut self, keep: bool) -> Self {
        self.keep_idle = keep;
        self
    }

    /// The most entries that may be registered at once.
    pub const fn max_entries(mut self, entries: usize) -> Self {
        self.max_entries = entries;
        self
    }

    /// The most bytes that may be registered at once, counted in whole pages for each entry.
    pub const fn max_bytes(mut self, bytes: usize) -> Self {
        self.max_bytes = bytes;
        self
    }
}

impl Default for CacheOptions {
    fn default() -> Self {
        Self::new()
    }
}

crate::getters::getters! {
    /// The counters of a [`RegistrationCache`](super::RegistrationCache) at one moment.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct CacheStats {
        /// The entries that are registered now.
        pub(super) entries: usize,
        /// The bytes of those entries.
        pub(super) bytes: usize,
        /// The entries that could be evicted: those that are neither held nor persistent.
        pub(super) idle_entries: usize,
        /// The bytes of the idle entries.
        pub(super) idle_bytes: usize,
        /// How often an entry was found.
        pub(super) hits: u64,
        /// How often none was.
        pub(super) misses: u64,
        /// How often the registrar has registered a range.
        pub(super) registrations: u64,
        /// How many idle entries were evicted: at a limit, on request, or after a refusal.
        pub(super) evictions: u64,
    }
}
