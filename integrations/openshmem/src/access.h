/* Puts, gets and atomics. Each is done when it returns, so the non-blocking forms are the same. */
#pragma once

#include "symmetric.h"
#include "watch.h"

#include <string.h>

/* A word is written by one store. memcpy may write it twice, and so undo the reset of a flag by a
 * PE that has seen the first. */
INLINE void copy(void *to, const void *from, size_t len)
{
    if (len == 8)
        memmove(to, from, 8);
    else if (len == 4)
        memmove(to, from, 4);
    else if (len == 2)
        memmove(to, from, 2);
    else if (len == 1)
        memmove(to, from, 1);
    else
        memmove(to, from, len);
}

INLINE void put_word(const char *call, void *dest, const void *source, size_t len, int pe)
{
    copy(writable_copy(call, dest, len, pe), source, len);
    notify(dest, len, pe);
}

INLINE void get_word(const char *call, void *dest, const void *source, size_t len, int pe)
{
    copy(dest, readable_copy(call, source, len, pe), len);
}

void put(const char *call, void *dest, const void *source, size_t len, int pe);
void get(const char *call, void *dest, const void *source, size_t len, int pe);

/* The strides count elements. */
struct strides {
    ptrdiff_t dest, source;
    size_t count, size;
};

void copy_strided(void *dest, const void *source, struct strides strides);
void put_strided(const char *call, void *dest, const void *source, struct strides strides, int pe);
void get_strided(const char *call, void *dest, const void *source, struct strides strides, int pe);

struct signal {
    uint64_t *address;
    uint64_t value;
    int operation;
};

void put_with_signal(const char *call, void *dest, const void *source, size_t len,
                     struct signal signal, int pe);
uint64_t fetch_signal(const char *call, const uint64_t *address);

/* SYNC: update, in both. Earlier puts are seen before later ones. */
INLINE void fence(void)
{
    atomic_thread_fence(memory_order_release);
}

/* Earlier puts are also seen before this PE reads anything. */
INLINE void quiet(void)
{
#if defined(__x86_64__)
    /* The compiler's fence locks the word that holds the return address, which delays the return.
     */
    __asm__ volatile("lock addl $0, -8(%%rsp)" ::: "memory", "cc");
#else
    atomic_thread_fence(memory_order_seq_cst);
#endif
}

COLD _Noreturn void fail_misaligned(const char *call, const void *address, size_t size);

INLINE void check_aligned(const char *call, const void *address, size_t size)
{
    if (unlikely((uintptr_t)address % size))
        fail_misaligned(call, address, size);
}

INLINE void *atomic_copy(const char *call, const void *address, size_t size, int pe)
{
    check_aligned(call, address, size);
    return writable_copy(call, address, size, pe);
}

/* SYNC: update, in each of the atomics below. They are macros, since they take any type. Each gives
 * the old value, but for ATOMIC_SET. */

#define ATOMIC_COPY(call, dest, pe) ((__typeof__(dest))atomic_copy(call, dest, sizeof *(dest), pe))

#define ATOMIC_FETCH(call, source, pe)                                                             \
    ({                                                                                             \
        __typeof__(*(source) + 0) old;                                                             \
        check_aligned(call, source, sizeof old);                                                   \
        __typeof__(source) theirs = readable_copy(call, source, sizeof old, pe);                   \
        __atomic_load(theirs, &old, __ATOMIC_ACQUIRE);                                             \
        note_fetch(theirs, &old, sizeof old);                                                      \
        old;                                                                                       \
    })

#define ATOMIC_SET(call, dest, value, pe)                                                          \
    ({                                                                                             \
        __atomic_store(ATOMIC_COPY(call, dest, pe), &(value), __ATOMIC_RELEASE);                   \
        notify(dest, sizeof *(dest), pe);                                                          \
    })

#define ATOMIC_SWAP(call, dest, value, pe)                                                         \
    ({                                                                                             \
        __typeof__(*(dest)) old;                                                                   \
        __atomic_exchange(ATOMIC_COPY(call, dest, pe), &(value), &old, __ATOMIC_ACQ_REL);          \
        notify(dest, sizeof old, pe);                                                              \
        note_fetch(dest, &old, sizeof old);                                                        \
        old;                                                                                       \
    })

#define ATOMIC_COMPARE_SWAP(call, dest, expected, value, pe)                                       \
    ({                                                                                             \
        __typeof__(*(dest)) old = (expected);                                                      \
        if (__atomic_compare_exchange_n(ATOMIC_COPY(call, dest, pe), &old, value, false,           \
                                        __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))                       \
            notify(dest, sizeof old, pe);                                                          \
        else                                                                                       \
            note_fetch(dest, &old, sizeof old);                                                    \
        old;                                                                                       \
    })

/* `operation` is add, and, or or xor. */
#define ATOMIC_UPDATE(operation, call, dest, value, pe)                                            \
    ({                                                                                             \
        __typeof__(*(dest)) old =                                                                  \
            __atomic_fetch_##operation(ATOMIC_COPY(call, dest, pe), value, __ATOMIC_ACQ_REL);      \
        notify(dest, sizeof old, pe);                                                              \
        old;                                                                                       \
    })
