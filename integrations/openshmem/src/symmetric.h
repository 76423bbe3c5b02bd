/* Finding another PE's copy of a symmetric object. Every PE's memory is mapped, so that takes a
 * check of the bounds and an addition. */
#pragma once

#include "job.h"

/* The bytes of `count` elements. If that overflows, it is more than any object has. */
INLINE size_t bytes_of(size_t count, size_t size)
{
    size_t len;
    return __builtin_mul_overflow(count, size, &len) ? SIZE_MAX : len;
}

INLINE size_t offset_in(struct span span, const void *address)
{
    return (uintptr_t)address - (uintptr_t)span.start;
}

INLINE bool holds(struct span span, const void *address, size_t len)
{
    size_t offset = offset_in(span, address);
    return offset < span.len && len <= span.len - offset;
}

/* Returns whether the PE exists and the bytes are symmetric variables. */
INLINE bool find_copy(const void *address, size_t len, int pe, char **copy)
{
    if (unlikely((unsigned)pe >= job.reachable))
        return false;
    if (holds(job.heap, address, len))
        *copy = job.layout.pes[pe].heap + offset_in(job.heap, address);
    else if (likely(holds(job.globals, address, len)))
        *copy = job.layout.pes[pe].globals + offset_in(job.globals, address);
    else
        return false;
    return true;
}

COLD _Noreturn void fail_to_reach(const char *call, const void *address, size_t len, int pe);
COLD const void *constant_or_fail(const char *call, const void *address, size_t len, int pe);

/* For these two, `len` is not 0. */
INLINE void *writable_copy(const char *call, const void *address, size_t len, int pe)
{
    char *copy;
    if (!find_copy(address, len, pe, &copy))
        fail_to_reach(call, address, len, pe);
    return copy;
}

INLINE const void *readable_copy(const char *call, const void *address, size_t len, int pe)
{
    char *copy;
    return find_copy(address, len, pe, &copy) ? copy : constant_or_fail(call, address, len, pe);
}

/* It is null if there is no such copy. */
void *pointer_to_copy(const char *call, const void *address, int pe);

/* A number for an address that is the same on all PEs. It is SIZE_MAX for private memory. */
size_t symmetric_offset(const void *address);

/* The bytes from the lowest of some strided elements to the end of the highest. */
struct extent {
    /* From the first element, so not positive. */
    ptrdiff_t start;
    size_t len;
};

/* `count` is not 0. */
struct extent extent_of(size_t count, ptrdiff_t stride, size_t size);
