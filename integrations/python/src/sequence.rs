//! Reads a list of numbers from a user. PyO3's own conversion reserves as much as the object's length
//! says, so `range(2**50)` would abort the interpreter.

use pyo3::prelude::*;

use crate::error::{Failure, Result};

/// Far more than there can be ranks or admitted users.
const MAX_LEN: usize = 1 << 20;

pub fn numbers<'py, T>(sequence: &Bound<'py, PyAny>) -> Result<Vec<T>>
where
    T: for<'a> FromPyObject<'a, 'py, Error = PyErr>,
{
    let mut numbers = Vec::new();
    for item in sequence.try_iter()? {
        if numbers.len() == MAX_LEN {
            return Err(Failure::invalid(format!(
                "a list is too long; give at most {MAX_LEN} numbers"
            )));
        }
        numbers.push(item?.extract()?);
    }
    Ok(numbers)
}
