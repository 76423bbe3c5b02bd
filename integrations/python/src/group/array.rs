//! The arguments of a collective: contiguous memory, by the buffer protocol or by DLPack.

use std::ffi::c_void;

use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyTuple};

use crate::error::{Failure, Result};
use crate::import;
use crate::view::View;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Int,
    Unsigned,
    Float,
    Bfloat,
    Complex,
    Bool,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Element {
    pub kind: Kind,
    pub size: usize,
}

#[derive(Clone, Copy, Default)]
pub struct Span {
    pub address: usize,
    pub len: usize,
}

impl Span {
    pub fn overlaps(self, other: Self) -> bool {
        self.address < other.address + other.len && other.address < self.address + self.len
    }
}

pub struct Array<'py> {
    pub span: Span,
    pub element: Element,
    pub is_writable: bool,
    /// One of these keeps the memory.
    _owner: (Option<View<'py>>, Option<Bound<'py, PyCapsule>>),
}

/// DLPack's `DLTensor`, with which a capsule named `dltensor` starts.
#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device: [i32; 2],
    dimensions: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

fn not_contiguous() -> Failure {
    Failure::invalid("an array is not contiguous in C order; pass a copy that is")
}

fn holds_objects(array: &Bound<'_, PyAny>, format: &[u8]) -> bool {
    // The names of a struct's fields stand between colons.
    let mut codes = format.split(|&byte| byte == b':').step_by(2);
    // NumPy's view of some fields also covers the others, which its format leaves out.
    let flag = || array.getattr("dtype")?.getattr("hasobject")?.is_truthy();
    codes.any(|codes| codes.contains(&b'O')) || flag().unwrap_or(false)
}

/// Whether this is NumPy's view of some fields. Its items also cover the others, as padding.
fn hides_fields(array: &Bound<'_, PyAny>) -> PyResult<bool> {
    let names = |array: &Bound<'_, PyAny>| -> PyResult<Vec<String>> {
        array.getattr("dtype")?.getattr("names")?.extract()
    };
    let (shown, all) = (names(array)?, names(&array.getattr("base")?)?);
    Ok(shown.len() < all.len() && shown.iter().all(|name| all.contains(name)))
}

impl<'py> Array<'py> {
    pub fn of(object: &Bound<'py, PyAny>) -> Result<Self> {
        if let Ok(capsule) = object.cast::<PyCapsule>() {
            return Self::of_capsule(capsule.clone());
        }
        match View::with_format(object) {
            Ok(view) => Self::of_view(object, view),
            Err(error) => {
                let export = object.getattr("__dlpack__").map_err(|_| error)?;
                let capsule = import::call(&export, &PyTuple::empty(object.py()), None)?;
                let array = Self::of_capsule(capsule.cast_into().map_err(PyErr::from)?)?;
                // This form of DLPack does not say whether the array is mutable, but an operator that
                // works in place does. JAX's arrays have a `__setitem__`, which only raises.
                Ok(Self { is_writable: object.hasattr("__iadd__")?, ..array })
            }
        }
    }

    fn of_view(object: &Bound<'py, PyAny>, view: View<'py>) -> Result<Self> {
        let format = match view.format() {
            [b'@' | b'=', rest @ ..] => rest,
            [b'<', rest @ ..] if cfg!(target_endian = "little") => rest,
            format => format,
        };
        let kind = match format {
            [b'b' | b'h' | b'i' | b'l' | b'q' | b'n'] => Kind::Int,
            [b'B' | b'H' | b'I' | b'L' | b'Q' | b'N'] => Kind::Unsigned,
            [b'e' | b'f' | b'd'] => Kind::Float,
            b"Zf" | b"Zd" => Kind::Complex,
            b"?" => Kind::Bool,
            _ if holds_objects(object, format) => {
                return Err(Failure::invalid(
                    "an array holds Python objects; use `send` for those",
                ));
            }
            _ if hides_fields(object).unwrap_or(false) => {
                return Err(Failure::invalid(
                    "an array is a view of only some fields; pass a copy of it, or all the fields",
                ));
            }
            _ => Kind::Other,
        };
        if !view.is_contiguous() {
            return Err(not_contiguous());
        }
        let (span, element) = (
            Span { address: view.address(), len: view.len() },
            Element { kind, size: view.item_size() },
        );
        Ok(Self { span, element, is_writable: view.is_writable(), _owner: (Some(view), None) })
    }

    fn of_capsule(capsule: Bound<'py, PyCapsule>) -> Result<Self> {
        const CPU: i32 = 1;
        // SAFETY: DLPack gives a capsule of this name a tensor, which lasts as long as the capsule.
        let tensor =
            unsafe { capsule.pointer_checked(Some(c"dltensor"))?.cast::<Tensor>().as_ref() };
        if tensor.device[0] != CPU || tensor.lanes != 1 || !tensor.bits.is_multiple_of(8) {
            return Err(Failure::invalid(
                "a tensor is not of whole bytes in the CPU's memory; move it there",
            ));
        }
        let (mut count, mut is_contiguous) = (1, true);
        for index in (0..tensor.dimensions as usize).rev() {
            // SAFETY: the shape has an entry for each dimension, and so do the strides if there are any.
            let (len, stride) = unsafe {
                (
                    *tensor.shape.add(index),
                    if tensor.strides.is_null() { count } else { *tensor.strides.add(index) },
                )
            };
            is_contiguous &= len == 1 || stride == count;
            count = count.saturating_mul(len);
        }
        if !is_contiguous && count > 0 {
            return Err(not_contiguous());
        }
        use Kind::*;
        let kinds = [Int, Unsigned, Float, Other, Bfloat, Complex, Bool];
        let kind = kinds.get(usize::from(tensor.type_code)).copied().unwrap_or(Other);
        let element = Element { kind, size: usize::from(tensor.bits / 8) };
        let address = tensor.data.expose_provenance() + tensor.byte_offset as usize;
        let span = Span { address, len: count as usize * element.size };
        Ok(Self { span, element, is_writable: true, _owner: (None, Some(capsule)) })
    }
}
