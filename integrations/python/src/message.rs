//! The library's memory, as Python sees it.

use std::ffi::c_int;
use std::ops::Range;
use std::sync::Arc;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyMemoryView, PyTuple};

use crate::error::Result;
use crate::import::Import;

/// Bytes that have been received, and that may still lie where their sender wrote them.
///
/// It compares with `bytes`, and `bytes(message)` copies it. The buffer protocol and DLPack share it
/// with `memoryview`, NumPy, Arrow and PyTorch. It is read-only if its sender has only lent it. It
/// stays valid after its sender has exited, and in a forked child.
#[pyclass(frozen, module = "fastbox")]
#[derive(Clone)]
pub struct Message {
    /// Keeps the bytes mapped. Python may write them at any time, so no Rust reference is kept.
    _owner: Arc<dyn Send + Sync>,
    address: usize,
    len: usize,
    is_writable: bool,
    /// The number from 0 to 255 that it was sent with.
    #[pyo3(get)]
    tag: u8,
    header: Box<[u8]>,
}

impl Message {
    /// # Safety
    /// The bytes are mapped writable for as long as `owner` lives, in a forked child too.
    pub unsafe fn writable(owner: Arc<dyn Send + Sync>, address: usize, len: usize) -> Self {
        Self { _owner: owner, address, len, is_writable: true, tag: 0, header: Box::default() }
    }

    pub fn received(message: fastbox::Message) -> Result<Self> {
        let (tag, header) = (message.tag(), message.header().into());
        let buffer = message.into_buf()?;
        let len = buffer.len();
        let (is_writable, address, owner): (_, _, Arc<dyn Send + Sync>) =
            match buffer.try_into_mut() {
                Ok(mut buffer) => (true, buffer.as_mut_ptr().expose_provenance(), Arc::new(buffer)),
                Err(buffer) => (false, buffer.as_ptr().expose_provenance(), Arc::new(buffer)),
            };
        Ok(Self { _owner: owner, address, len, is_writable, tag, header })
    }

    /// For a message of an mpmc channel, whose memory every member maps writable. Its sender may still
    /// have the array that it was made of, but has given up the right to use that.
    pub fn from_channel(message: fastbox::Message) -> Result<Self> {
        Ok(Self { is_writable: true, ..Self::received(message)? })
    }

    pub fn is_writable(&self) -> bool {
        self.is_writable
    }

    /// Panics unless the range lies within the message.
    pub fn part(&self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len);
        Self { address: self.address + range.start, len: range.len(), ..self.clone() }
    }
}

fn bytes_of<'py>(message: &Bound<'py, Message>) -> PyResult<Bound<'py, PyAny>> {
    message.py().get_type::<PyBytes>().call1((message,))
}

#[pymethods]
impl Message {
    /// What a Rust or C peer has sent beside a lent buffer.
    #[getter]
    fn header(&self) -> &[u8] {
        &self.header
    }

    /// The text that the bytes encode, as by `bytes.decode`.
    #[pyo3(signature = (encoding = "utf-8", errors = "strict"))]
    fn decode<'py>(
        this: &Bound<'py, Self>,
        encoding: &str,
        errors: &str,
    ) -> PyResult<Bound<'py, PyAny>> {
        bytes_of(this)?.call_method1("decode", (encoding, errors))
    }

    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let Self { address, len, is_writable, .. } = *this.get();
        let (bytes, is_read_only) = (std::ptr::with_exposed_provenance_mut(address), !is_writable);
        // SAFETY: Python has given the view to be filled, and it keeps this object and so the bytes.
        match unsafe {
            ffi::PyBuffer_FillInfo(view, this.as_ptr(), bytes, len as _, is_read_only.into(), flags)
        } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }

    #[pyo3(signature = (**options))]
    fn __dlpack__<'py>(
        this: &Bound<'py, Self>,
        options: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        static TO_DLPACK: Import = Import::new("fastbox._arrays", "to_dlpack");
        TO_DLPACK.call(this.py(), (this,), options)
    }

    fn __dlpack_device__(&self) -> (u8, u8) {
        const CPU: u8 = 1;
        (CPU, 0)
    }

    fn __len__(&self) -> usize {
        self.len
    }

    fn __getitem__<'py>(
        this: &Bound<'py, Self>,
        index: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        PyMemoryView::from(this)?.get_item(index)
    }

    fn __eq__<'py>(
        this: &Bound<'py, Self>,
        other: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        PyMemoryView::from(this)?.call_method1("__eq__", (other,))
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyTuple>> {
        (this.py().get_type::<PyBytes>(), (bytes_of(this)?,)).into_pyobject(this.py())
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        const SHOWN: usize = 32;
        let start = bytes_of(&Bound::new(py, self.part(0..self.len.min(SHOWN)))?)?.repr()?;
        let more = if self.len > SHOWN { "..." } else { "" };
        Ok(format!("<Message of {} bytes with tag {}: {start}{more}>", self.len, self.tag))
    }
}
