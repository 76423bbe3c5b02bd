//! One-sided memory.

use std::ffi::c_void;

use fastbox::{Access, Error, ErrorKind, Key, Memory, Op, PeerId, Region};

use crate::arguments::{answer, array, create, duration, free, given, slice, slice_mut, unknown};
use crate::cancel::wait;
use crate::config::{fastbox_config, or_default};
use crate::endpoint::{fastbox_endpoint, fastbox_operation_id, fastbox_peer_id, outside};
use crate::status::{Outcome, call, fastbox_status, invalid};

/// Memory that peers with its key can reach. It needs no lock against its endpoint, and may outlive it.
pub struct fastbox_region(Option<Region>);

/// What a peer needs to reach a region. Pass it by any means.
#[repr(C)]
pub struct fastbox_key {
    /// Opaque.
    pub bytes: [u8; 48],
}

const _: () = assert!(size_of::<fastbox_key>() == Key::LEN);

/// What peers may do to a region. Join rights with |.
pub type fastbox_access = u32;
/// Get from it.
pub const FASTBOX_ACCESS_READ: fastbox_access = 1;
/// Put to it.
pub const FASTBOX_ACCESS_WRITE: fastbox_access = 2;
/// Run atomics on it.
pub const FASTBOX_ACCESS_ATOMIC: fastbox_access = 4;

/// An atomic operation. All are sequentially consistent, and all but a store give the old value.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct fastbox_op {
    /// One of the FASTBOX_OP_ constants.
    pub code: u32,
    /// The operand. On a 32-bit word, its lower half counts.
    pub value: u64,
    /// For FASTBOX_OP_COMPARE_SWAP, what the word must be.
    pub expected: u64,
}

/// Changes nothing.
pub const FASTBOX_OP_LOAD: u32 = 1;
/// Sets the word, and gives 0.
pub const FASTBOX_OP_STORE: u32 = 2;
/// Sets the word.
pub const FASTBOX_OP_SWAP: u32 = 3;
/// Adds, and wraps on overflow.
pub const FASTBOX_OP_ADD: u32 = 4;
/// Bitwise and.
pub const FASTBOX_OP_AND: u32 = 5;
/// Bitwise or.
pub const FASTBOX_OP_OR: u32 = 6;
/// Bitwise exclusive or.
pub const FASTBOX_OP_XOR: u32 = 7;
/// Keeps the smaller, as unsigned numbers.
pub const FASTBOX_OP_MIN: u32 = 8;
/// Keeps the larger, as unsigned numbers.
pub const FASTBOX_OP_MAX: u32 = 9;
/// Sets the word if it is as expected.
pub const FASTBOX_OP_COMPARE_SWAP: u32 = 10;

impl fastbox_op {
    fn convert<T>(self, narrow: fn(u64) -> T) -> Outcome<Op<T>> {
        let value = narrow(self.value);
        Ok(match self.code {
            FASTBOX_OP_LOAD => Op::Load,
            FASTBOX_OP_STORE => Op::Store(value),
            FASTBOX_OP_SWAP => Op::Swap(value),
            FASTBOX_OP_ADD => Op::Add(value),
            FASTBOX_OP_AND => Op::And(value),
            FASTBOX_OP_OR => Op::Or(value),
            FASTBOX_OP_XOR => Op::Xor(value),
            FASTBOX_OP_MIN => Op::Min(value),
            FASTBOX_OP_MAX => Op::Max(value),
            FASTBOX_OP_COMPARE_SWAP => {
                Op::CompareSwap { expected: narrow(self.expected), new: value }
            }
            code => return Err(unknown("atomic operation", code)),
        })
    }

    pub(crate) fn wide(self) -> Outcome<Op> {
        self.convert(|value| value)
    }

    pub(crate) fn narrow(self) -> Outcome<Op<u32>> {
        self.convert(|value| value as u32)
    }
}

fn rights(access: fastbox_access) -> Outcome<Access> {
    Access::from_bits(access).ok_or_else(|| unknown("set of rights", access))
}

