//! Calls in which all ranks of a group exchange or combine their data.

use std::ffi::c_void;

use fastbox::{ErrorKind, Group, Reduce};

use crate::arguments::{answer, array, given, handle, unknown};
use crate::group::{enter, fastbox_group};
use crate::status::{Failure, Outcome, call, fastbox_status, invalid};

/// The type of the elements of a reduction.
pub type fastbox_number = u32;
/// int8_t
pub const FASTBOX_NUMBER_I8: fastbox_number = 1;
/// int16_t
pub const FASTBOX_NUMBER_I16: fastbox_number = 2;
/// int32_t
pub const FASTBOX_NUMBER_I32: fastbox_number = 3;
/// int64_t
pub const FASTBOX_NUMBER_I64: fastbox_number = 4;
/// uint8_t
pub const FASTBOX_NUMBER_U8: fastbox_number = 5;
/// uint16_t
pub const FASTBOX_NUMBER_U16: fastbox_number = 6;
/// uint32_t
pub const FASTBOX_NUMBER_U32: fastbox_number = 7;
/// uint64_t
pub const FASTBOX_NUMBER_U64: fastbox_number = 8;
/// float
pub const FASTBOX_NUMBER_F32: fastbox_number = 9;
/// double
pub const FASTBOX_NUMBER_F64: fastbox_number = 10;

/// How a reduction combines elements. It goes in rank order, so all ranks get the same bits.
pub type fastbox_reduce = u32;
/// The sum. Integers wrap.
pub const FASTBOX_REDUCE_SUM: fastbox_reduce = 1;
/// The product. Integers wrap.
pub const FASTBOX_REDUCE_PRODUCT: fastbox_reduce = 2;
/// The least.
pub const FASTBOX_REDUCE_MIN: fastbox_reduce = 3;
/// The greatest.
pub const FASTBOX_REDUCE_MAX: fastbox_reduce = 4;
/// Bitwise and, of integers.
pub const FASTBOX_REDUCE_AND: fastbox_reduce = 5;
/// Bitwise or, of integers.
pub const FASTBOX_REDUCE_OR: fastbox_reduce = 6;
/// Bitwise exclusive or, of integers.
pub const FASTBOX_REDUCE_XOR: fastbox_reduce = 7;

fn operation(op: fastbox_reduce) -> Outcome<Reduce> {
    Ok(match op {
        FASTBOX_REDUCE_SUM => Reduce::Sum,
        FASTBOX_REDUCE_PRODUCT => Reduce::Product,
        FASTBOX_REDUCE_MIN => Reduce::Min,
        FASTBOX_REDUCE_MAX => Reduce::Max,
        FASTBOX_REDUCE_AND => Reduce::And,
        FASTBOX_REDUCE_OR => Reduce::Or,
        FASTBOX_REDUCE_XOR => Reduce::Xor,
        _ => return Err(unknown("reduction", op)),
    })
}

/// Evaluates `$body` with `$T` as the Rust type that `$number` names.
macro_rules! with_number {
    ($number:ident, $T:ident, $body:expr) => {
        with_number!(@ $number, $T, $body,
            FASTBOX_NUMBER_I8 i8, FASTBOX_NUMBER_I16 i16, FASTBOX_NUMBER_I32 i32,
            FASTBOX_NUMBER_I64 i64, FASTBOX_NUMBER_U8 u8, FASTBOX_NUMBER_U16 u16,
            FASTBOX_NUMBER_U32 u32, FASTBOX_NUMBER_U64 u64, FASTBOX_NUMBER_F32 f32,
            FASTBOX_NUMBER_F64 f64)
    };
    (@ $number:ident, $T:ident, $body:expr, $($constant:ident $type:ty),*) => {
        match $number {
            $($constant => {
                type $T = $type;
                Ok($body?)
            })*
            _ => Err(unknown("type of number", $number)),
        }
    };
}

/// The body of every collective.
///
/// # Safety
/// `group` is null or valid.
unsafe fn collective(
    group: *mut fastbox_group,
    body: impl FnOnce(&mut Group) -> Outcome,
) -> fastbox_status {
    call(|| {
        // SAFETY: the caller's contract.
        let group = unsafe { enter(group) }?;
        let outcome = body(group);
        // The other ranks wait for this one. A root that does not exist fails their call too.
        if let Err(Failure::Own(..)) = outcome
            && let Err(error) = group.broadcast::<u8>(usize::MAX, &mut [])
            && error.kind() != ErrorKind::InvalidInput
        {
            return Err(error.into());
        }
        outcome
    })
}

/// # Safety
/// A `start` that is not null has `count` elements that nothing else uses.
unsafe fn elements<'a, T>(start: *mut c_void, count: usize) -> Outcome<&'a mut [T]> {
    // SAFETY: the caller's contract.
    Ok(unsafe { std::slice::from_raw_parts_mut(aligned(start, count)?, count) })
}

