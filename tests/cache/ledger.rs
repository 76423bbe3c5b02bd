//! A registrar that writes down what is registered, and refuses on demand.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use fastbox::{Registrar, Rights};

#[derive(Default)]
pub struct Books {
    /// By handle, which counts up from 1.
    pub registered: BTreeMap<u64, (Range<usize>, Rights)>,
    pub last_handle: u64,
    /// With this many registered, the system has no room.
    pub capacity: Option<usize>,
    /// A range with this address in it is not mapped.
    pub hole: Option<usize>,
}

#[derive(Clone, Default)]
pub struct Ledger(Arc<Mutex<Books>>);

impl Ledger {
    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.0.lock().unwrap()
    }

    pub fn handles(&self) -> Vec<u64> {
        self.books().registered.keys().copied().collect()
    }
}

impl Registrar for Ledger {
    type Handle = u64;

    fn register(&self, range: Range<usize>, rights: Rights) -> io::Result<u64> {
        let books = &mut *self.books();
        if books.hole.is_some_and(|hole| range.contains(&hole)) {
            return Err(io::Error::from_raw_os_error(libc::EFAULT));
        }
        if books.capacity.is_some_and(|capacity| books.registered.len() >= capacity) {
            return Err(io::Error::from_raw_os_error(libc::ENOMEM));
        }
        books.last_handle += 1;
        books.registered.insert(books.last_handle, (range, rights));
        Ok(books.last_handle)
    }

    fn deregister(&self, range: Range<usize>, handle: u64) {
        assert_eq!(self.books().registered.remove(&handle).map(|(range, _)| range), Some(range));
    }
}