fn target(peer: fastbox_peer_id, key: Option<&fastbox_key>) -> Outcome<(PeerId, Key)> {
    Ok((PeerId::from_bits(peer), Key::from_bytes(&given!(key)?.bytes)?))
}

fn exposed(region: Option<&fastbox_region>) -> Outcome<&Region> {
    given!(region)?.0.as_ref().ok_or_else(|| invalid("the region has been revoked; only free it"))
}

/// Exposes fresh, zeroed shared memory: the fastest kind. The config is for its huge pages.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_expose(
    endpoint: *mut fastbox_endpoint,
    len: usize,
    access: fastbox_access,
    config: Option<&fastbox_config>,
    region: Option<&mut *mut fastbox_region>,
) -> fastbox_status {
    create(given!(region), || {
        // SAFETY: the header's contract.
        let endpoint = unsafe { outside(endpoint) }?;
        let memory = Memory::shared_with(len, &or_default(config))?;
        Ok(fastbox_region(Some(endpoint.expose(memory, rights(access)?)?)))
    })
}

/// Exposes any range of the caller's memory, aligned or not. It must stay valid until
/// fastbox_region_revoke has succeeded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_expose_raw(
    endpoint: *mut fastbox_endpoint,
    start: *mut c_void,
    len: usize,
    access: fastbox_access,
    region: Option<&mut *mut fastbox_region>,
) -> fastbox_status {
    create(given!(region), || {
        let (start, access) = (array(start.cast::<u8>(), len)?, rights(access)?);
        // SAFETY: the header's contract, and this function's.
        Ok(fastbox_region(Some(unsafe { outside(endpoint)?.expose_raw(start, len, access) }?)))
    })
}

/// What a peer needs to reach the region.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_region_key(
    region: Option<&fastbox_region>,
    key: Option<&mut fastbox_key>,
) -> fastbox_status {
    answer(given!(key), || {
        let key = exposed(region)?.key();
        Ok(fastbox_key { bytes: std::array::from_fn(|index| key.as_bytes()[index]) })
    })
}

/// The region's first byte. The processor's atomics on it are atomic with those of peers.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_region_as_ptr(
    region: Option<&fastbox_region>,
    start: Option<&mut *mut c_void>,
) -> fastbox_status {
    answer(given!(start), || Ok(exposed(region)?.as_ptr().cast()))
}

/// Revokes the key, and waits until no peer is inside. Then shared memory is gone, and the caller's
/// is the caller's again. After a timeout the key is revoked all the same: call this again.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_region_revoke(
    mut region: Option<&mut fastbox_region>,
    timeout: u64,
) -> fastbox_status {
    wait(timeout, |timeout| {
        let region = &mut given!(region.as_deref_mut())?.0;
        *region = region.take().and_then(|region| region.revoke(duration(timeout)).err());
        let Some(kept) = region else { return Ok(()) };
        // This tells a forked child from a timeout.
        kept.read(0, &mut [])?;
        Err(Error::from(if timeout == 0 { ErrorKind::WouldBlock } else { ErrorKind::TimedOut })
            .into())
    })
}

/// Revokes the key and frees the handle. It never waits, so a peer may still be inside.
#[unsafe(no_mangle)]
pub extern "C" fn fastbox_region_free(region: Option<Box<fastbox_region>>) -> fastbox_status {
    free(region)
}

/// Writes to a peer's region. This waits for the owner on the first use of a shared region's key,
/// and for private memory that neither XPMEM nor CMA reaches.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_put(
    endpoint: *mut fastbox_endpoint,
    peer: fastbox_peer_id,
    key: Option<&fastbox_key>,
    offset: usize,
    from: *const c_void,
    len: usize,
) -> fastbox_status {
    call(|| {
        let (peer, key) = target(peer, key)?;
        // SAFETY: the header's contract.
        Ok(unsafe { outside(endpoint)?.put(peer, &key, offset, slice(from, len)?) }?)
    })
}

/// Reads from a peer's region. It waits as a put does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_get(
    endpoint: *mut fastbox_endpoint,
    peer: fastbox_peer_id,
    key: Option<&fastbox_key>,
    offset: usize,
    into: *mut c_void,
    len: usize,
) -> fastbox_status {
    call(|| {
        let (peer, key) = target(peer, key)?;
        // SAFETY: the header's contract.
        Ok(unsafe { outside(endpoint)?.get(peer, &key, offset, slice_mut(into, len)?) }?)
    })
}