fn aligned<T>(start: *const c_void, count: usize) -> Outcome<*mut T> {
    let start = array(start.cast::<T>(), count)?;
    if !start.is_aligned() {
        return Err(invalid(format_args!(
            "the array at {start:p} is not aligned for its type; pass an array of that type"
        )));
    }
    Ok(start)
}

/// An input and an output, each as its start and its count.
///
/// # Safety
/// As for [`elements`], for each.
unsafe fn apart<'a, T>(
    (from, from_count): (*const c_void, usize),
    (into, into_count): (*mut c_void, usize),
) -> Outcome<(&'a [T], &'a mut [T])> {
    let (from, into) = (aligned::<T>(from, from_count)?, aligned::<T>(into, into_count)?);
    if from.max(into) < from.wrapping_add(from_count).min(into.wrapping_add(into_count)) {
        return Err(invalid("the input and the output overlap; pass separate arrays"));
    }
    // SAFETY: the caller's contract, and they do not overlap.
    Ok(unsafe {
        (
            std::slice::from_raw_parts(from, from_count),
            std::slice::from_raw_parts_mut(into, into_count),
        )
    })
}

/// The counts of all ranks, and their sum.
///
/// # Safety
/// A `counts` that is not null has an element for each rank.
unsafe fn by_rank<'a>(group: &Group, counts: *const usize) -> Outcome<(&'a [usize], usize)> {
    // SAFETY: the caller's contract.
    let counts = unsafe { std::slice::from_raw_parts(array(counts, group.size())?, group.size()) };
    Ok((counts, counts.iter().fold(0, |sum, &count| count.saturating_add(sum))))
}

fn on_all_ranks(group: &Group, count: usize) -> usize {
    count.saturating_mul(group.size())
}

fn only_on_root(group: &Group, root: usize, count: usize) -> usize {
    if group.rank() == root { count } else { 0 }
}

/// Copies the root's bytes to all other ranks. If ranks disagree on a collective or its lengths, each
/// gets an error that says how, and the group goes on. A rank with a bad pointer or constant gets an
/// error that names it, and to the others it seems to be in a broadcast.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_broadcast(
    group: *mut fastbox_group,
    root: usize,
    data: *mut c_void,
    len: usize,
) -> fastbox_status {
    // SAFETY: the header's contract.
    unsafe { collective(group, |group| Ok(group.broadcast::<u8>(root, elements(data, len)?)?)) }
}

/// Fills `all` with the `len` bytes of `mine` of each rank, in rank order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_all_gather(
    group: *mut fastbox_group,
    mine: *const c_void,
    all: *mut c_void,
    len: usize,
) -> fastbox_status {
    // SAFETY: the header's contract.
    unsafe {
        collective(group, |group| {
            let (mine, all) = apart::<u8>((mine, len), (all, on_all_ranks(group, len)))?;
            Ok(group.all_gather(mine, all)?)
        })
    }
}

/// Like fastbox_group_all_gather, where rank n gives lens[n] bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_all_gather_varying(
    group: *mut fastbox_group,
    mine: *const c_void,
    all: *mut c_void,
    lens: *const usize,
) -> fastbox_status {
    // SAFETY: the header's contract.
    unsafe {
        collective(group, |group| {
            let (lens, total) = by_rank(group, lens)?;
            let (mine, all) = apart::<u8>((mine, lens[group.rank()]), (all, total))?;
            Ok(group.all_gather_varying(mine, all, lens)?)
        })
    }
}

/// Like fastbox_group_all_gather, but only the root's `all` is filled. The others' may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_gather(
    group: *mut fastbox_group,
    root: usize,
    mine: *const c_void,
    all: *mut c_void,
    len: usize,
) -> fastbox_status {
    // SAFETY: the header's contract.
    unsafe {
        collective(group, |group| {
            let total = only_on_root(group, root, on_all_ranks(group, len));
            let (mine, all) = apart::<u8>((mine, len), (all, total))?;
            Ok(group.gather(root, mine, all)?)
        })
    }
}

/// Like fastbox_group_gather, where rank n gives lens[n] bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_gather_varying(
    group: *mut fastbox_group,
    root: usize,
    mine: *const c_void,
    all: *mut c_void,
    lens: *const usize,
) -> fastbox_status {
    // SAFETY: the header's contract.
    unsafe {
        collective(group, |group| {
            let (lens, total) = by_rank(group, lens)?;
            let total = only_on_root(group, root, total);
            let (mine, all) = apart::<u8>((mine, lens[group.rank()]), (all, total))?;
            Ok(group.gather_varying(root, mine, all, lens)?)
        })
    }
}

/// Fills the `mine` of rank n with block n of the root's `all`. The others' `all` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_scatter(
    group: *mut fastbox_group,
    root: usize,
    all: *const c_void,
    mine: *mut c_void,
    len: usize,
) -> fastbox_status {
    // SAFETY: the header's contract.
    unsafe {
        collective(group, |group| {
            let total = only_on_root(group, root, on_all_ranks(group, len));
            let (all, mine) = apart::<u8>((all, total), (mine, len))?;
            Ok(group.scatter(root, all, mine)?)
        })
    }
}

