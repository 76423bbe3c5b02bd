//! The errors of this module, which become exceptions only on their way out to Python.

use fastbox::ErrorKind;
use pyo3::prelude::*;

use crate::import::Import;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

pub enum Failure {
    Core(fastbox::Error),
    /// An error of the same kinds, with a text of this module's.
    Own(ErrorKind, String),
    Python(Box<PyErr>),
}

impl Failure {
    pub fn new(kind: ErrorKind, text: impl Into<String>) -> Self {
        Self::Own(kind, text.into())
    }

    pub fn invalid(text: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, text)
    }

    pub fn kind(&self) -> Option<ErrorKind> {
        match self {
            Self::Core(error) => Some(error.kind()),
            Self::Own(kind, _) => Some(*kind),
            Self::Python(_) => None,
        }
    }

    pub fn is_timeout(&self) -> bool {
        matches!(self.kind(), Some(ErrorKind::WouldBlock | ErrorKind::TimedOut))
    }

    /// For a call whose request is out. Only the core can know that the server has not seen it, and
    /// timeouts are this module's own.
    pub fn after_sending(self, py: Python<'_>) -> Self {
        const FLAG: &str = "may_have_reached_server";
        if matches!(self, Self::Core(_)) && !self.is_timeout() {
            return self;
        }
        let error = PyErr::from(self);
        let value = error.value(py);
        let marked = value
            .hasattr(FLAG)
            .and_then(|has| if has { value.setattr(FLAG, true) } else { Ok(()) });
        marked.err().unwrap_or(error).into()
    }
}

/// Turns a wait that has timed out into `None`.
pub fn unless_timed_out<T>(result: Result<T, impl Into<Failure>>) -> Result<Option<T>> {
    match result.map_err(Into::into) {
        Err(failure) if failure.is_timeout() => Ok(None),
        result => result.map(Some),
    }
}

impl From<fastbox::Error> for Failure {
    fn from(error: fastbox::Error) -> Self {
        Self::Core(error)
    }
}

impl From<ErrorKind> for Failure {
    fn from(kind: ErrorKind) -> Self {
        Self::Core(kind.into())
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(Box::new(error))
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::EMFILE) => Self::new(
                ErrorKind::LimitReached,
                format!("{error}; close some descriptors, or raise RLIMIT_NOFILE (ulimit -n)"),
            ),
            _ => PyErr::from(error).into(),
        }
    }
}

impl From<nix::Error> for Failure {
    fn from(error: nix::Error) -> Self {
        std::io::Error::from(error).into()
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        static MAKE: Import = Import::new("fastbox._errors", "make");
        let (kind, text, rank, has_reached) = match failure {
            Failure::Python(error) => return *error,
            Failure::Own(kind, text) => (kind, text, None, false),
            Failure::Core(error) => {
                let rank = error.peer().and_then(fastbox::PeerId::as_rank);
                (error.kind(), error.to_string(), rank, error.may_have_reached_server())
            }
        };
        Python::attach(|py| {
            let arguments = (format!("{kind:?}"), text, rank, has_reached);
            let made = MAKE.call(py, arguments, None);
            made.map_or_else(|error| error, Self::from_value)
        })
    }
}
