//! Buffers that are sent without a copy.

use std::ffi::c_void;

use fastbox::{Buf, BufMut, Pool};

use crate::arguments::{answer, create, duration, free, given, handle};
use crate::cancel::wait;
use crate::config::{fastbox_config, or_default};
use crate::status::{Failure, Outcome, call, fastbox_status, invalid};

/// A source of buffers in shared memory. Any number of threads may use it at once.
pub struct fastbox_pool(Pool);

/// A buffer of a pool. It is written, then frozen, and then lent to any number of peers. Once it is
/// frozen, any number of threads may use it at once.
pub struct fastbox_buf {
    writable: Option<BufMut>,
    frozen: Option<Buf>,
}

pub(crate) fn frozen(buf: Option<&fastbox_buf>) -> Outcome<&Buf> {
    let buf = given!(buf)?.frozen.as_ref();
    buf.ok_or_else(|| invalid("the buffer is still writable; call fastbox_buf_freeze first"))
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
        *buf = handle(fastbox_buf { writable: Some(writable), frozen: None });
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
        let writable = given!(buf)?.writable.as_mut().map(|bytes| bytes.as_mut_ptr().cast());
        writable.ok_or_else(|| invalid("the buffer is frozen; take its address before that"))
    })
}

/// Ends the writing, so that the buffer can be lent.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_buf_freeze(buf: Option<&mut fastbox_buf>) -> fastbox_status {
    call(|| {
        let buf = given!(buf)?;
        if let Some(writable) = buf.writable.take() {
            buf.frozen = Some(writable.freeze());
        }
        Ok(())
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
        Ok(fastbox_buf { writable: None, frozen: Some(buf.slice(offset..end)) })
    })
}

/// Frees the handle. The memory goes back to the pool after the last handle and the last loan.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_buf_free(buf: Option<Box<fastbox_buf>>) -> fastbox_status {
    free(buf)
}
