//! The part of the OpenSHMEM library that is off its hot paths. It joins the job as a
//! [`fastbox::Group`], maps every PE's memory, keeps the books of the heap, and notices deaths.
//!
//! The C code in `../src` calls the functions of this file, which `runtime.h` declares.

mod allocator;
mod job;
mod limits;
mod variables;
mod watcher;

use std::ffi::{CString, c_char, c_int};
use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use allocator::Allocator;
use job::{Job, Layout, Request};
use watcher::Watcher;

/// An error is only ever shown, so all that matters is its text.
type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The offset that stands for no block.
const NO_BLOCK: usize = usize::MAX;

static WATCHER: Mutex<Option<Watcher>> = Mutex::new(None);
static ALLOCATOR: Mutex<Allocator> = Mutex::new(Allocator::new());

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Joins the job and fills in `layout`. Returns null, or else the text of an error.
///
/// From then on another thread calls `on_departure` with the number of each PE that goes.
///
/// # Safety
/// The request's descriptor is open, and no reference covers `layout`.
#[unsafe(no_mangle)]
unsafe extern "C" fn runtime_start(
    request: &Request,
    layout: *mut Layout,
    on_departure: extern "C" fn(c_int),
) -> *const c_char {
    let start = || -> Result<()> {
        // SAFETY: the caller's contract.
        let job = unsafe { Job::join(request) }?;
        lock(&ALLOCATOR).add_free(0..job.layout().heap_len);
        // SAFETY: the caller's contract. It is written before the thread that reads it starts.
        unsafe { layout.write(job.layout()) };
        *lock(&WATCHER) = Some(Watcher::start(job, on_departure)?);
        Ok(())
    };
    match start() {
        Ok(()) => ptr::null(),
        Err(error) => CString::new(error.to_string()).unwrap_or_default().into_raw(),
    }
}

/// Leaves the job, and unmaps all that the layout points to.
#[unsafe(no_mangle)]
extern "C" fn runtime_stop() {
    if let Some(watcher) = lock(&WATCHER).take() {
        watcher.stop();
    }
    *lock(&ALLOCATOR) = Allocator::new();
}

#[unsafe(no_mangle)]
extern "C" fn runtime_allocate(len: usize, alignment: usize) -> usize {
    lock(&ALLOCATOR).allocate(len, alignment).unwrap_or(NO_BLOCK)
}

#[unsafe(no_mangle)]
extern "C" fn runtime_resize(offset: usize, len: usize) -> usize {
    lock(&ALLOCATOR).resize(offset, len).unwrap_or(NO_BLOCK)
}

#[unsafe(no_mangle)]
extern "C" fn runtime_free(offset: usize) {
    lock(&ALLOCATOR).free(offset);
}

#[unsafe(no_mangle)]
extern "C" fn runtime_block_len(offset: usize) -> usize {
    lock(&ALLOCATOR).len_of(offset).unwrap_or(0)
}
