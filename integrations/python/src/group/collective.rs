//! Turns a collective on Python's arrays into the library's, with the type that a Rust rank would use.

use bytemuck::Pod;
use fastbox::{Group, Number, Reduce};
use half::{bf16, f16};

use super::array::{Array, Element, Kind, Span};
use crate::error::{Failure, Result};
use pyo3::exceptions::PyMemoryError;

type Run = unsafe fn(&Collective<'_>, &mut Group) -> fastbox::Result<()>;

pub struct Collective<'a> {
    name: &'a str,
    root: usize,
    op: Reduce,
    source: Span,
    /// The source's memory, if the caller's overlaps the target.
    _copy: Vec<u64>,
    target: Span,
    counts: Vec<Vec<usize>>,
    run: Run,
}

/// What runs a collective on such elements, and the bytes of the numbers that it takes them for.
fn runner(element: Element) -> Option<(Run, usize)> {
    fn of<T: Number>() -> Option<(Run, usize)> {
        Some((run::<T>, size_of::<T>()))
    }
    match (element.kind, element.size) {
        (Kind::Int, 1) => of::<i8>(),
        (Kind::Int, 2) => of::<i16>(),
        (Kind::Int, 4) => of::<i32>(),
        (Kind::Int, 8) => of::<i64>(),
        (Kind::Unsigned | Kind::Bool, 1) => of::<u8>(),
        (Kind::Unsigned, 2) => of::<u16>(),
        (Kind::Unsigned, 4) => of::<u32>(),
        (Kind::Unsigned, 8) => of::<u64>(),
        (Kind::Bfloat, 2) => of::<bf16>(),
        (Kind::Float, 2) => of::<f16>(),
        (Kind::Float, 4) | (Kind::Complex, 8) => of::<f32>(),
        (Kind::Float, 8) | (Kind::Complex, 16) => of::<f64>(),
        _ => None,
    }
}

fn operation(name: &str, element: Element) -> Result<Reduce> {
    Ok(match (name, element.kind) {
        _ if runner(element).is_none() => {
            return Err(Failure::invalid("only numbers can be reduced; gather the data instead"));
        }
        ("sum", Kind::Bool) => Reduce::Or,
        ("sum", _) => Reduce::Sum,
        (_, Kind::Complex) => return Err(Failure::invalid("complex numbers can only be summed")),
        ("product", _) => Reduce::Product,
        ("min", _) => Reduce::Min,
        ("max", _) => Reduce::Max,
        ("and", _) => Reduce::And,
        ("or", _) => Reduce::Or,
        ("xor", _) => Reduce::Xor,
        _ => {
            let text = format!(
                "there is no operation {name:?}; give sum, product, min, max, and, or or xor"
            );
            return Err(Failure::invalid(text));
        }
    })
}

impl<'a> Collective<'a> {
    /// The arrays are the one that is only read and the one that is written. At least one is there.
    pub fn new(
        name: &'a str,
        (source, target): (Option<&'a Array<'_>>, Option<&'a Array<'_>>),
        root: usize,
        op: Option<&str>,
        mut counts: Vec<Vec<usize>>,
    ) -> Result<Self> {
        let element = source
            .or(target)
            .ok_or_else(|| Failure::invalid("an array is None; give one"))?
            .element;
        if target.is_some_and(|target| target.element != element) {
            return Err(Failure::invalid("the two arrays have different types; give them one"));
        }
        if target.is_some_and(|target| !target.is_writable) {
            return Err(Failure::invalid(
                "the array for the result is read-only; give a writable one",
            ));
        }
        let op = op.map_or(Ok(Reduce::Sum), |op| operation(op, element))?;
        let (run, size) = runner(element).unwrap_or((run::<u8>, 1));
        counts
            .iter_mut()
            .flatten()
            .for_each(|count| *count = count.saturating_mul(element.size / size));

        let [mut source, target] =
            [source, target].map(|it| it.map(|it| it.span).unwrap_or_default());
        if [source, target].iter().any(|span| span.len > 0 && !span.address.is_multiple_of(size)) {
            return Err(Failure::invalid("an array is not aligned for its type; pass a copy"));
        }
        let mut copy = Vec::new();
        if source.overlaps(target) {
            let words = source.len.div_ceil(8);
            copy.try_reserve_exact(words).map_err(|_| {
                PyMemoryError::new_err("no memory to copy an array that overlaps the result")
            })?;
            copy.resize(words, 0);
            // SAFETY: the array is alive, and nothing of this call writes it yet.
            bytemuck::cast_slice_mut(&mut copy)[..source.len]
                .copy_from_slice(unsafe { elements::<u8>(source) });
            source.address = copy.as_ptr().expose_provenance();
        }
        Ok(Self { name, root, op, source, _copy: copy, target, counts, run })
    }

    pub fn run(&self, group: &mut Group) -> fastbox::Result<()> {
        // SAFETY: `new` has checked the spans for this function's type, and `'a` keeps their arrays.
        unsafe { (self.run)(self, group) }
    }
}

/// # Safety
/// The span is alive and aligned, or empty.
unsafe fn elements<'a, T: Pod>(span: Span) -> &'a [T] {
    // SAFETY: the caller's contract. Another thread's write only changes the numbers.
    unsafe { &*raw_elements(span) }
}

fn raw_elements<T>(span: Span) -> *mut [T] {
    let start = std::ptr::with_exposed_provenance_mut(span.address);
    let start = if span.len == 0 { std::ptr::dangling_mut() } else { start };
    std::ptr::slice_from_raw_parts_mut(start, span.len / size_of::<T>())
}

/// # Safety
/// Both spans are alive and aligned for `T`. They do not overlap, and the target is writable.
unsafe fn run<T: Number>(call: &Collective<'_>, group: &mut Group) -> fastbox::Result<()> {
    // SAFETY: the caller's contract.
    let (source, target) =
        unsafe { (elements::<T>(call.source), &mut *raw_elements::<T>(call.target)) };
    let Collective { root, op, .. } = *call;
    match (call.name, &call.counts[..]) {
        ("all_reduce", []) => group.all_reduce(target, op),
        ("reduce", []) => group.reduce(root, target, op),
        ("scan", []) => group.scan(target, op),
        ("reduce_scatter", []) => group.reduce_scatter(source, target, op),
        ("reduce_scatter", [counts]) => group.reduce_scatter_varying(source, target, counts, op),
        ("broadcast", []) => group.broadcast(root, target),
        ("all_gather", []) => group.all_gather(source, target),
        ("all_gather", [counts]) => group.all_gather_varying(source, target, counts),
        ("gather", []) => group.gather(root, source, target),
        ("gather", [counts]) => group.gather_varying(root, source, target, counts),
        ("scatter", []) => group.scatter(root, source, target),
        ("scatter", [counts]) => group.scatter_varying(root, source, target, counts),
        ("all_to_all", []) => group.all_to_all(source, target),
        ("all_to_all", [from, into]) => group.all_to_all_varying(source, target, from, into),
        _ => Err(fastbox::ErrorKind::InvalidInput.into()),
    }
}