/// Runs an atomic on an aligned 64-bit word of a peer's region. On private memory the owner runs it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_atomic(
    endpoint: *mut fastbox_endpoint,
    peer: fastbox_peer_id,
    key: Option<&fastbox_key>,
    offset: usize,
    op: fastbox_op,
    old: Option<&mut u64>,
) -> fastbox_status {
    answer(given!(old), || {
        let (peer, key) = target(peer, key)?;
        // SAFETY: the header's contract.
        Ok(unsafe { outside(endpoint) }?.atomic(peer, &key, offset, op.wide()?)?)
    })
}

/// Runs an atomic on an aligned 32-bit word.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_atomic32(
    endpoint: *mut fastbox_endpoint,
    peer: fastbox_peer_id,
    key: Option<&fastbox_key>,
    offset: usize,
    op: fastbox_op,
    old: Option<&mut u32>,
) -> fastbox_status {
    answer(given!(old), || {
        let (peer, key) = target(peer, key)?;
        // SAFETY: the header's contract.
        Ok(unsafe { outside(endpoint) }?.atomic32(peer, &key, offset, op.narrow()?)?)
    })
}

/// Starts a put that never waits. The bytes must stay as they are until its FASTBOX_EVENT_DONE.
/// Started puts, gets and atomics to one peer take effect in order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_start_put(
    endpoint: *mut fastbox_endpoint,
    peer: fastbox_peer_id,
    key: Option<&fastbox_key>,
    offset: usize,
    from: *const c_void,
    len: usize,
    operation: Option<&mut fastbox_operation_id>,
) -> fastbox_status {
    answer(given!(operation), || {
        let ((peer, key), from) = (target(peer, key)?, array(from.cast::<u8>(), len)?);
        // SAFETY: the header's contract, and this function's.
        Ok(unsafe { outside(endpoint)?.start_put_raw(peer, &key, offset, from, len) }?.to_bits())
    })
}

/// Starts a get that never waits. The bytes must be left alone until its FASTBOX_EVENT_DONE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_start_get(
    endpoint: *mut fastbox_endpoint,
    peer: fastbox_peer_id,
    key: Option<&fastbox_key>,
    offset: usize,
    into: *mut c_void,
    len: usize,
    operation: Option<&mut fastbox_operation_id>,
) -> fastbox_status {
    answer(given!(operation), || {
        let ((peer, key), into) = (target(peer, key)?, array(into.cast::<u8>(), len)?);
        // SAFETY: the header's contract, and this function's.
        Ok(unsafe { outside(endpoint)?.start_get_raw(peer, &key, offset, into, len) }?.to_bits())
    })
}

/// Starts an atomic on a 64-bit word. Its FASTBOX_EVENT_DONE has the old value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_start_atomic(
    endpoint: *mut fastbox_endpoint,
    peer: fastbox_peer_id,
    key: Option<&fastbox_key>,
    offset: usize,
    op: fastbox_op,
    operation: Option<&mut fastbox_operation_id>,
) -> fastbox_status {
    answer(given!(operation), || {
        let (peer, key) = target(peer, key)?;
        // SAFETY: the header's contract.
        Ok(unsafe { outside(endpoint) }?.start_atomic(peer, &key, offset, op.wide()?)?.to_bits())
    })
}

/// Starts an atomic on a 32-bit word.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_endpoint_start_atomic32(
    endpoint: *mut fastbox_endpoint,
    peer: fastbox_peer_id,
    key: Option<&fastbox_key>,
    offset: usize,
    op: fastbox_op,
    operation: Option<&mut fastbox_operation_id>,
) -> fastbox_status {
    answer(given!(operation), || {
        let (peer, key) = target(peer, key)?;
        // SAFETY: the header's contract.
        Ok(unsafe { outside(endpoint) }?
            .start_atomic32(peer, &key, offset, op.narrow()?)?
            .to_bits())
    })
}
