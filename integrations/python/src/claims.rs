//! Flags by which an executor's worker and `Future.cancel` decide which of them gets a queued call.

use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use memmap2::MmapRaw;
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;

use crate::error::Result;
use crate::shared_file;

/// A flag guards no other memory, and its reset travels ahead of the call's message. So Relaxed is enough.
#[pyclass(frozen, module = "fastbox._native")]
pub struct Claims {
    file: File,
    mapping: MmapRaw,
}

impl Claims {
    fn of(file: File) -> Result<Self> {
        Ok(Self { mapping: shared_file::map(&file)?, file })
    }

    fn flag(&self, index: usize) -> PyResult<&AtomicU8> {
        if index >= self.mapping.len() {
            return Err(PyIndexError::new_err("there is no such claim"));
        }
        // SAFETY: the byte is in the mapping, and every process uses it as an atomic.
        Ok(unsafe { AtomicU8::from_ptr(self.mapping.as_mut_ptr().add(index)) })
    }
}

#[pymethods]
impl Claims {
    #[new]
    fn new(count: usize) -> Result<Self> {
        Self::of(shared_file::create("fastbox-claims", count)?)
    }

    #[staticmethod]
    fn from_fd(fd: RawFd) -> Result<Self> {
        Self::of(shared_file::copy_raw_fd(fd)?.into())
    }

    fn fileno(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    /// Returns whether this was the first claim since the reset.
    fn claim(&self, index: usize) -> PyResult<bool> {
        Ok(self.flag(index)?.swap(1, Relaxed) == 0)
    }

    fn is_claimed(&self, index: usize) -> PyResult<bool> {
        Ok(self.flag(index)?.load(Relaxed) != 0)
    }

    fn reset(&self, index: usize) -> PyResult<()> {
        self.flag(index).map(|flag| flag.store(0, Relaxed))
    }
}
