//! Writes and reads the pickles of small, plain objects, several times as fast as `pickle` can be called.
//!
//! Plain means `None`, `bool`, `int` of 64 bits, `float`, `str`, `bytes` and a module's functions, in
//! tuples, lists and dicts of which none occurs twice. The result is an ordinary pickle. Both directions
//! give up on anything else, and leave it to `pickle`.

use pyo3::prelude::*;
use pyo3::types::{
    PyBool, PyBytes, PyCFunction, PyDict, PyFloat, PyFunction, PyInt, PyList, PyString, PyTuple,
};

use super::MAX_SHORT;
use super::frame::FOOTER_LEN;
use crate::import::Import;

const MAX_LEN: usize = MAX_SHORT - FOOTER_LEN - 1;
/// It also bounds the depth of the recursion.
const MAX_CONTAINERS: usize = 32;

const PROTOCOL_5: [u8; 2] = [0x80, 5];
const NONE: u8 = b'N';
const NEWTRUE: u8 = 0x88;
const NEWFALSE: u8 = 0x89;
const BININT: u8 = b'J';
const LONG1: u8 = 0x8a;
const BINFLOAT: u8 = b'G';
const BINUNICODE: u8 = b'X';
const BINBYTES: u8 = b'B';
const MARK: u8 = b'(';
const TUPLE: u8 = b't';
const LIST: u8 = b'l';
const DICT: u8 = b'd';
const STACK_GLOBAL: u8 = 0x93;
const STOP: u8 = b'.';

/// What a name stands for in a module, if that has been imported.
fn find_global<'py>(
    module: &Bound<'py, PyAny>,
    name: &Bound<'py, PyAny>,
) -> Option<Bound<'py, PyAny>> {
    static MODULES: Import = Import::new("sys", "modules");
    let (module, name) =
        (module.cast_exact::<PyString>().ok()?, name.cast_exact::<PyString>().ok()?);
    let module = MODULES.get(module.py()).ok()?.cast::<PyDict>().ok()?.get_item(module).ok()??;
    module.cast_exact::<PyModule>().ok()?.dict().get_item(name).ok()?
}

pub fn dump(object: &Bound<'_, PyAny>) -> Option<Vec<u8>> {
    let mut writer = Writer { bytes: Vec::with_capacity(256), seen: [0; MAX_CONTAINERS], count: 0 };
    writer.bytes.extend_from_slice(&PROTOCOL_5);
    writer.write(object)?;
    writer.bytes.push(STOP);
    Some(writer.bytes)
}

struct Writer {
    bytes: Vec<u8>,
    /// The addresses of the containers so far.
    seen: [usize; MAX_CONTAINERS],
    count: usize,
}

impl Writer {
    fn write(&mut self, object: &Bound<'_, PyAny>) -> Option<()> {
        if let Ok(number) = object.cast_exact::<PyInt>() {
            let number: i64 = number.extract().ok()?;
            match i32::try_from(number) {
                Ok(number) => self.put(&[BININT], &number.to_le_bytes()),
                Err(_) => self.put(&[LONG1, 8], &number.to_le_bytes()),
            }
        } else if let Ok(text) = object.cast_exact::<PyString>() {
            // Asking a long string for its UTF-8 could leave a copy of it behind.
            text.len().ok().filter(|&len| len <= MAX_LEN)?;
            self.put_counted(BINUNICODE, text.to_str().ok()?.as_bytes())
        } else if let Ok(number) = object.cast_exact::<PyFloat>() {
            self.put(&[BINFLOAT], &number.value().to_be_bytes())
        } else if let Ok(tuple) = object.cast_exact::<PyTuple>() {
            // There is only one empty tuple, so it need not be told from another.
            if tuple.is_empty() {
                return self.put(&[MARK], &[TUPLE]);
            }
            self.open(object)?;
            tuple.iter_borrowed().try_for_each(|item| self.write(&item))?;
            self.put(&[TUPLE], &[])
        } else if object.is_none() {
            self.put(&[NONE], &[])
        } else if let Ok(truth) = object.cast_exact::<PyBool>() {
            self.put(&[if truth.is_true() { NEWTRUE } else { NEWFALSE }], &[])
        } else if let Ok(bytes) = object.cast_exact::<PyBytes>() {
            self.put_counted(BINBYTES, bytes.as_bytes())
        } else if let Ok(list) = object.cast_exact::<PyList>() {
            self.open(object)?;
            list.iter().try_for_each(|item| self.write(&item))?;
            self.put(&[LIST], &[])
        } else if object.is_exact_instance_of::<PyFunction>()
            || object.is_exact_instance_of::<PyCFunction>()
        {
            let [module, name] = ["__module__", "__qualname__"].map(|it| object.getattr(it).ok());
            let (module, name) = (module?, name?);
            find_global(&module, &name).filter(|found| found.is(object))?;
            self.write(&module)?;
            self.write(&name)?;
            self.put(&[STACK_GLOBAL], &[])
        } else {
            let dict = object.cast_exact::<PyDict>().ok()?;
            self.open(object)?;
            // Without the GIL, another thread could change the dict between two items.
            for (key, value) in dict.copy().ok()? {
                self.write(&key)?;
                self.write(&value)?;
            }
            self.put(&[DICT], &[])
        }
    }

