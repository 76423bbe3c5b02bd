//! A message that is ready to be sent, and can be tried again and again.

use std::sync::Arc;

use fastbox::{Buf, Handover};
use pyo3::prelude::*;

use crate::import::Import;

pub enum Body {
    Bytes(Vec<u8>),
    Lent(Buf),
    Handover(Handover),
}

/// Evaluates `$send` with the message as a payload of the library's, whose type depends on the body.
macro_rules! with_payload {
    ($outgoing:expr, |$payload:ident| $send:expr) => {
        match $outgoing.body() {
            $crate::pickle::Body::Bytes(bytes) => {
                let $payload = ($outgoing.tag, bytes);
                $send
            }
            $crate::pickle::Body::Lent(buffer) => {
                let $payload = ($outgoing.tag, buffer);
                $send
            }
            $crate::pickle::Body::Handover(handover) => {
                let $payload = ($outgoing.tag, handover);
                $send
            }
        }
    };
}
pub(crate) use with_payload;

#[pyclass(frozen, module = "fastbox._native")]
pub struct Outgoing {
    pub tag: u8,
    pub len: usize,
    pub(super) storage: Storage,
}

pub(super) enum Storage {
    Own(Body),
    /// It lies around an array from `fastbox.empty`, which shares the body so as to keep its memory.
    Around {
        body: Arc<Body>,
        array: Py<PyAny>,
    },
}

impl Outgoing {
    pub fn body(&self) -> &Body {
        match &self.storage {
            Storage::Own(body) => body,
            Storage::Around { body, .. } => body,
        }
    }

    /// An array that was sent without a copy is its receiver's now, so this makes it read-only.
    /// It fails only with the exception of a signal handler, which must not be swallowed.
    pub fn note_sent(&self, py: Python<'_>) -> PyResult<()> {
        if let Storage::Around { array, .. } = &self.storage {
            static GIVE_UP: Import = Import::new("fastbox._arrays", "give_up");
            let give_up = || GIVE_UP.call(py, (array,), None);
            give_up().inspect_err(|_| drop(give_up()))?;
        }
        Ok(())
    }
}
