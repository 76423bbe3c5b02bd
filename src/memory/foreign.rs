//! Which addresses of this process show a peer's memory.
//!
//! An XPMEM attachment follows what the owner of the addresses does to them, but the driver ignores
//! a hole that another process punches in a file that is mapped there. The attachment then keeps the
//! old pages. So bytes at these addresses must not be pulled through one that is cached.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::sys::PerProcess;
use crate::sys::process::Creator;
use crate::sys::{MODEL, Mapping};

/// The end of each range, by its start.
fn ranges() -> MutexGuard<'static, BTreeMap<usize, usize>> {
    static RANGES: PerProcess<Mutex<BTreeMap<usize, usize>>> = PerProcess::new();
    RANGES.get().lock().unwrap_or_else(PoisonError::into_inner)
}

/// A mapping of a peer's memory, which is listed for as long as this lives.
pub(crate) struct ForeignMapping {
    mapping: Mapping,
    creator: Creator,
}

impl ForeignMapping {
    pub(crate) fn new(mapping: Mapping) -> Self {
        if !MODEL {
            let start = mapping.at(0, 0).addr();
            ranges().insert(start, start + mapping.len());
        }
        Self { mapping, creator: Creator::current() }
    }
}

impl std::ops::Deref for ForeignMapping {
    type Target = Mapping;

    #[inline]
    fn deref(&self) -> &Mapping {
        &self.mapping
    }
}

impl Drop for ForeignMapping {
    fn drop(&mut self) {
        if !MODEL && !self.creator.is_forked() {
            ranges().remove(&self.mapping.at(0, 0).addr());
        }
    }
}

/// Whether the bytes lie in a peer's memory.
pub(crate) fn contains(bytes: &[u8]) -> bool {
    let address = bytes.as_ptr().addr();
    !MODEL && ranges().range(..=address).next_back().is_some_and(|(_, &end)| address < end)
}
