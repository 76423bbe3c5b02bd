#include "symmetric.h"

#include "globals.h"

void fail_to_reach(const char *call, const void *address, size_t len, int pe)
{
    check_running(call);
    if ((unsigned)pe >= job.reachable)
        fail(call, "there is no PE %d; give one from 0 to %d", pe, job.layout.n_pes - 1);
    if (symmetric_offset(address) != SIZE_MAX)
        fail(call, "%zu bytes at %p go past the end of symmetric memory; check the count", len,
             address);
    if (globals_are_constant(address, 1))
        fail(call, "%p is a constant; give a variable", address);
    fail(call,
         "%p is not symmetric; give memory from shmem_malloc, or a global or static variable of "
         "the program itself",
         address);
}

static bool is_constant_on(const void *address, size_t len, int pe)
{
    return (unsigned)pe < job.reachable && globals_are_constant(address, len);
}

const void *constant_or_fail(const char *call, const void *address, size_t len, int pe)
{
    if (!is_constant_on(address, len, pe))
        fail_to_reach(call, address, len, pe);
    return address;
}

void *pointer_to_copy(const char *call, const void *address, int pe)
{
    char *copy;
    check_running(call);
    if (find_copy(address, 1, pe, &copy))
        return copy;
    return is_constant_on(address, 1, pe) ? (void *)address : NULL;
}

size_t symmetric_offset(const void *address)
{
    if (holds(job.heap, address, 1))
        return offset_in(job.heap, address);
    if (holds(job.globals, address, 1))
        return job.heap.len + offset_in(job.globals, address);
    return SIZE_MAX;
}

struct extent extent_of(size_t count, ptrdiff_t stride, size_t size)
{
    size_t step = bytes_of(stride < 0 ? -(size_t)stride : (size_t)stride, size);
    size_t reach = bytes_of(count - 1, step);
    if (reach > PTRDIFF_MAX)
        return (struct extent){0, SIZE_MAX};
    return (struct extent){stride < 0 ? -(ptrdiff_t)reach : 0, reach + size};
}
