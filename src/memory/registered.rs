//! A pool whose chunks are registered through a cache.

use std::sync::Arc;

use super::{Buf, BufMut, Chunk, Pool, Registrar, Registration, RegistrationCache, Rights};
use crate::config::Config;
use crate::error::Result;

/// A chunk's hold on its entry. It is dropped before the chunk is unmapped.
struct Held<R: Registrar> {
    cache: RegistrationCache<R>,
    registration: Registration<R>,
}

impl<R: Registrar> Drop for Held<R> {
    fn drop(&mut self) {
        let range = self.registration.range();
        self.cache.invalidate(range.start, range.len());
    }
}

impl Pool {
    /// A pool that registers each of its chunks once, as it grows, so that every buffer lies in
    /// registered memory. If that fails, so does the `alloc`.
    ///
    /// The pool invalidates a chunk's entry when it gives the chunk back. [`trim`](Self::trim)
    /// then frees only whole chunks. The registrar must not use the pool or its buffers.
    ///
    /// ```no_run
    /// use fastbox::{Config, Mlock, Pool, RegistrationCache, Rights};
    ///
    /// let cache = RegistrationCache::new(Mlock::new());
    /// let pool = Pool::new_registered(&Config::new(), &cache, Rights::LOCAL_WRITE)?;
    /// let buffer = pool.alloc(1000)?;
    /// assert!(buffer.registration::<Mlock>().unwrap().range().contains(&buffer.as_ptr().addr()));
    /// # Ok::<(), fastbox::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`new_with`](Self::new_with).
    pub fn new_registered<R: Registrar>(
        config: &Config,
        cache: &RegistrationCache<R>,
        rights: Rights,
    ) -> Result<Self> {
        let cache = cache.clone();
        let register = move |start: *mut u8, len| {
            let address = start.expose_provenance();
            // The mapping is new, so any entry at its address is for memory that is gone.
            cache.invalidate(address, len);
            let registration = cache.register(address, len, rights)?;
            Ok(Box::new(Held { cache: cache.clone(), registration }) as _)
        };
        Self::following(&config.resolve()?, Some(Arc::new(register)))
    }
}

fn registration_of<R: Registrar>(chunk: &Chunk) -> Option<&Registration<R>> {
    chunk.registration()?.downcast_ref::<Held<R>>().map(|held| &held.registration)
}

impl BufMut {
    /// The registration that covers this buffer, if its pool [registers](Pool::new_registered)
    /// with an `R`. A [`resize`](Self::resize) can move the buffer to another.
    pub fn registration<R: Registrar>(&self) -> Option<&Registration<R>> {
        self.as_buf().registration()
    }
}

impl Buf {
    /// The registration that covers this buffer, if its pool [registers](Pool::new_registered)
    /// with an `R`.
    pub fn registration<R: Registrar>(&self) -> Option<&Registration<R>> {
        registration_of(self.chunk()?)
    }
}