/// Like fastbox_group_scatter, where rank n gets lens[n] bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_scatter_varying(
    group: *mut fastbox_group,
    root: usize,
    all: *const c_void,
    mine: *mut c_void,
    lens: *const usize,
) -> fastbox_status {
    // SAFETY: the header's contract.
    unsafe {
        collective(group, |group| {
            let (lens, total) = by_rank(group, lens)?;
            let total = only_on_root(group, root, total);
            let (all, mine) = apart::<u8>((all, total), (mine, lens[group.rank()]))?;
            Ok(group.scatter_varying(root, all, mine, lens)?)
        })
    }
}

/// Sends block n of `from` to rank n, and fills block n of `into` from it. A block has `len` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_all_to_all(
    group: *mut fastbox_group,
    from: *const c_void,
    into: *mut c_void,
    len: usize,
) -> fastbox_status {
    // SAFETY: the header's contract.
    unsafe {
        collective(group, |group| {
            let total = on_all_ranks(group, len);
            let (from, into) = apart::<u8>((from, total), (into, total))?;
            Ok(group.all_to_all(from, into)?)
        })
    }
}

/// Like fastbox_group_all_to_all, where from_lens[n] bytes go to rank n, and into_lens[n] come back.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_all_to_all_varying(
    group: *mut fastbox_group,
    from: *const c_void,
    into: *mut c_void,
    from_lens: *const usize,
    into_lens: *const usize,
) -> fastbox_status {
    // SAFETY: the header's contract.
    unsafe {
        collective(group, |group| {
            let (sent, received) = (by_rank(group, from_lens)?, by_rank(group, into_lens)?);
            let (from, into) = apart::<u8>((from, sent.1), (into, received.1))?;
            Ok(group.all_to_all_varying(from, into, sent.0, received.0)?)
        })
    }
}

/// Replaces each of the `count` elements by the combination of that element of all ranks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_all_reduce(
    group: *mut fastbox_group,
    data: *mut c_void,
    count: usize,
    number: fastbox_number,
    op: fastbox_reduce,
) -> fastbox_status {
    // SAFETY: the header's contract.
    unsafe {
        collective(group, |group| {
            let op = operation(op)?;
            with_number!(number, T, group.all_reduce::<T>(elements(data, count)?, op))
        })
    }
}

/// Like fastbox_group_all_reduce, but only the root's data changes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_reduce(
    group: *mut fastbox_group,
    root: usize,
    data: *mut c_void,
    count: usize,
    number: fastbox_number,
    op: fastbox_reduce,
) -> fastbox_status {
    // SAFETY: the header's contract.
    unsafe {
        collective(group, |group| {
            let op = operation(op)?;
            with_number!(number, T, group.reduce::<T>(root, elements(data, count)?, op))
        })
    }
}

/// Like fastbox_group_all_reduce, but rank n gets the result of the ranks 0 to n.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_scan(
    group: *mut fastbox_group,
    data: *mut c_void,
    count: usize,
    number: fastbox_number,
    op: fastbox_reduce,
) -> fastbox_status {
    // SAFETY: the header's contract.
    unsafe {
        collective(group, |group| {
            let op = operation(op)?;
            with_number!(number, T, group.scan::<T>(elements(data, count)?, op))
        })
    }
}

/// Combines the ranks' `all`, and fills the `mine` of rank n with block n of the result. A block has
/// `count` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_reduce_scatter(
    group: *mut fastbox_group,
    all: *const c_void,
    mine: *mut c_void,
    count: usize,
    number: fastbox_number,
    op: fastbox_reduce,
) -> fastbox_status {
    // SAFETY: the header's contract.
    unsafe {
        collective(group, |group| {
            let (op, total) = (operation(op)?, on_all_ranks(group, count));
            with_number!(number, T, {
                let (all, mine) = apart::<T>((all, total), (mine, count))?;
                group.reduce_scatter(all, mine, op)
            })
        })
    }
}

/// Makes a team of the ranks that give the same colour, in the order of their keys. A team is a group
/// with collectives of its own, and is freed with fastbox_group_free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_split(
    group: *mut fastbox_group,
    colour: usize,
    key: usize,
    team: Option<&mut *mut fastbox_group>,
) -> fastbox_status {
    // SAFETY: the header's contract.
    unsafe {
        collective(group, |group| {
            let team = given!(team)?;
            *team = handle(group.split(colour, key)?.into());
            Ok(())
        })
    }
}

/// The number that a rank of a team has in the group that was first joined.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fastbox_group_world_rank(
    group: *mut fastbox_group,
    rank: usize,
    world_rank: Option<&mut usize>,
) -> fastbox_status {
    answer(given!(world_rank), || {
        // SAFETY: the header's contract.
        let group = unsafe { enter(group) }?;
        group.world_rank(rank).ok_or_else(|| {
            invalid(format_args!("there is no rank {rank}; pass one below {}", group.size()))
        })
    })
}
