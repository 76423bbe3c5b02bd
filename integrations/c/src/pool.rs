//! Buffers that are sent without a copy.

use std::ffi::c_void;
use std::mem::take;

use fastbox::{Buf, BufMut, Handover, Pool};

use crate::arguments::{answer, create, duration, free, given, handle};
use crate::cancel::wait;
use crate::config::{fastbox_config, or_default};
use crate::status::{Failure, Outcome, call, fastbox_status, invalid};

/// A source of buffers in shared memory. Any number of threads may use it at once.
pub struct fastbox_pool(pub(crate) Pool);

/// A buffer in shared memory. It is written, and then either frozen and lent to any number of peers,
/// or handed over to one. Once it is frozen, any number of threads may use it at once, but not
/// while one calls fastbox_buf_try_into_mut or fastbox_buf_into_handover.
pub struct fastbox_buf(State);

#[derive(Default)]
enum State {
    Writable(BufMut),
    Frozen(Buf),
    Handover(Handover),
    /// It was handed over, and could not be taken back.
    #[default]
    Gone,
}

/// A buffer that can be part of a payload.
pub(crate) enum Sendable<'a> {
    Lent(&'a Buf),
    Handover(&'a Handover),
}

impl From<Buf> for fastbox_buf {
    fn from(buf: Buf) -> Self {
        Self(State::Frozen(buf))
    }
}

impl fastbox_buf {
    /// The length of a frozen buffer. A handover does not tell its own.
    pub(crate) fn len(&self) -> usize {
        if let State::Frozen(buf) = &self.0 { buf.len() } else { 0 }
    }

    #[cold]
    fn unfit(&self) -> Failure {
        invalid(match self.0 {
            State::Writable(_) => "the buffer is still writable; call fastbox_buf_freeze first",
            State::Frozen(_) => "the buffer is frozen; do this before fastbox_buf_freeze",
            State::Handover(_) => "the buffer is to be handed over; send it in a fastbox_payload",
            State::Gone => "the buffer has been handed over; free the handle",
        })
    }
}

pub(crate) fn frozen(buf: Option<&fastbox_buf>) -> Outcome<&Buf> {
    let buf = given!(buf)?;
    if let State::Frozen(frozen) = &buf.0 { Ok(frozen) } else { Err(buf.unfit()) }
}

pub(crate) fn sendable(buf: &fastbox_buf) -> Outcome<Sendable<'_>> {
    match &buf.0 {
        State::Frozen(frozen) => Ok(Sendable::Lent(frozen)),
        State::Handover(handover) => Ok(Sendable::Handover(handover)),
        State::Writable(_) | State::Gone => Err(buf.unfit()),
    }
}

/// A pool, which takes no memory until it is used.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_pool_new(
    config: Option<&fastbox_config>,
    pool: Option<&mut *mut fastbox_pool>,
) -> fastbox_status {
    create(given!(pool), || Ok(fastbox_pool(Pool::new_with(&or_default(config))?)))
}

/// A buffer that is aligned to 64 and not cleared. At the pool's limit, this waits for room.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_pool_alloc(
    pool: Option<&fastbox_pool>,
    len: usize,
    timeout: u64,
    mut buf: Option<&mut *mut fastbox_buf>,
) -> fastbox_status {
    wait(timeout, |timeout| {
        let buf = given!(buf.as_deref_mut())?;
        let writable = given!(pool)?.0.alloc_timeout(len, duration(timeout))?;
        *buf = handle(fastbox_buf(State::Writable(writable)));
        Ok(())
    })
}

/// Gives all memory that no buffer uses back to the system.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_pool_trim(pool: Option<&fastbox_pool>) -> fastbox_status {
    call(|| given!(pool).map(|pool| pool.0.trim()))
}

/// Frees the handle. The pool's buffers stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_pool_free(pool: Option<Box<fastbox_pool>>) -> fastbox_status {
    free(pool)
}

