//! Objects to messages, and back.
//!
//! Bytes travel as they are. Any other object travels as a *frame*: its arrays, and then its pickle.

mod frame;
mod outbox;
mod outgoing;
mod plain;

use std::ops::Range;

use fastbox::ErrorKind;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyDict};

pub use frame::Frame;
pub use outbox::{Outbox, Pickled, Route};
pub use outgoing::Outgoing;
pub(crate) use outgoing::{Body, with_payload};

use crate::error::{Failure, Result};
use crate::import::Import;
use crate::message::Message;
use crate::options::Trust;

/// The longest message that the library copies out of shared memory. Longer ones stay where they lie.
const MAX_SHORT: usize = 8 << 10;
/// A shorter array is copied out of its message, so that keeping it does not keep its neighbours.
const MIN_SHARED: usize = 1 << 10;

/// The object in a message from a peer, who is `uid` if that is known. Bytes become a [`Message`].
pub fn load_from_peer(
    py: Python<'_>,
    message: fastbox::Message,
    trust: Trust,
    uid: Option<u32>,
) -> Result<Py<PyAny>> {
    let Some(frame) = Frame::parse(&message)? else {
        return Ok(Py::new(py, Message::received(message)?)?.into_any());
    };
    if !trust.allows_pickle_of(uid) {
        let text = "a pickle has come that may be another user's, or this side allows none. Loading \
                    it would run its sender's code; exchange bytes, or pass allow_pickle=True";
        let error = PyErr::from(Failure::new(ErrorKind::PermissionDenied, text));
        error.value(py).setattr("message", Message::received(message)?)?;
        return Err(error.into());
    }
    load(py, message, frame, Message::received)
}

/// Unpickles a frame. `keep` turns a long message into memory that its arrays can share.
#[inline]
pub fn load(
    py: Python<'_>,
    message: fastbox::Message,
    frame: Frame,
    keep: fn(fastbox::Message) -> Result<Message>,
) -> Result<Py<PyAny>> {
    let (pickle, buffers) = if message.len() > MAX_SHORT {
        let whole = keep(message)?;
        let share = |range| Bound::new(py, whole.part(range)).map(Bound::into_any);
        let buffer = |range: Range<usize>| match range.len() {
            MIN_SHARED.. if whole.is_writable() => share(range),
            _ => PyByteArray::from(&share(range)?).map(Bound::into_any),
        };
        (share(frame.pickle)?, frame.buffers.into_iter().map(buffer).collect::<PyResult<Vec<_>>>()?)
    } else if let Some(object) = plain::load(py, &message[frame.pickle.clone()]) {
        return Ok(object.unbind());
    } else {
        let copy = |range: Range<usize>| PyByteArray::new(py, &message[range]).into_any();
        (
            PyBytes::new(py, &message[frame.pickle]).into_any(),
            frame.buffers.into_iter().map(copy).collect(),
        )
    };
    static LOADS: Import = Import::new("pickle", "loads");
    let keywords = (!buffers.is_empty()).then(|| PyDict::new(py));
    keywords.iter().try_for_each(|it| it.set_item("buffers", &buffers))?;
    Ok(LOADS.call(py, (pickle,), keywords.as_ref())?.unbind())
}
