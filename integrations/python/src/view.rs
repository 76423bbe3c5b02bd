//! The memory of a Python object, by the buffer protocol.

use std::ffi::{CStr, c_int};
use std::ptr;

use pyo3::ffi;
use pyo3::prelude::*;

#[cfg(target_arch = "x86_64")]
const MIN_STREAMED: usize = 4 << 20;

/// While this lives, the memory stays where it is. Other threads may still write to it.
pub struct View<'py> {
    /// It may point into itself, so it must not move.
    raw: Box<ffi::Py_buffer>,
    _py: Python<'py>,
}

impl<'py> View<'py> {
    /// Without the format, which NumPy cannot give for every type.
    pub fn of(object: &Bound<'py, PyAny>) -> PyResult<Self> {
        Self::with_flags(object, ffi::PyBUF_STRIDES)
    }

    pub fn with_format(object: &Bound<'py, PyAny>) -> PyResult<Self> {
        Self::with_flags(object, ffi::PyBUF_RECORDS_RO)
    }

    fn with_flags(object: &Bound<'py, PyAny>, flags: c_int) -> PyResult<Self> {
        let mut raw = Box::new(ffi::Py_buffer::new());
        // SAFETY: both pointers are valid, and this thread is attached.
        match unsafe { ffi::PyObject_GetBuffer(object.as_ptr(), &mut *raw, flags) } {
            0 => Ok(Self { raw, _py: object.py() }),
            _ => Err(PyErr::fetch(object.py())),
        }
    }

    pub fn address(&self) -> usize {
        self.raw.buf.expose_provenance()
    }

    pub fn len(&self) -> usize {
        self.raw.len as usize
    }

    pub fn item_size(&self) -> usize {
        self.raw.itemsize as usize
    }

    pub fn is_writable(&self) -> bool {
        self.raw.readonly == 0
    }

    pub fn format(&self) -> &[u8] {
        if self.raw.format.is_null() {
            return b"B";
        }
        // SAFETY: the protocol makes it a string that lasts as long as the view.
        unsafe { CStr::from_ptr(self.raw.format) }.to_bytes()
    }

    pub fn is_contiguous(&self) -> bool {
        // SAFETY: the view is filled in, and this only reads it.
        unsafe { ffi::PyBuffer_IsContiguous(&*self.raw, b'C' as _) != 0 }
    }

    pub fn source(&self) -> Source<'_> {
        let (mut shape, mut strides, mut run) = (&[][..], &[][..], self.len());
        if !self.is_contiguous() {
            let dimensions = self.raw.ndim as usize;
            // SAFETY: a view that is not contiguous has a length and a stride for each dimension.
            unsafe {
                shape = std::slice::from_raw_parts(self.raw.shape, dimensions);
                strides = std::slice::from_raw_parts(self.raw.strides, dimensions);
            }
            run = self.item_size();
            while let ([outer @ .., len], [outer_strides @ .., stride]) = (shape, strides)
                && (*len == 1 || *stride == run as isize)
            {
                (shape, strides, run) = (outer, outer_strides, run * *len as usize);
            }
        }
        Source { address: self.address(), len: self.len(), shape, strides, run }
    }
}

impl Drop for View<'_> {
    fn drop(&mut self) {
        // SAFETY: the view is filled in, and its token shows that this thread is attached.
        unsafe { ffi::PyBuffer_Release(&mut *self.raw) }
    }
}

/// A view's bytes as runs that lie together. It can be read without the GIL.
pub struct Source<'a> {
    address: usize,
    len: usize,
    shape: &'a [isize],
    strides: &'a [isize],
    run: usize,
}

impl Source<'_> {
    /// Writes the bytes in C order to the start of `target`.
    pub fn copy_to(&self, target: &mut [u8]) {
        if self.len > 0 {
            self.copy_dimension(
                0,
                ptr::with_exposed_provenance(self.address),
                &mut target[..self.len],
            );
        }
    }

    fn copy_dimension(&self, dimension: usize, from: *const u8, target: &mut [u8]) {
        let Some((&len, &stride)) = self.shape.get(dimension).zip(self.strides.get(dimension))
        else {
            // SAFETY: a view with no dimension left is one run, of the target's length.
            return unsafe { copy_long(from, target) };
        };
        if dimension + 1 < self.shape.len() {
            let part_len = target.len() / len as usize;
            for (part, index) in target.chunks_exact_mut(part_len).zip(0..) {
                self.copy_dimension(dimension + 1, from.wrapping_offset(index * stride), part);
            }
            return;
        }
        // With a constant length, a run is one load and one store.
        match self.run {
            1 => copy_runs(from, stride, 1, target),
            2 => copy_runs(from, stride, 2, target),
            4 => copy_runs(from, stride, 4, target),
            8 => copy_runs(from, stride, 8, target),
            run => copy_runs(from, stride, run, target),
        }
    }
}

#[inline(always)]
fn copy_runs(from: *const u8, stride: isize, run: usize, target: &mut [u8]) {
    for (part, index) in target.chunks_exact_mut(run).zip(0..) {
        // SAFETY: the callers walk the view's own shape and strides, so each run lies in its memory.
        unsafe { ptr::copy(from.wrapping_offset(index * stride), part.as_mut_ptr(), run) }
    }
}

/// A copy of several MiB goes round the cache. Otherwise each line of the target would first be fetched
/// from its last reader, only to be overwritten and evicted. The C library does so only much later.
///
/// # Safety
/// `from` has as many bytes as `target`.
unsafe fn copy_long(from: *const u8, target: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    if target.len() >= MIN_STREAMED {
        use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};
        // SAFETY: any bytes are a vector, the three parts lie within both sides, and the fence orders
        // the stores before whatever publishes them.
        return unsafe {
            let (head, body, tail) = target.align_to_mut::<[__m128i; 4]>();
            let lines = from.add(head.len()).cast::<[__m128i; 4]>();
            for (index, line) in body.iter_mut().enumerate() {
                let values = lines.add(index).read_unaligned();
                line.iter_mut().zip(values).for_each(|(to, value)| _mm_stream_si128(to, value));
            }
            _mm_sfence();
            ptr::copy(from, head.as_mut_ptr(), head.len());
            ptr::copy(lines.add(body.len()).cast(), tail.as_mut_ptr(), tail.len());
        };
    }
    // SAFETY: the caller's contract.
    unsafe { ptr::copy(from, target.as_mut_ptr(), target.len()) }
}