    fn open(&mut self, container: &Bound<'_, PyAny>) -> Option<()> {
        let address = container.as_ptr().addr();
        if self.seen[..self.count].contains(&address) {
            return None;
        }
        *self.seen.get_mut(self.count)? = address;
        self.count += 1;
        self.put(&[MARK], &[])
    }

    fn put_counted(&mut self, opcode: u8, bytes: &[u8]) -> Option<()> {
        self.put(&[opcode], &u32::try_from(bytes.len()).ok()?.to_le_bytes())?;
        self.put(&[], bytes)
    }

    #[inline(always)]
    fn put(&mut self, opcode: &[u8], argument: &[u8]) -> Option<()> {
        (self.bytes.len() + opcode.len() + argument.len() <= MAX_LEN).then(|| {
            self.bytes.extend_from_slice(opcode);
            self.bytes.extend_from_slice(argument);
        })
    }
}

pub fn load<'py>(py: Python<'py>, pickle: &[u8]) -> Option<Bound<'py, PyAny>> {
    let mut reader = Reader { py, rest: pickle.strip_prefix(&PROTOCOL_5)?, stack: Vec::new() };
    reader.read(MAX_CONTAINERS + 1).filter(|_| reader.rest == [STOP])
}

struct Reader<'a, 'py> {
    py: Python<'py>,
    rest: &'a [u8],
    /// The items of the containers that are still open.
    stack: Vec<Bound<'py, PyAny>>,
}

impl<'a, 'py> Reader<'a, 'py> {
    fn read(&mut self, depth_left: usize) -> Option<Bound<'py, PyAny>> {
        let (py, [opcode]) = (self.py, self.take()?);
        Some(match opcode {
            BININT => PyInt::new(py, i32::from_le_bytes(self.take()?)).into_any(),
            LONG1 if self.take()? == [8] => {
                PyInt::new(py, i64::from_le_bytes(self.take()?)).into_any()
            }
            BINFLOAT => PyFloat::new(py, f64::from_be_bytes(self.take()?)).into_any(),
            BINUNICODE => PyString::from_bytes(py, self.take_counted()?).ok()?.into_any(),
            BINBYTES => PyBytes::new(py, self.take_counted()?).into_any(),
            NONE => py.None().into_bound(py),
            NEWTRUE | NEWFALSE => PyBool::new(py, opcode == NEWTRUE).to_owned().into_any(),
            MARK => self.read_container(depth_left.checked_sub(1)?)?,
            _ => return None,
        })
    }

    fn read_container(&mut self, depth_left: usize) -> Option<Bound<'py, PyAny>> {
        let start = self.stack.len();
        while !matches!(*self.rest.first()?, TUPLE | LIST | DICT) {
            let item = if let Some(rest) = self.rest.strip_prefix(&[STACK_GLOBAL]) {
                let [module, name] = self.stack[start..].last_chunk()?;
                let found = find_global(module, name)?;
                self.stack.truncate(self.stack.len() - 2);
                self.rest = rest;
                found
            } else {
                self.read(depth_left)?
            };
            self.stack.push(item);
        }
        let [opcode] = self.take()?;
        let mut items = self.stack.drain(start..);
        match opcode {
            TUPLE => PyTuple::new(self.py, items).ok().map(Bound::into_any),
            LIST => PyList::new(self.py, items).ok().map(Bound::into_any),
            _ => {
                let dict = PyDict::new(self.py);
                while let Some(key) = items.next() {
                    dict.set_item(key, items.next()?).ok()?;
                }
                Some(dict.into_any())
            }
        }
    }

    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.rest.split_off(..N)?.try_into().ok()
    }

    fn take_counted(&mut self) -> Option<&'a [u8]> {
        let len = u32::from_le_bytes(self.take()?) as usize;
        self.rest.split_off(..len)
    }
}
