/* Waiting for this PE's variables to change, and testing whether they have. */
#pragma once

#include "wait.h"

/* A comparison of each of some integers with a value. */
struct condition {
    const char *call;
    const void *variables;
    size_t count;
    /* If it is not null, a variable whose entry is not 0 is left out. */
    const int *excluded;
    int comparison;
    const void *values;
    /* It is 1 if each variable has a value of its own, and 0 if all have the same. */
    size_t value_stride;
    size_t size;
    /* The sign bit of a signed type, and 0 for an unsigned one. */
    uint64_t sign;
};

#define SIGN_OF(type) ((type)-1 > 0 ? 0 : UINT64_C(1) << (8 * sizeof(type) - 1))

/* These return what the calls of the same names do. */
int test_all(const struct condition *condition);
size_t test_any(const struct condition *condition);
size_t test_some(const struct condition *condition, size_t *indices);
/* It returns the bits with which the last variable met the condition. */
uint64_t wait_until_all(const struct condition *condition);
size_t wait_until_any(const struct condition *condition);
size_t wait_until_some(const struct condition *condition, size_t *indices);

COLD void wake_if_watched(const void *address, size_t len, int pe);

/* Call this after a write to a PE's copy of these bytes. */
INLINE void notify(const void *address, size_t len, int pe)
{
    if (is_armed(&control_of(pe)->bell))
        wake_if_watched(address, len, pe);
}
