#include "access.h"

void put(const char *call, void *dest, const void *source, size_t len, int pe)
{
    if (likely(len))
        put_word(call, dest, source, len, pe);
}

void get(const char *call, void *dest, const void *source, size_t len, int pe)
{
    if (likely(len))
        get_word(call, dest, source, len, pe);
}

INLINE void copy_elements(char *dest, const char *source, struct strides strides, ptrdiff_t size)
{
    for (ptrdiff_t n = 0; n < (ptrdiff_t)strides.count; n++)
        memmove(dest + n * strides.dest * size, source + n * strides.source * size, (size_t)size);
}

/* Each size has a loop of its own, in which a copy is one move. */
void copy_strided(void *dest, const void *source, struct strides strides)
{
    if (strides.dest == 1 && strides.source == 1)
        copy(dest, source, strides.count * strides.size);
    else if (strides.size == 1)
        copy_elements(dest, source, strides, 1);
    else if (strides.size == 2)
        copy_elements(dest, source, strides, 2);
    else if (strides.size == 4)
        copy_elements(dest, source, strides, 4);
    else if (strides.size == 8)
        copy_elements(dest, source, strides, 8);
    else
        copy_elements(dest, source, strides, 16);
}

void put_strided(const char *call, void *dest, const void *source, struct strides strides, int pe)
{
    if (!strides.count)
        return;
    struct extent extent = extent_of(strides.count, strides.dest, strides.size);
    char *lowest = (char *)dest + extent.start;
    char *theirs = writable_copy(call, lowest, extent.len, pe);
    copy_strided(theirs - extent.start, source, strides);
    notify(lowest, extent.len, pe);
}

void get_strided(const char *call, void *dest, const void *source, struct strides strides, int pe)
{
    if (!strides.count)
        return;
    struct extent extent = extent_of(strides.count, strides.source, strides.size);
    const char *theirs = readable_copy(call, (const char *)source + extent.start, extent.len, pe);
    copy_strided(dest, theirs - extent.start, strides);
}

void put_with_signal(const char *call, void *dest, const void *source, size_t len,
                     struct signal signal, int pe)
{
    put(call, dest, source, len, pe);
    if (signal.operation == SHMEM_SIGNAL_SET)
        ATOMIC_SET(call, signal.address, signal.value, pe);
    else if (signal.operation == SHMEM_SIGNAL_ADD)
        (void)ATOMIC_UPDATE(add, call, signal.address, signal.value, pe);
    else
        fail(call, "%d is no operation on a signal; give SHMEM_SIGNAL_SET or SHMEM_SIGNAL_ADD",
             signal.operation);
}

uint64_t fetch_signal(const char *call, const uint64_t *address)
{
    return ATOMIC_FETCH(call, address, job.layout.me);
}

void fail_misaligned(const char *call, const void *address, size_t size)
{
    fail(call, "%p is not aligned to %zu bytes, as an atomic must be", address, size);
}
