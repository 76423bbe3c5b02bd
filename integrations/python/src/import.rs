//! Python objects that this module looks up once, and calls into Python code.

use std::sync::OnceLock;

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

/// No thread waits for another's lookup, so a fork in the middle of one leaves the child free to make its own.
pub struct Import(&'static str, &'static str, OnceLock<Py<PyAny>>);

impl Import {
    pub const fn new(module: &'static str, name: &'static str) -> Self {
        Self(module, name, OnceLock::new())
    }

    pub fn get<'py>(&self, py: Python<'py>) -> PyResult<&Bound<'py, PyAny>> {
        if let Some(object) = self.2.get() {
            return Ok(object.bind(py));
        }
        let object = py.import(self.0)?.getattr(self.1)?.unbind();
        Ok(self.2.get_or_init(|| object).bind(py))
    }

    pub fn call<'py>(
        &self,
        py: Python<'py>,
        arguments: impl IntoPyObject<'py, Output = Bound<'py, PyTuple>, Error = PyErr>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        call(self.get(py)?, &arguments.into_pyobject(py)?, keywords)
    }

    /// An instance of it, for an exception's class.
    pub fn error(&self, py: Python<'_>) -> PyErr {
        self.get(py).and_then(|class| class.call0()).map_or_else(|error| error, PyErr::from_value)
    }
}

/// Calls something that may run Python code.
///
/// Before 3.14, Python ends a daemon thread at exit by unwinding it from wherever it asks for the GIL.
/// Rust would abort the process for that. So the thread stops here for good, as it does in later releases.
pub fn call<'py>(
    callable: &Bound<'py, PyAny>,
    arguments: &Bound<'py, PyTuple>,
    keywords: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    type Call =
        unsafe extern "C-unwind" fn(*mut PyObject, *mut PyObject, *mut PyObject) -> *mut PyObject;
    struct StopThread;
    impl Drop for StopThread {
        fn drop(&mut self) {
            loop {
                std::thread::sleep(std::time::Duration::MAX);
            }
        }
    }
    let (keywords, guard) = (keywords.map_or(std::ptr::null_mut(), Bound::as_ptr), StopThread);
    // SAFETY: the type differs from the function's only in that it may unwind, which the compiler must
    // not see through. The arguments are alive and of the right types, and the result is a new reference.
    unsafe {
        let call =
            std::hint::black_box(std::mem::transmute::<*const (), Call>(ffi::PyObject_Call as _));
        let result = call(callable.as_ptr(), arguments.as_ptr(), keywords);
        std::mem::forget(guard);
        Bound::from_owned_ptr_or_err(callable.py(), result)
    }
}