/// Where to write a buffer that is not frozen yet. The address stays readable until it is freed.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_buf_as_ptr(
    buf: Option<&mut fastbox_buf>,
    start: Option<&mut *mut c_void>,
) -> fastbox_status {
    answer(given!(start), || {
        let buf = given!(buf)?;
        let State::Writable(bytes) = &mut buf.0 else { return Err(buf.unfit()) };
        Ok(bytes.as_mut_ptr().cast())
    })
}

/// The bytes of a writable or frozen buffer, to read.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_buf_as_ref(
    buf: Option<&fastbox_buf>,
    start: Option<&mut *const c_void>,
    len: Option<&mut usize>,
) -> fastbox_status {
    call(|| {
        let (buf, start, len) = (given!(buf)?, given!(start)?, given!(len)?);
        let bytes: &[u8] = match &buf.0 {
            State::Writable(bytes) => bytes,
            State::Frozen(bytes) => bytes,
            State::Handover(_) | State::Gone => return Err(buf.unfit()),
        };
        (*start, *len) = (bytes.as_ptr().cast(), bytes.len());
        Ok(())
    })
}

/// Ends the writing, so that the buffer can be lent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_buf_freeze(buf: *mut fastbox_buf) -> fastbox_status {
    call(|| {
        // SAFETY: the header's contract. Other threads may be using one that is frozen already.
        if frozen(unsafe { buf.as_ref() }).is_ok() {
            return Ok(());
        }
        // SAFETY: the header's contract.
        let buf = unsafe { buf.as_mut() };
        let buf = given!(buf)?;
        buf.0 = match take(&mut buf.0) {
            State::Writable(writable) => State::Frozen(writable.freeze()),
            other => other,
        };
        frozen(Some(buf)).map(drop)
    })
}

/// Ends the writing and the reading, so that one send can give the buffer to a peer who may write to
/// it. Do not use its address any more.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_buf_into_handover(buf: Option<&mut fastbox_buf>) -> fastbox_status {
    call(|| {
        let buf = given!(buf)?;
        buf.0 = match take(&mut buf.0) {
            State::Writable(writable) => State::Handover(writable.into_handover()),
            other => other,
        };
        if let State::Handover(_) = buf.0 { Ok(()) } else { Err(buf.unfit()) }
    })
}

/// Makes a buffer writable, perhaps at another address, if nobody else can read it. That is so for one
/// that was handed over to this process, arrived as a copy, or has never been sent.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_buf_try_into_mut(buf: Option<&mut fastbox_buf>) -> fastbox_status {
    call(|| {
        let buf = given!(buf)?;
        buf.0 = match take(&mut buf.0) {
            State::Frozen(buf) => buf.try_into_mut().map_or_else(State::Frozen, State::Writable),
            State::Handover(handover) => handover.take_back().map_or(State::Gone, State::Writable),
            other => other,
        };
        match buf.0 {
            State::Writable(_) => Ok(()),
            State::Frozen(_) => Err(Failure::Own(
                fastbox_status::FASTBOX_PERMISSION_DENIED,
                "others can read the buffer; have it handed over, or write to a copy".into(),
            )),
            State::Handover(_) | State::Gone => Err(buf.unfit()),
        }
    })
}

/// A second handle, on a part of a frozen buffer.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_buf_slice(
    buf: Option<&fastbox_buf>,
    offset: usize,
    len: usize,
    part: Option<&mut *mut fastbox_buf>,
) -> fastbox_status {
    create(given!(part), || {
        let buf = frozen(buf)?;
        let Some(end) = offset.checked_add(len).filter(|&end| end <= buf.len()) else {
            let text = format!(
                "{len} bytes at offset {offset} do not fit a buffer of {}; stay within it",
                buf.len()
            );
            return Err(Failure::Own(fastbox_status::FASTBOX_OUT_OF_BOUNDS, text.into()));
        };
        Ok(buf.slice(offset..end).into())
    })
}

/// Frees the handle. The memory goes back to the pool after the last handle and the last loan.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_buf_free(buf: Option<Box<fastbox_buf>>) -> fastbox_status {
    free(buf)
}
